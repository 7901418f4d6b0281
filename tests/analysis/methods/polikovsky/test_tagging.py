"""The true tags of frames, from an annotation."""

import numpy as np

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.evaluation.corpus import Annotation
from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.methods.polikovsky.tagging import UNKNOWN, tag_frames


def test_frames_get_their_unit_phase_and_transitions():
    annotation = Annotation(
        "micro", (0.1, 0.2, 0.3, 0.4), ((2, (LEFT,)), (17, BOTH_SIDES)), transitions_s=(0.04, 0, 0, 0)
    )
    times = np.array([0.05, 0.09, 0.11, 0.15, 0.25, 0.35, 0.45])
    tagged = tag_frames((annotation,), times, np.zeros((7, 12, 32)))
    left = REGION_NAMES.index("brow_left")
    assert tagged.tags[:, left].tolist() == ["", "", "2", "2", "2", "2", ""]
    assert tagged.phases[:, left].tolist() == [0, 0, 1, 1, 2, 3, 0]
    assert tagged.other_phases[:, left].tolist() == [0, 1, 0, 1, 2, 3, 0]
    assert tagged.steps[:, left].tolist() == [-1, 0, 1, 4, 11, 18, -1]
    at_apex = dict(zip(REGION_NAMES, tagged.tags[4], strict=True))
    assert (at_apex["chin"], at_apex["brow_right"]) == ("17", UNKNOWN)

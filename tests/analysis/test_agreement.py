"""Inter-rater agreement."""

from fleeting.analysis.agreement import inter_rater_agreement, pair_events
from tests.analysis.test_coding import TIMEBASE, detection


def test_events_of_both_halves_of_the_face_at_once_are_paired_by_their_units():
    first = [detection(1, "4").accepted(TIMEBASE), detection(1.02, "12").accepted(TIMEBASE)]
    second = [detection(1.02, "4").accepted(TIMEBASE), detection(1, "12").accepted(TIMEBASE), detection(4)]
    agreement = inter_rater_agreement(pair_events(first, second), TIMEBASE)
    assert agreement == {"events": 1, "kinds": 1, "aus": 1, "onset_ms": 20, "offset_ms": 20}

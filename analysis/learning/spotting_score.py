"""Scores events in whole videos as the MEGC challenges do: hits and misses are pooled over the corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fleeting.analysis.events import Event
from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.learning.corpus import UNSURE, LabelledVideo
from fleeting.analysis.learning.intervals import COLUMNS, Statistic, estimate
from fleeting.analysis.scoring import Span, match_by_overlap, overlap

HITS, FOUND, TRUE, MINUTES = range(4)
SHIFTS = 20  # for the chance level, the events are moved round the video by this many amounts
MEASURES: dict[str, Statistic] = {
    "F1": lambda counts: 2 * counts[:, HITS] / (counts[:, FOUND] + counts[:, TRUE]),
    "precision": lambda counts: counts[:, HITS] / counts[:, FOUND],
    "recall": lambda counts: counts[:, HITS] / counts[:, TRUE],
    "false alarms a minute": lambda counts: (counts[:, FOUND] - counts[:, HITS]) / counts[:, MINUTES],
}


@dataclass(frozen=True)
class VideoDetections:
    video: LabelledVideo
    events: list[Event]
    measured_s: float

    @classmethod
    def of(cls, video: LabelledVideo, events: list[Event], run: dict[str, Any]) -> "VideoDetections":
        return cls(video, events, run["measured_share"] * run["duration_s"])


def _counts(found: VideoDetections, kind: str, shift: float) -> Float64Array:
    """Frames count inclusively, so each interval is a frame longer than from its onset to its offset."""
    footage, marks = found.video.footage, found.video.marks
    truth = [Span(m.onset_s, m.offset_s + 1 / footage.fps) for m in marks if m.kind == kind]
    spans = []
    for event in (event for event in found.events if event.kind == kind):
        length_s = event.offset_s - event.onset_s
        room_s = max(footage.seconds - length_s, 1e-9)
        onset_s = (event.onset_s + shift * room_s) % room_s if shift else event.onset_s
        spans.append(Span(onset_s, onset_s + length_s + 1 / footage.fps))
    hits, unsure = set(match_by_overlap(truth, spans).values()), [mark for mark in marks if mark.kind == UNSURE]
    counted = sum(k in hits or not any(overlap(span, mark) for mark in unsure) for k, span in enumerate(spans))
    return np.array([len(hits), counted, len(truth), found.measured_s / 60])


def spotting_scores(videos: Sequence[VideoDetections]) -> pd.DataFrame:
    """For micro-expressions, and for macro-expressions where any are marked."""
    people, subjects = pd.factorize(pd.Index([found.video.person for found in videos]))
    table = []
    for kind in "micro", "macro":
        counts = np.zeros((SHIFTS + 1, len(subjects), 4))
        for person, found in zip(people, videos, strict=True):
            counts[:, person] += [_counts(found, kind, shift / (SHIFTS + 1)) for shift in range(SHIFTS + 1)]
        if (marked := int(counts[0, :, TRUE].sum())) or kind == "micro":
            for name, how in MEASURES.items():
                by_chance = estimate(counts[1:].sum((0, 1))[None], how)[0]
                table.append((f"spotting {kind}", name, *estimate(counts[0], how), by_chance, marked))
    return pd.DataFrame(table, columns=["task", "measure", *COLUMNS])

"""Labelled videos that exist only as annotations."""

from pathlib import Path

from fleeting.analysis.evaluation.corpus import Annotation, LabelledVideo, VideoInfo, boundaries_from_apex


def make_video(subject, seconds, *spans, kind="micro"):
    """Return a video at 100 fps with an annotation for each (onset, offset)."""
    annotations = tuple(Annotation(kind, boundaries_from_apex(onset, None, offset)) for onset, offset in spans)
    return LabelledVideo("v", subject, VideoInfo(Path("v"), 100, seconds), annotations)

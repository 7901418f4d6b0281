"""Labelled videos, described in the same terms whichever corpus they came from.

This module also holds the class protocols, which are the field's named ways of dividing micro-expressions into classes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from fleeting.analysis.action_units import Action, format_without_sides
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.options import InputOptions
from fleeting.errors import FleetingError

# An annotation has the kind of an event ("micro", "blink" and so on), or one of these two.
NONE = "none"  # it is known to hold no micro-expression
UNSURE = "unsure"  # it may hold one, so it is neither trained on nor scored

DETECTION_CLASSES = ("absent", "present")  # whether a clip holds a micro-expression

APEX_PHASE_FRACTION = 0.2  # of the rise and of the fall: the apex phase, where only one apex frame was marked
DEFAULT_APEX_FRACTION = 0.4  # of the way from onset to offset: the apex, where none was marked
CUT_CLOSE_FRACTION = 0.4  # a corpus is cut close when more of its running time than this is micro-expression
TRANSITION_S = 0.02  # the width of a transition tag, where the coder gave none


class CorpusError(FleetingError):
    """A corpus cannot be used for what was asked. The message says why."""


@dataclass(frozen=True)
class Annotation:
    """An interval of a video that a coder marked. Times are in seconds from the video's first frame."""

    kind: str
    boundaries_s: tuple[float, float, float, float]  # the onset, the start and end of the apex, and the offset
    actions: tuple[Action, ...] = ()
    label: str = ""  # its class; empty if it has none
    transitions_s: tuple[float, ...] = (TRANSITION_S,) * 4  # the width of the transition tag around each boundary

    @property
    def onset_s(self) -> float:
        return self.boundaries_s[0]

    @property
    def offset_s(self) -> float:
        return self.boundaries_s[3]

    @property
    def duration_s(self) -> float:
        return self.offset_s - self.onset_s


def boundaries_from_apex(onset: float, apex: float | None, offset: float) -> tuple[float, float, float, float]:
    """Return the four boundaries of an event for which one apex time, or none, was marked."""
    if apex is None:
        apex = onset + DEFAULT_APEX_FRACTION * (offset - onset)
    apex_start = apex - APEX_PHASE_FRACTION * (apex - onset)
    apex_end = apex + APEX_PHASE_FRACTION * (offset - apex)
    return onset, apex_start, apex_end, offset


@dataclass(frozen=True)
class VideoInfo:
    """Where a corpus's video is, and how to read it."""

    path: Path
    fps: float
    duration_s: float  # from the first frame to the last
    first_number: int = 0  # the number that the corpus gives to the first frame
    options: InputOptions = field(default_factory=InputOptions)
    face_selections: tuple[FaceSelection, ...] = ()

    def time_s(self, number: float) -> float:
        """Return the time of the frame that has this number in the corpus."""
        return (number - self.first_number) / self.fps


@dataclass(frozen=True)
class LabelledVideo:
    """One video of a corpus, with its annotations."""

    name: str
    subject: str
    info: VideoInfo
    annotations: tuple[Annotation, ...] = ()
    corpus: str = ""

    @property
    def person(self) -> str:
        """The subject, prefixed with the corpus, because two corpora may number their subjects alike."""
        return f"{self.corpus}/{self.subject}"

    @property
    def title(self) -> str:
        """The name of the video's file, without its suffix, or of its folder."""
        path = self.info.path
        if path.name == "color":  # CAS(ME)³ keeps the frames in this subfolder of the video's folder
            return path.parent.name
        return path.name if path.is_dir() else path.stem

    @property
    def micros(self) -> list[Annotation]:
        """The annotations that are micro-expressions."""
        return [annotation for annotation in self.annotations if annotation.kind == "micro"]


@dataclass(frozen=True)
class Corpus:
    """A named set of labelled videos."""

    name: str
    videos: list[LabelledVideo]
    problems: list[str] = field(default_factory=list)  # what was left out, each with its file and row
    sheet_digests: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each spreadsheet, by its name
    simulated: bool = False

    @classmethod
    def pool(cls, corpora: list["Corpus"]) -> "Corpus":
        """Join several corpora into one."""
        return cls(
            name=" + ".join(corpus.name for corpus in corpora),
            videos=[video for corpus in corpora for video in corpus.videos],
            problems=[problem for corpus in corpora for problem in corpus.problems],
            sheet_digests={name: digest for corpus in corpora for name, digest in corpus.sheet_digests.items()},
            simulated=any(corpus.simulated for corpus in corpora),
        )

    @property
    def micros(self) -> list[Annotation]:
        """The micro-expressions of all the videos, in order."""
        return [micro for video in self.videos for micro in video.micros]

    @property
    def has_labels(self) -> bool:
        """Whether any micro-expression has a class."""
        return any(micro.label for micro in self.micros)

    @property
    def is_cut_close(self) -> bool:
        """Whether so much of the video is micro-expression that a spotting score would mean nothing."""
        marked_s = sum(micro.duration_s for micro in self.micros)
        total_s = sum(video.info.duration_s for video in self.videos)
        return marked_s > CUT_CLOSE_FRACTION * total_s


def _replace_micros(corpus: Corpus, micros: Iterable[Annotation]) -> Corpus:
    """Return a copy of the corpus with these in place of its micro-expressions, in order."""
    replacements = iter(micros)
    videos = []
    for video in corpus.videos:
        annotations = tuple(next(replacements) if old.kind == "micro" else old for old in video.annotations)
        videos.append(replace(video, annotations=annotations))
    return replace(corpus, videos=videos)


ClassProtocol = Literal["labels", "units", "casme2-five", "megc2019"]
CASME2_FIVE = ("disgust", "happiness", "others", "repression", "surprise")
MEGC_CLASSES = ("negative", "positive", "surprise")  # in the order of their numbers in the challenge's list
_MEGC_CLASS_BY_LABEL = {"happiness": "positive"} | {name: name for name in MEGC_CLASSES}
_MEGC_NEGATIVE_LABELS = {
    "CASME II": ("disgust", "repression"),
    "SAMM": ("anger", "contempt", "disgust", "fear", "sadness"),
}


def _class_under(protocol: ClassProtocol, corpus_name: str, micro: Annotation) -> str:
    """Return a micro-expression's class under a protocol, or an empty string if the protocol leaves it out."""
    if protocol == "units":
        return format_without_sides(micro.actions)
    if protocol == "casme2-five":
        return micro.label if micro.label in CASME2_FIVE else ""
    if protocol == "megc2019":
        if micro.label in _MEGC_NEGATIVE_LABELS.get(corpus_name, ()):
            return "negative"
        return _MEGC_CLASS_BY_LABEL.get(micro.label, "")
    return micro.label


def apply_protocol(
    corpus: Corpus, protocol: ClassProtocol, listed: Mapping[tuple[str, str], str] | None = None
) -> Corpus:
    """Return the corpus with each micro-expression labelled with its class under a protocol.

    If `listed` is given, it replaces the protocol's own rule. It maps the corpus name and the case-folded video name
    of each clip that takes part to that clip's class.
    """
    labels = {micro.label for micro in corpus.micros}
    if listed is None and protocol == "casme2-five" and not labels >= set(CASME2_FIVE):
        raise CorpusError(f"casme2-five needs the labels {', '.join(CASME2_FIVE)}, and {corpus.name} lacks some.")
    relabelled = []
    for video in corpus.videos:
        for micro in video.micros:
            if listed is None:
                label = _class_under(protocol, video.corpus, micro)
            else:
                label = listed.get((video.corpus, video.name.casefold()), "")
            relabelled.append(replace(micro, label=label))
    return _replace_micros(corpus, relabelled)


def shuffle_labels(corpus: Corpus, seed: int) -> Corpus:
    """Give each micro-expression the class and action units of a random one, as a control."""
    micros = corpus.micros
    donors = [micros[index] for index in np.random.default_rng(seed).permutation(len(micros))]
    shuffled = [
        replace(micro, actions=donor.actions, label=donor.label) for micro, donor in zip(micros, donors, strict=True)
    ]
    return _replace_micros(corpus, shuffled)

"""Labelled videos, in the same terms whichever corpus they came from.

The field's named ways of dividing micro-expressions into classes. One that a protocol leaves out has no class.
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

NONE = "none"  # the kind of a stretch that is known to hold no micro-expression
UNSURE = "unsure"  # and of one that may, which is neither learnt from nor scored
HELD = 0.2  # with one apex frame, the share of the rise and of the fall that counts as the apex phase
UNMARKED_APEX = 0.4  # with none, how far along it is put
CLOSE = 0.4
TRANSITION_S = 0.02  # the width of a transition tag that no coder gave


class CorpusError(FleetingError):
    """A corpus cannot serve for what was asked. The message says why."""


@dataclass(frozen=True)
class Annotation:
    kind: str
    boundaries_s: tuple[float, float, float, float]  # the onset, the apex's start and end, and the offset
    actions: tuple[Action, ...] = ()
    label: str = ""
    spans_s: tuple[float, ...] = (TRANSITION_S,) * 4  # the transition tag about each moment

    @property
    def onset_s(self) -> float:
        return self.boundaries_s[0]

    @property
    def offset_s(self) -> float:
        return self.boundaries_s[3]


def boundaries_from_apex(onset: float, apex: float | None, offset: float) -> tuple[float, float, float, float]:
    apex = onset + UNMARKED_APEX * (offset - onset) if apex is None else apex
    return onset, apex - HELD * (apex - onset), apex + HELD * (offset - apex), offset


@dataclass(frozen=True)
class VideoInfo:
    path: Path
    fps: float
    seconds: float  # from the first frame to the last
    first_number: int = 0  # by which the corpus calls its first frame
    take: InputOptions = field(default_factory=InputOptions)
    choices: tuple[FaceSelection, ...] = ()

    def time_s(self, number: float) -> float:
        return (number - self.first_number) / self.fps


@dataclass(frozen=True)
class LabelledVideo:
    name: str
    subject: str
    footage: VideoInfo
    marks: tuple[Annotation, ...] = ()
    corpus: str = ""

    @property
    def person(self) -> str:
        """Two corpora may number their subjects alike."""
        return f"{self.corpus}/{self.subject}"

    @property
    def title(self) -> str:
        """As its file or folder is called. CAS(ME)³ keeps a video's frames in a folder `color` within that."""
        path = self.footage.path
        return path.parent.name if path.name == "color" else path.name if path.is_dir() else path.stem

    @property
    def micros(self) -> list[Annotation]:
        return [mark for mark in self.marks if mark.kind == "micro"]


@dataclass(frozen=True)
class Corpus:
    name: str
    videos: list[LabelledVideo]
    problems: list[str] = field(default_factory=list)  # what was left out, each with its file and row
    sheets: dict[str, str] = field(default_factory=dict)  # each one's SHA-256
    simulated: bool = False

    @classmethod
    def pooled(cls, corpora: list["Corpus"]) -> "Corpus":
        return cls(
            " + ".join(corpus.name for corpus in corpora),
            [video for corpus in corpora for video in corpus.videos],
            [problem for corpus in corpora for problem in corpus.problems],
            {name: digest for corpus in corpora for name, digest in corpus.sheets.items()},
            any(corpus.simulated for corpus in corpora),
        )

    @property
    def has_labels(self) -> bool:
        return any(mark.label for video in self.videos for mark in video.micros)

    @property
    def is_cut_close(self) -> bool:
        """Whether so much of its video is micro-expression that spotting them would say nothing."""
        marked_s = sum(mark.offset_s - mark.onset_s for video in self.videos for mark in video.micros)
        return marked_s > CLOSE * sum(video.footage.seconds for video in self.videos)

    def relabelled(self, labels: Iterable[str]) -> "Corpus":
        """With these labels on its micro-expressions, in order."""
        given = iter(labels)
        videos = [
            replace(v, marks=tuple(replace(m, label=next(given)) if m.kind == "micro" else m for m in v.marks))
            for v in self.videos
        ]
        return replace(self, videos=videos)

    def classed_by_units(self) -> "Corpus":
        return self.relabelled(format_without_sides(mark.actions) for video in self.videos for mark in video.micros)


ClassProtocol = Literal["labels", "units", "casme2-five", "megc2019"]
CASME2_FIVE = ("disgust", "happiness", "others", "repression", "surprise")
MEGC_CLASSES = ("negative", "positive", "surprise")  # by their numbers in the challenge's list
_MEGC = {"happiness": "positive"} | {name: name for name in MEGC_CLASSES}
_NEGATIVE = {"CASME II": ("disgust", "repression"), "SAMM": ("anger", "contempt", "disgust", "fear", "sadness")}


def apply_protocol(
    corpus: Corpus, protocol: ClassProtocol, listed: Mapping[tuple[str, str], str] | None = None
) -> Corpus:
    """`listed` gives the class of each (corpus, video) that takes part, in place of the protocol's own rule."""
    micros = [(video, mark.label) for video in corpus.videos for mark in video.micros]
    if listed is not None:
        return corpus.relabelled(listed.get((video.corpus, video.name.casefold()), "") for video, _ in micros)
    if protocol == "units":
        return corpus.classed_by_units()
    if protocol == "casme2-five":
        if not {label for _, label in micros} >= set(CASME2_FIVE):
            raise CorpusError(f"casme2-five needs the labels {', '.join(CASME2_FIVE)}, and {corpus.name} lacks some.")
        return corpus.relabelled(label * (label in CASME2_FIVE) for _, label in micros)
    if protocol == "megc2019":
        negative = {(name, label) for name, labels in _NEGATIVE.items() for label in labels}
        return corpus.relabelled(
            "negative" if (video.corpus, label) in negative else _MEGC.get(label, "") for video, label in micros
        )
    return corpus


def shuffle_labels(corpus: Corpus, seed: int) -> Corpus:
    """Each micro-expression with the class and units of another, as a control."""
    micros = [mark for video in corpus.videos for mark in video.micros]
    others = (micros[index] for index in np.random.default_rng(seed).permutation(len(micros)))
    videos = []
    for video in corpus.videos:
        pairs = [(mark, next(others) if mark.kind == "micro" else mark) for mark in video.marks]
        videos.append(replace(video, marks=tuple(replace(m, actions=o.actions, label=o.label) for m, o in pairs)))
    return replace(corpus, videos=videos)

"""The field's named ways of dividing micro-expressions into classes. One that a protocol leaves out has no class."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from fleeting.analysis.learning.corpus import Corpus, CorpusError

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

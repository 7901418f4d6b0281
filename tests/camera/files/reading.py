"""Reads a whole input into arrays, for the tests of each format."""

from typing import NamedTuple

import numpy as np

from fleeting.camera.files.inputs import StoredSource, open_input

PIXELS_12_BIT = np.random.default_rng(0).integers(0, 4096, (70, 40, 50), np.uint16)


class Contents(NamedTuple):
    source: StoredSource
    pixels: np.ndarray  # upright, of the frames that have any
    ids: np.ndarray
    times_s: np.ndarray
    gaps: np.ndarray


def read(path, fps=None, **options):
    with open_input(path, fps, **options) as source:
        chunks = list(source.chunks())
    return Contents(
        source=source,
        pixels=np.concatenate([chunk.upright() for chunk in chunks if chunk.pixels.size]),
        ids=np.concatenate([chunk.ids for chunk in chunks]),
        times_s=np.concatenate([chunk.times_s for chunk in chunks]),
        gaps=np.concatenate([chunk.gaps for chunk in chunks]),
    )

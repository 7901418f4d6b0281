"""A folder of portraits. `NAME_neutral.jpg` and `NAME_smiling.jpg` are one person; any other picture is its own."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.storage.files import StorageError

SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def read_portraits(folder: Path, landmarker: FaceLandmarker, people: slice = slice(None)) -> list[Portrait]:
    """The chosen `people`, counted in the order of their names."""
    files = {
        path.stem.lower(): path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    }
    smiles = {
        name: files.pop(twin, None) for name in list(files) if (twin := name.replace("_neutral", "_smiling")) != name
    }
    chosen = sorted(files)[people]
    if not chosen:
        raise StorageError(f"{folder} holds {len(files)} portraits, and none of those asked for.")
    return [
        Portrait.of(
            name.removesuffix("_neutral"),
            landmarker,
            _read(files[name]),
            _read(smile) if (smile := smiles.get(name)) else None,
        )
        for name in chosen
    ]


def _read(path: Path) -> NDArray[Any]:
    content = np.fromfile(path, np.uint8)
    picture = cv2.imdecode(content, cv2.IMREAD_GRAYSCALE) if content.size else None
    if picture is None:
        raise StorageError(f"{path} is not a picture that can be read. Remove it or save it again.")
    return picture

"""Reads a folder of portraits, from which videos are simulated.

`NAME_neutral.jpg` and `NAME_smiling.jpg` are two images of one person. Any other image is a person of its own.
"""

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
    """Return the portraits of a slice of the people in a folder, who are in the order of their names."""
    files = {
        path.stem.lower(): path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    }
    smiling_files = {}  # by the name of the neutral image
    for name in list(files):
        smiling_name = name.replace("_neutral", "_smiling")
        if smiling_name != name and smiling_name in files:
            smiling_files[name] = files.pop(smiling_name)

    names = sorted(files)[people]
    if not names:
        raise StorageError(f"{folder} holds {len(files)} portraits, and none of those asked for.")
    portraits = []
    for name in names:
        neutral = _read_grey_image(files[name])
        smiling = _read_grey_image(smiling_files[name]) if name in smiling_files else None
        portraits.append(Portrait.from_images(name.removesuffix("_neutral"), landmarker, neutral, smiling))
    return portraits


def _read_grey_image(path: Path) -> NDArray[Any]:
    content = np.fromfile(path, np.uint8)  # cv2.imread cannot open every path on Windows
    try:
        image = cv2.imdecode(content, cv2.IMREAD_GRAYSCALE)
    except cv2.error:  # the file is empty, or its header states a huge size
        image = None
    if image is None:
        raise StorageError(f"{path} is not a picture that can be read. Remove it or save it again.")
    return image

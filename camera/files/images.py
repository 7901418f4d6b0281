"""Reads a folder of numbered images as a video."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import SourceError, check_size
from fleeting.camera.files.stack import Stack

IMAGE_SUFFIXES = frozenset([".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"])
EVEN_STEP_IMAGES = 10  # if more images than this are numbered in even steps, those between were not saved, nor lost
MAX_STRAY_FRACTION = 0.1  # of the frames. This few images under another name are strays, and not a second series.
MAX_FRAME_NUMBER = 2**62 - 1

ImageSeries = list[tuple[int, Path]]  # each image's number and path, in order


def find_image_series(folder: Path) -> list[ImageSeries]:
    """Group the images whose names differ only in their numbers. The longest series comes first."""
    if not folder.is_dir():
        return []
    by_pattern: defaultdict[tuple[str, str], ImageSeries] = defaultdict(list)
    for name in os.listdir(folder):  # noqa: PTH208
        stem, _, suffix = name.casefold().rpartition(".")
        if f".{suffix}" not in IMAGE_SUFFIXES or name.startswith("."):
            continue
        numbers = re.findall("[0-9]+", stem)
        if numbers:
            pattern = re.sub("[0-9]+", "0", stem)
            by_pattern[pattern, suffix].append((int(numbers[-1]), folder / name))
    return sorted((sorted(series) for series in by_pattern.values()), key=len, reverse=True)


def find_numbered_images(folder: Path) -> dict[int, Path]:
    """Return a folder's frames in order, by the last integer in each file's name.

    Other files, and a stray image such as `img3 (1).jpg`, are left out.
    """
    all_series = find_image_series(folder)
    if not all_series:
        return {}
    longest, *others = all_series
    if others and len(others[0]) > max(1, MAX_STRAY_FRACTION * len(longest)):
        _, example = longest[0]
        _, other_example = others[0][0]
        raise SourceError(
            f"{folder} holds two series of images, such as {example.name} and {other_example.name}. "
            "Give each a folder of its own."
        )
    images: dict[int, Path] = {}
    for number, path in longest:
        if number in images:
            raise SourceError(f"{folder}: {images[number].name} and {path.name} are both frame {number}. Move one.")
        images[number] = path
    return images


def open_images(folder: Path) -> Stack:
    """Open a folder of numbered images."""
    images = find_numbered_images(folder)
    paths = list(images.values())
    if not paths:
        raise SourceError(
            f"{folder} is a folder, but holds no numbered images and is not a session's. Name a video in it."
        )
    if max(images) > MAX_FRAME_NUMBER:
        raise SourceError(f"{folder}: the number in {paths[-1].name} is too large to be a frame's.")

    def read(index: int) -> NDArray[Any]:
        if index in (0, len(paths) // 2, len(paths) - 1):
            _check_image_size(paths[index])
        # imread cannot take a name with accents on Windows. imdecode also honours EXIF's rotation and mirroring.
        content = np.frombuffer(paths[index].read_bytes(), np.uint8)
        return np.asarray(cv2.imdecode(content, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH))

    numbers = np.array(list(images), np.int64)
    saved_every = 1
    if len(numbers) > EVEN_STEP_IMAGES:
        saved_every = max(1, int(np.gcd.reduce(np.diff(numbers))))
    return Stack(length=len(paths), read=read, numbers=numbers, saved_every=saved_every, files=paths)


def _check_image_size(path: Path) -> None:
    """Refuse an image that is too large or too small from its header alone, before any memory is spent on it."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            check_size(str(path), image.height, image.width)
    except Image.DecompressionBombError as error:
        raise SourceError(f"{path} is too large to be a frame.") from error
    except OSError:  # OpenCV may still read it, since it knows more formats
        pass

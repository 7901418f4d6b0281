"""Folders of numbered images."""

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
EVEN_STEPS = 10  # numbers that go in steps for longer than this were saved so, and not lost
STRAY_SHARE = 0.1  # of the frames. Fewer images than this, under another name, are not frames.


def image_series(folder: Path) -> list[list[tuple[int, Path]]]:
    """Images that are named alike but for their numbers, the longest series first."""
    series = defaultdict[tuple[str, str], list[tuple[int, Path]]](list)
    for name in os.listdir(folder) if folder.is_dir() else ():  # noqa: PTH208
        stem, _, suffix = name.casefold().rpartition(".")
        if f".{suffix}" in IMAGE_SUFFIXES and name[0] != "." and (numbers := re.findall("[0-9]+", stem)):
            series[re.sub("[0-9]+", "0", stem), suffix].append((int(numbers[-1]), folder / name))
    return sorted((sorted(images) for images in series.values()), key=len, reverse=True)


def numbered_images(folder: Path) -> dict[int, Path]:
    """By the last integer in each name, in order. Litter, and a stray such as `img3 (1).jpg`, are left out."""
    frames, *others = image_series(folder) or [[]]
    if others and len(others[0]) > max(1, STRAY_SHARE * len(frames)):
        names = f"{frames[0][1].name} and {others[0][0][1].name}"
        raise SourceError(f"{folder} holds two series of images, such as {names}. Give each a folder of its own.")
    images: dict[int, Path] = {}
    for number, path in frames:
        if images.setdefault(number, path) != path:
            raise SourceError(f"{folder}: {images[number].name} and {path.name} are both frame {number}. Move one.")
    return images


def open_images(folder: Path) -> Stack:
    from PIL import Image

    images = numbered_images(folder)
    paths = list(images.values())
    if not paths:
        raise SourceError(
            f"{folder} is a folder, but holds no numbered images and is not a session's. Name a video in it."
        )
    if max(images) >> 62:
        raise SourceError(f"{folder}: the number in {paths[-1].name} is too large to be a frame's.")

    def read(index: int) -> NDArray[Any]:
        if index in (0, len(paths) // 2, len(paths) - 1):
            try:
                with Image.open(paths[index]) as header:
                    check_size(str(paths[index]), header.height, header.width)
            except Image.DecompressionBombError as error:
                raise SourceError(f"{paths[index]} is too large to be a frame.") from error
            except OSError:  # OpenCV knows more kinds
                pass
        # imread cannot take a name with accents on Windows. This honours EXIF's rotation and mirroring too.
        content = np.frombuffer(paths[index].read_bytes(), np.uint8)
        return np.asarray(cv2.imdecode(content, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH))

    numbers = np.array(list(images), np.int64)
    every = max(1, int(np.gcd.reduce(np.diff(numbers)))) if len(numbers) > EVEN_STEPS else 1
    return Stack(len(paths), read, numbers=numbers, saved_every=every, files=paths)

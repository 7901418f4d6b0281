"""Two caches that make training faster the second time. Everything in them can be made again.

The feature cache keeps a method's features of each video, under a digest of the video's content and of everything else
that they depend on. The clip cache keeps the simulated clips that the default model is trained on.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from fleeting.analysis.evaluation.samples import FeatureArrays
from fleeting.analysis.methods.window.examples import SimulatedClip
from fleeting.analysis.simulation.script import Movement
from fleeting.analysis.tracking.measurements import PER_FRAME_FIELDS, Measurements
from fleeting.camera.files.images import find_numbered_images
from fleeting.camera.files.recording import TIMES, VIDEO, is_recording
from fleeting.storage.files import StorageError, atomic_write, check_version

FEATURE_CACHE_VERSION = 1
CLIP_CACHE_VERSION = 1
NAME_LENGTH = 40  # of a feature file, in hexadecimal digits
# The key in a clip's file of each per-frame field of `Measurements`.
_CLIP_KEYS = {name: name for name in PER_FRAME_FIELDS} | {"flow": "sites"}
_DAMAGE_ERRORS = (EOFError, ValueError, zipfile.BadZipFile)  # what NumPy raises for a damaged .npz


def default_cache_folder() -> Path:
    """Return the folder of the feature cache, within the user's own cache folder."""
    return user_cache_path("fleeting", appauthor=False) / "features"


def _video_files(video: Path) -> tuple[list[Path], list[int]]:
    """Return the files that hold a video and, if they are numbered images, their numbers."""
    if is_recording(video):
        return [video / TIMES, *sorted((video / VIDEO).glob("*"))], []
    images = find_numbered_images(video)
    if images:
        return list(images.values()), list(images)
    return [video], []


def feature_cache_paths(folder: Path, video: Path, dependencies: Iterable[object]) -> list[Path]:
    """Return the path of a video's cached features under each of `dependencies`. The video is read only once.

    Each of `dependencies` is a JSON value that holds everything, apart from the video, that some features depend on.
    """
    files, image_numbers = _video_files(video)
    content_digests = bytearray()
    for path in files:
        with path.open("rb") as file:
            content_digests += hashlib.file_digest(file, "sha256").digest()
    paths = []
    for dependency in dependencies:
        key = json.dumps([FEATURE_CACHE_VERSION, image_numbers, dependency]).encode() + content_digests
        paths.append(folder / f"{hashlib.sha256(key).hexdigest()[:NAME_LENGTH]}.npz")
    return paths


def save_features(path: Path, features: dict[int, FeatureArrays]) -> None:
    """Write a video's features, which are by the index of a clip or a segment. Each array is called INDEX.NAME."""
    arrays: dict[str, Any] = {}
    for index, named_arrays in features.items():
        for name, array in named_arrays.items():
            arrays[f"{index}.{name}"] = array
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def load_features(path: Path) -> dict[int, FeatureArrays] | None:
    """Read what `save_features` wrote. Return None if the file is missing or damaged, so that it is made again."""
    features: dict[int, FeatureArrays] = {}
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            for key in arrays:
                index, _, name = key.partition(".")
                features.setdefault(int(index), {})[name] = arrays[key]
    except (OSError, *_DAMAGE_ERRORS):
        return None
    return features


def save_clip(path: Path, clip: SimulatedClip) -> None:
    """Write a simulated clip's script and measurements."""
    header = {
        "format_version": CLIP_CACHE_VERSION,
        "fps": clip.fps,
        "script": [asdict(movement) for movement in clip.script],
    }
    measurements = {key: getattr(clip.measured, name) for name, key in _CLIP_KEYS.items()}
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez(file, header=json.dumps(header), covered=clip.covered, **measurements)


def load_clip(path: Path) -> SimulatedClip:
    """Read what `save_clip` wrote. Raise StorageError if the file is damaged."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            header = json.loads(str(arrays["header"]))
            check_version(path, header.get("format_version"), CLIP_CACHE_VERSION)
            measurements = {name: arrays[key] for name, key in _CLIP_KEYS.items()}
            covered = arrays["covered"]
    except StorageError:
        raise
    except (KeyError, *_DAMAGE_ERRORS) as error:
        raise StorageError(f"The cached clip {path} is damaged. Delete it, and it will be made again.") from error
    script = [_movement_from_json(fields) for fields in header["script"]]
    return SimulatedClip(header["fps"], Measurements(0, **measurements), script, covered)


def _movement_from_json(fields: dict[str, Any]) -> Movement:
    """Rebuild a movement, whose tuples JSON has turned into lists."""
    actions = tuple((unit, tuple(sides)) for unit, sides in fields["actions"])
    return replace(Movement(**fields), actions=actions)

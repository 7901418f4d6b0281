"""Keeps each video's features, under a digest of its content and of all else that they depend on.

Keeps simulated clips between runs of training. They can always be made again.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from fleeting.analysis.evaluation.samples import FeatureArrays
from fleeting.analysis.methods.window.examples import SimulatedClip
from fleeting.analysis.simulation.script import Movement
from fleeting.analysis.tracking.segment import PER_FRAME, Measurements
from fleeting.camera.files.images import numbered_images
from fleeting.camera.files.recording import TIMES, VIDEO, is_recording
from fleeting.storage.files import atomic_write, check_version

FEATURE_CACHE_VERSION = 1


def default_cache_folder() -> Path:
    return user_cache_path("fleeting", appauthor=False) / "features"


def cache_files(folder: Path, video: Path, dependencies: Iterable[object]) -> list[Path]:
    """One for each set of things that features depend on. The video is read once."""
    numbered = {} if is_recording(video) else numbered_images(video)
    files = [video / TIMES, *sorted((video / VIDEO).glob("*"))] if is_recording(video) else numbered.values() or [video]
    content = bytearray()
    for path in files:
        with path.open("rb") as file:
            content += hashlib.file_digest(file, "sha256").digest()
    keys = (json.dumps([FEATURE_CACHE_VERSION, list(numbered), own]).encode() + content for own in dependencies)
    return [folder / f"{hashlib.sha256(key).hexdigest()[:40]}.npz" for key in keys]


def save_features(path: Path, features: dict[int, FeatureArrays]) -> None:
    arrays: dict[str, Any] = {f"{i}.{name}": array for i, own in features.items() for name, array in own.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def load_features(path: Path) -> dict[int, FeatureArrays] | None:
    """None if they are not there or are damaged, and must be measured again."""
    features: dict[int, FeatureArrays] = {}
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            for key in arrays:
                index, _, name = key.partition(".")
                features.setdefault(int(index), {})[name] = arrays[key]
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        return None
    return features


CLIP_CACHE_VERSION = 1
# The key in a clip's file of each per-frame field of `Measurements`.
_CLIP_KEYS = {name: name for name in PER_FRAME} | {"flow": "sites"}


def save_clip(path: Path, clip: SimulatedClip) -> None:
    header = {
        "format_version": CLIP_CACHE_VERSION,
        "fps": clip.fps,
        "script": [asdict(movement) for movement in clip.script],
    }
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez(
            file,
            header=json.dumps(header),
            covered=clip.covered,
            **{key: getattr(clip.measured, name) for name, key in _CLIP_KEYS.items()},
        )


def load_clip(path: Path) -> SimulatedClip:
    with np.load(path, allow_pickle=False) as arrays:
        header = json.loads(str(arrays["header"]))
        check_version(path, header.get("format_version"), CLIP_CACHE_VERSION)
        script = [
            Movement(**m | {"actions": tuple((unit, tuple(sides)) for unit, sides in m["actions"])})
            for m in header["script"]
        ]
        return SimulatedClip(
            header["fps"], Measurements(0, *(arrays[key] for key in _CLIP_KEYS.values())), script, arrays["covered"]
        )

"""Keeps simulated clips between runs of training. They can always be made again."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from fleeting.analysis.segment import PER_FRAME, Measurements
from fleeting.analysis.simulation.script import Movement
from fleeting.analysis.training.clips import SimulatedClip
from fleeting.storage.files import atomic_write, check_version

CLIP_CACHE_VERSION = 1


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
            **{name: getattr(clip.measured, name) for name in PER_FRAME},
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
            header["fps"], Measurements(0, *(arrays[name] for name in PER_FRAME)), script, arrays["covered"]
        )

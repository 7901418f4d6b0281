"""`fleeting simulate`: labelled videos from portraits, or over the user's own video."""

import csv
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.settings import Settings
from fleeting.analysis.simulation.overlay import overlay, script_over
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement, posed_script, script_for
from fleeting.analysis.tracking.identity import IdentityMatcher
from fleeting.analysis.tracking.segment import Measurements
from fleeting.analysis.tracking.tracker import Tracker, Unmeasured
from fleeting.app.cli.terminal import progress, say
from fleeting.camera.chunk import SourceError
from fleeting.camera.files.video import VideoFile
from fleeting.camera.files.video_writer import LOSSLESS, write_video
from fleeting.kernels.selection import choose_backend
from fleeting.storage import face_models
from fleeting.storage.corpora.portraits import read_portraits
from fleeting.storage.corpora.user_data import SIMULATION, SIMULATION_VERSION, TRUTH
from fleeting.storage.files import StorageError

TRUTH_COLUMNS = ["video", "kind", "aus", "amplitude_px", "onset_s", "apex_start_s", "apex_end_s", "offset_s", "cut"]


@dataclass(frozen=True)
class SimulationConfig:
    clips: int
    seconds: float
    fps: float | None
    eye_px: float | None
    clean: bool
    seed: int
    people: int | None = None
    posed_px: float | None = None


@dataclass(frozen=True)
class _Take:
    name: str
    frames: Iterator[NDArray[Any]]
    count: int
    fps: float
    eye_px: float
    script: list[Movement]
    subject: str
    rig: Rig | None = None


def run_simulation(source: Path, out: Path, order: SimulationConfig) -> None:
    if out.exists() and any(out.iterdir()):
        raise StorageError(f"{out} is not empty. Choose a new --out.")
    landmarker = FaceLandmarker(*face_models.load(say))
    rows = [TRUTH_COLUMNS]
    videos = dict[str, dict[str, Any]]()
    for take in (_from_portraits if source.is_dir() else _over_video)(landmarker, source, order):
        out.mkdir(parents=True, exist_ok=True)
        with progress(take.name, take.count) as show:
            write_video(out / f"{take.name}.avi", take.frames, take.fps, LOSSLESS, show)
        seconds = take.count / take.fps
        videos[take.name] = {"subject": take.subject, "seconds": seconds, "fps": take.fps}
        videos[take.name]["rig"] = take.rig and asdict(take.rig)
        for m in (m for m in take.script if m.kind and m.offset_s > 0):
            size = f"{m.amplitude * take.eye_px:.2f}" if m.actions else ""
            times = (f"{min(max(time, 0), seconds):.4f}" for time in m.times_s)
            rows.append([take.name, m.kind, m.aus, size, *times, str(m.onset_s < 0 or m.offset_s > seconds)])
    with (out / TRUTH).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    account = {"format_version": SIMULATION_VERSION, "source": str(source), **asdict(order), "videos": videos}
    (out / SIMULATION).write_text(json.dumps(account, indent=2) + "\n")
    say(f"{len(videos)} videos with {len(rows) - 1} simulated movements -> {out}")


def _name(face: str, clip: int) -> str:
    """It starts with a letter, so no spreadsheet takes it for a number or a formula."""
    return f"sim_{face}_{clip}"


def _from_portraits(landmarker: FaceLandmarker, folder: Path, order: SimulationConfig) -> Iterator[_Take]:
    for person, portrait in enumerate(read_portraits(folder, landmarker, slice(order.people))):
        for clip in range(order.clips):
            rng = np.random.default_rng([order.seed, person, clip])
            clean = Rig(order.fps or Rig.fps, order.eye_px or Rig.eye_px)
            rig = clean if order.clean else Rig.drawn(rng, order.fps, order.eye_px)
            if order.posed_px:
                script = posed_script(rng, order.seconds, clip, order.posed_px / rig.eye_px)
            else:
                script = script_for(rng, order.seconds, rig.eye_px)
            scene = Scene(rng, portrait, script, rig, order.seconds)
            yield _Take(
                _name(portrait.name, clip),
                scene.frames(),
                len(scene.times),
                rig.fps,
                rig.eye_px,
                scene.script,
                portrait.name,
                rig,
            )


def _over_video(landmarker: FaceLandmarker, path: Path, order: SimulationConfig) -> Iterator[_Take]:
    def frames() -> Iterator[NDArray[Any]]:
        with VideoFile(path, order.fps) as again:
            for chunk in again.chunks():
                yield from (chunk.upright() >> (chunk.bit_depth - 8)).astype(np.uint8)

    with VideoFile(path, order.fps) as video, progress("following the face", video.frames_expected) as show:
        poses = []
        for item in Tracker(choose_backend("cpu")[0], landmarker, Settings(), video.fps).follow(video.chunks()):
            if isinstance(item, Measurements):
                poses += list(item.poses)
            elif isinstance(item, Unmeasured):
                poses += [np.full((2, 4), np.nan)] * len(item.times_s)
            show(len(poses))
    followed = (frame for frame, pose in zip(frames(), poses, strict=True) if np.isfinite(pose).all())
    face = next(
        (f for frame in followed if isinstance(f := IdentityMatcher(landmarker, Settings()).search(frame), Face)), None
    )
    if face is None:
        raise SourceError(f"No face could be measured in {path}, so there is nothing to move.")
    for clip in range(order.clips):
        rng = np.random.default_rng([order.seed, clip])
        script = script_over(rng, np.array(poses), video.fps, face.eye_px)
        moved = overlay(rng, frames(), np.array(poses, float), face.shape, script, video.fps)
        yield _Take(_name(path.stem, clip), moved, len(poses), video.fps, face.eye_px, script, path.stem)

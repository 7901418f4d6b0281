"""Makes a labelled corpus by animating portraits, or by laying movements over the user's own video.

The folder gets a lossless video for each clip, truth.csv with a row for each movement, and simulation.json.
"""

import csv
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.settings import Settings
from fleeting.analysis.simulation.overlay import draw_overlay_script, overlay_script
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement, draw_posed_script, draw_script
from fleeting.analysis.tracking.identity import IdentityMatcher
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.analysis.tracking.tracker import Tracker, Unmeasured
from fleeting.app.stages import StageCallback, begin_stage, ignore_progress
from fleeting.arrays import Float64Array
from fleeting.camera.chunk import SourceError
from fleeting.camera.files.video import VideoFile
from fleeting.camera.files.video_writer import LOSSLESS, write_video
from fleeting.kernels.selection import choose_backend
from fleeting.storage import face_models
from fleeting.storage.corpora.portraits import read_portraits
from fleeting.storage.corpora.user_data import SIMULATION, SIMULATION_VERSION, TRUTH
from fleeting.storage.files import StorageError

TRUTH_COLUMNS = ["video", "kind", "aus", "amplitude_px", "onset_s", "apex_start_s", "apex_end_s", "offset_s", "cut"]


@dataclass(frozen=True, kw_only=True)
class SimulationConfig:
    """The options of `fleeting simulate`. The names of the fields are keys of simulation.json."""

    clips: int  # of each face
    seconds: float  # of each clip from a portrait
    fps: float | None  # None varies it, or keeps the video's own
    eye_px: float | None  # between a portrait's eyes; None varies it
    clean: bool  # whether to use a good laboratory rig, in place of varied light, noise and codecs
    seed: int
    people: int | None = None  # use only this many portraits
    posed_px: float | None = None  # give each clip one micro-expression, of this size


class SimulationCounts(NamedTuple):
    """How much a simulation made."""

    videos: int
    movements: int


@dataclass(frozen=True, kw_only=True)
class _Clip:
    """One video to write. Its frames are rendered as they are taken."""

    name: str
    frames: Iterator[NDArray[Any]]
    frame_count: int
    fps: float
    eye_px: float
    script: list[Movement]
    subject: str
    rig: Rig | None = None  # None over the user's own video

    @property
    def seconds(self) -> float:
        return self.frame_count / self.fps


def run_simulation(
    source: Path, out: Path, config: SimulationConfig, on_progress: StageCallback = ignore_progress
) -> SimulationCounts:
    """Write a corpus into the new or empty folder `out`. `source` is a folder of portraits, or a video."""
    if out.exists() and any(out.iterdir()):
        raise StorageError(f"{out} is not empty. Choose a new --out.")
    landmarker = FaceLandmarker(*face_models.load())
    if source.is_dir():
        clips = _animate_portraits(landmarker, source, config)
    else:
        clips = _overlay_video(landmarker, source, config, on_progress)

    truth_rows = []
    videos: dict[str, dict[str, Any]] = {}
    for clip in clips:
        out.mkdir(parents=True, exist_ok=True)
        on_frame = begin_stage(on_progress, clip.name, clip.frame_count)
        write_video(out / f"{clip.name}.avi", clip.frames, clip.fps, codec=LOSSLESS, on_progress=on_frame)
        rig = asdict(clip.rig) if clip.rig else None
        videos[clip.name] = {"subject": clip.subject, "seconds": clip.seconds, "fps": clip.fps, "rig": rig}
        for movement in clip.script:
            if movement.kind and movement.offset_s > 0:
                truth_rows.append(_truth_row(clip, movement))

    with (out / TRUTH).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([TRUTH_COLUMNS, *truth_rows])
    metadata = {"format_version": SIMULATION_VERSION, "source": str(source), **asdict(config), "videos": videos}
    (out / SIMULATION).write_text(json.dumps(metadata, indent=2) + "\n")
    return SimulationCounts(videos=len(videos), movements=len(truth_rows))


def _truth_row(clip: _Clip, movement: Movement) -> list[str]:
    """Return a movement's cells, in the order of TRUTH_COLUMNS. Its times are limited to those of the clip."""
    amplitude_px = f"{movement.amplitude * clip.eye_px:.2f}" if movement.actions else ""
    times_s = [f"{min(max(time_s, 0), clip.seconds):.4f}" for time_s in movement.times_s]
    is_cut = movement.onset_s < 0 or movement.offset_s > clip.seconds
    return [clip.name, movement.kind, movement.aus, amplitude_px, *times_s, str(is_cut)]


def _clip_name(subject: str, number: int) -> str:
    """Return a name that starts with a letter, so that no spreadsheet takes it for a number or a formula."""
    return f"sim_{subject}_{number}"


def _animate_portraits(landmarker: FaceLandmarker, folder: Path, config: SimulationConfig) -> Iterator[_Clip]:
    """Yield the clips of each portrait. Each clip has its own random generator, so it depends on no other."""
    for person, portrait in enumerate(read_portraits(folder, landmarker, slice(config.people))):
        for number in range(config.clips):
            rng = np.random.default_rng([config.seed, person, number])
            if config.clean:
                rig = Rig(config.fps or Rig.fps, config.eye_px or Rig.eye_px)
            else:
                rig = Rig.draw(rng, config.fps, config.eye_px)
            if config.posed_px:
                script = draw_posed_script(rng, config.seconds, number, config.posed_px / rig.eye_px)
            else:
                script = draw_script(rng, config.seconds, rig.eye_px)
            scene = Scene(rng, portrait, script, rig, config.seconds)
            yield _Clip(
                name=_clip_name(portrait.name, number),
                frames=scene.frames(),
                frame_count=len(scene.times_s),
                fps=rig.fps,
                eye_px=rig.eye_px,
                script=scene.script,
                subject=portrait.name,
                rig=rig,
            )


def _overlay_video(
    landmarker: FaceLandmarker, path: Path, config: SimulationConfig, on_progress: StageCallback
) -> Iterator[_Clip]:
    """Yield copies of a video, each with other movements laid over its face."""
    with VideoFile(path, config.fps) as video:
        poses = _track_poses(landmarker, video, on_progress)
    face = _find_first_face(landmarker, _read_frames(path, config.fps), poses)
    if face is None:
        raise SourceError(f"No face could be measured in {path}, so there is nothing to move.")
    for number in range(config.clips):
        rng = np.random.default_rng([config.seed, number])
        script = draw_overlay_script(rng, poses, video.fps, face.eye_px)
        frames = _read_frames(path, config.fps)
        yield _Clip(
            name=_clip_name(path.stem, number),
            frames=overlay_script(
                rng, frames, poses=poses.astype(float), shape=face.shape, script=script, fps=video.fps
            ),
            frame_count=len(poses),
            fps=video.fps,
            eye_px=face.eye_px,
            script=script,
            subject=path.stem,
        )


def _read_frames(path: Path, fps: float | None) -> Iterator[NDArray[Any]]:
    """Yield a video's frames, upright and reduced to 8 bits."""
    with VideoFile(path, fps) as video:
        for chunk in video.chunks():
            yield from (chunk.upright() >> (chunk.bit_depth - 8)).astype(np.uint8)


def _track_poses(landmarker: FaceLandmarker, video: VideoFile, on_progress: StageCallback) -> Float64Array:
    """Return the head's pose in each frame, as (frames, 2, 4). It is NaN where no face was measured."""
    on_frame = begin_stage(on_progress, "following the face", video.frames_expected)
    backend, _ = choose_backend("cpu")
    poses: list[Float64Array] = []
    for item in Tracker(backend, landmarker, Settings(), video.fps).follow(video.chunks()):
        if isinstance(item, Measurements):
            poses.extend(item.poses)
        elif isinstance(item, Unmeasured):
            poses.extend(np.full((len(item.times_s), 2, 4), np.nan))
        on_frame(len(poses))
    return np.array(poses)


def _find_first_face(landmarker: FaceLandmarker, frames: Iterator[NDArray[Any]], poses: Float64Array) -> Face | None:
    """Return the first face that is found in a frame which has a pose."""
    for frame, pose in zip(frames, poses, strict=True):
        if np.isfinite(pose).all():
            found = IdentityMatcher(landmarker, Settings()).search(frame)
            if isinstance(found, Face):
                return found
    return None

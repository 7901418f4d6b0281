"""Adds scripted expressions to a real video, which supplies its own head motion, blinks and noise."""

from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.simulation.muscles import Skin, skin_field
from fleeting.analysis.simulation.script import EYELID_UNITS, Movement, draw_script
from fleeting.arrays import Float32Array, Float64Array

# The grid over the face on which the skin's displacement is computed.
GRID_EYE_PX = 40
GRID_CORNER = (-1.6, -1.3)  # u and v at the top left
GRID_SHAPE = (152, 128)  # rows and columns


def draw_overlay_script(rng: Generator, poses: Float64Array, fps: float, eye_px: float) -> list[Movement]:
    """Draw a script for a real video, whose (frames, 2, 4) `poses` are NaN where the face was not tracked.

    It holds only expressions during which the face is tracked throughout, and none that needs the eyes redrawn.
    """
    tracked = np.append(np.isfinite(poses[:, 0, 0]), False)  # the extra frame rejects what runs past the end
    script = []
    for movement in draw_script(rng, len(poses) / fps, eye_px):
        if movement.kind not in ("micro", "macro") or movement.units & EYELID_UNITS:
            continue
        frames = slice(int(movement.onset_s * fps), int(movement.offset_s * fps) + 2)
        if movement.onset_s > 0 and tracked[frames].all():
            script.append(movement)
    return script


def overlay_script(
    rng: Generator,
    frames: Iterable[NDArray[Any]],
    poses: Float64Array,
    shape: Float64Array,
    script: list[Movement],
    fps: float,
) -> Iterator[NDArray[Any]]:
    """Yield 8-bit frames with the skin moved as the script says. `shape` and `poses` place the face in each frame."""
    rows, columns = np.indices(GRID_SHAPE, np.float32)
    skin = Skin(columns / GRID_EYE_PX + GRID_CORNER[0], rows / GRID_EYE_PX + GRID_CORNER[1], shape)
    landmarks_on_grid = np.column_stack([(shape[:, :2] - GRID_CORNER) * GRID_EYE_PX, np.ones(len(shape))])
    upcoming = script[::-1]
    active: list[tuple[Movement, Float32Array]] = []
    for index, (frame, pose) in enumerate(zip(frames, poses, strict=True)):
        time_s = index / fps
        while upcoming and upcoming[-1].onset_s < time_s:
            movement = upcoming.pop()
            active.append((movement, skin_field(rng, skin, movement.actions, lips_part=False)))
        active = [(movement, field) for movement, field in active if _level_at(movement, time_s) != 0]
        if active and np.isfinite(pose).all():
            scaled = [field * float(movement.amplitude * _level_at(movement, time_s)) for movement, field in active]
            grid_to_frame = np.linalg.lstsq(landmarks_on_grid, Face(shape, pose).points)[0].T
            frame = _displace_skin(frame, np.sum(scaled, axis=0), grid_to_frame)
        yield frame


def _level_at(movement: Movement, time_s: float) -> float:
    return float(movement.levels(np.array([time_s]))[0])


def _displace_skin(frame: NDArray[Any], field: Float32Array, grid_to_frame: Float64Array) -> NDArray[Any]:
    """Return a copy of the frame, warped and shaded by a skin field that the (2, 3) `grid_to_frame` places on it."""
    grid_rows, grid_columns = GRID_SHAPE
    corners = np.array([(x, y, 1) for x in (0, grid_columns) for y in (0, grid_rows)]) @ grid_to_frame.T
    frame_size = np.array(frame.shape[::-1])
    left, top = np.clip(corners.min(0), 0, frame_size - 1).astype(int)
    right, bottom = np.clip(corners.max(0), 1, frame_size).astype(int)
    box = frame[top:bottom, left:right].astype(np.float32)

    grid_to_box = grid_to_frame.copy()
    grid_to_box[:, 2] -= (left, top)
    box_field = cv2.warpAffine(field, grid_to_box, (right - left, bottom - top))
    shift_px = box_field[..., :2] @ (GRID_EYE_PX * grid_to_frame[:, :2].T).astype(np.float32)
    y, x = np.indices(box_field.shape[:2], np.float32)
    moved = cv2.remap(box, x - shift_px[..., 0], y - shift_px[..., 1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    result = frame.copy()
    result[top:bottom, left:right] = np.rint(moved * (1 - box_field[..., 2])).clip(0, 255)
    return result

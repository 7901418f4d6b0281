"""Lays known movements over a real video, which brings its own head motion, blinks and noise."""

from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.simulation.muscles import Skin, skin_field
from fleeting.analysis.simulation.script import Movement, script_for
from fleeting.arrays import Float32Array, Float64Array

GRID_EYE_PX = 40
GRID_CORNER = (-1.6, -1.3)
GRID_SHAPE = (152, 128)
LIDS_ONLY = {5, 43}  # units that need the eyes drawn again


def script_over(rng: Generator, poses: Float64Array, fps: float, eye_px: float) -> list[Movement]:
    """Expressions alone, and only where the face was followed throughout. `poses` is NaN where it was not."""
    followed = np.append(np.isfinite(poses[:, 0, 0]), False)
    return [
        movement
        for movement in script_for(rng, len(poses) / fps, eye_px)
        if movement.kind in ("micro", "macro")
        and LIDS_ONLY.isdisjoint(unit for unit, _ in movement.actions)
        and movement.onset_s > 0
        and followed[int(movement.onset_s * fps) : int(movement.offset_s * fps) + 2].all()
    ]


def overlay(
    rng: Generator,
    frames: Iterable[NDArray[Any]],
    poses: Float64Array,
    shape: Float64Array,
    script: list[Movement],
    fps: float,
) -> Iterator[NDArray[Any]]:
    rows, columns = np.indices(GRID_SHAPE, np.float32)
    skin = Skin(columns / GRID_EYE_PX + GRID_CORNER[0], rows / GRID_EYE_PX + GRID_CORNER[1], shape)
    on_grid = np.column_stack([(shape[:, :2] - GRID_CORNER) * GRID_EYE_PX, np.ones(len(shape))])
    waiting = script[::-1]
    active = list[tuple[Movement, Float32Array]]()
    for index, (frame, pose) in enumerate(zip(frames, poses, strict=True)):
        now = np.array([index / fps])
        while waiting and waiting[-1].onset_s < now[0]:
            active.append((waiting[-1], skin_field(rng, skin, waiting.pop().actions, False)))
        active = [(movement, field) for movement, field in active if movement.levels(now)[0]]
        if active and np.isfinite(pose).all():
            field = np.sum([part * float(m.amplitude * m.levels(now)[0]) for m, part in active], axis=0)
            frame = _moved(frame, field, np.linalg.lstsq(on_grid, Face(shape, pose).points)[0].T)
        yield frame


def _moved(frame: NDArray[Any], field: Float32Array, grid_to_frame: Float64Array) -> NDArray[Any]:
    corners = np.array([(x, y, 1) for x in (0, GRID_SHAPE[1]) for y in (0, GRID_SHAPE[0])]) @ grid_to_frame.T
    limit = np.array(frame.shape[::-1])
    (left, top) = np.clip(corners.min(0), 0, limit - 1).astype(int)
    (right, bottom) = np.clip(corners.max(0), 1, limit).astype(int)
    placed = cv2.warpAffine(
        field, grid_to_frame - np.column_stack([np.zeros((2, 2)), (left, top)]), (right - left, bottom - top)
    )
    shift = placed[..., :2] @ (GRID_EYE_PX * grid_to_frame[:, :2].T).astype(np.float32)
    y, x = np.indices(placed.shape[:2], np.float32)
    box = frame[top:bottom, left:right].astype(np.float32)
    moved = cv2.remap(box, x - shift[..., 0], y - shift[..., 1], cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    frame = frame.copy()
    frame[top:bottom, left:right] = np.rint(moved * (1 - placed[..., 2])).clip(0, 255)
    return frame

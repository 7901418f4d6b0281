"""Renders one portrait acting one script before one rig."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import LEFT, RIGHT, interpolate_scattered
from fleeting.analysis.face.landmarks import warp_crop
from fleeting.analysis.face.masks import centre
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.simulation import rig as props
from fleeting.analysis.simulation.animation import Eye, animate, gaze_path, head_path, wander
from fleeting.analysis.simulation.muscles import Skin
from fleeting.analysis.simulation.portrait import FLOW_CORNER, FLOW_EYE_PX, Portrait, view
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement
from fleeting.arrays import Float32Array, Float64Array

ROOM = (2.7, 3.4)  # eye distances across and down that hold a moving head
MIDDLE_V = 0.55
OVERSAMPLING = 1.5  # of the portrait, so that interpolation does not blur it by turns
GRID_EYES = 1 / 40  # the skin's and the head's motion are worked out this finely


def _remap(image: NDArray[Any], places: NDArray[Any], border: int = cv2.BORDER_REPLICATE) -> Float32Array:
    return np.asarray(cv2.remap(image, places, None, cv2.INTER_LINEAR, None, border), np.float32)


class Scene:
    """The picture is built backwards: each output pixel undoes the head's motion, then the skin's, and looks there."""

    def __init__(self, rng: Generator, portrait: Portrait, script: list[Movement], rig: Rig, seconds: float) -> None:
        self._rng = rng
        self._rig = rig
        self._portrait = portrait
        self.times = times = np.arange(round(seconds * rig.fps)) / rig.fps
        self._size = rig.size or (16 * round(ROOM[0] * rig.eye_px / 16), 16 * round(ROOM[1] * rig.eye_px / 16))
        self._corner = np.array([0, MIDDLE_V]) - np.array(self._size) / 2 / rig.eye_px + rng.uniform(-0.06, 0.06, 2)
        self._skin = skin = self._grid(max(1, round(GRID_EYES * rig.eye_px)))
        self._rest = np.dstack([skin.u, skin.v])
        light_angle = rng.uniform(0, 2 * np.pi)
        self._picture = self._develop(portrait.picture, portrait.pose, light_angle)
        real_smile = None
        if smile := portrait.smile:
            flow = _remap(
                smile.flow, ((self._rest - FLOW_CORNER) * FLOW_EYE_PX).astype(np.float32), cv2.BORDER_CONSTANT
            )
            real_smile = self._smile_field = np.dstack([flow, np.zeros_like(skin.u)])
            self._smiling = self._develop(smile.picture, smile.pose, light_angle)
        self._gaze = gaze_path(rng, times, rig.gaze)
        self._head = head_path(rng, times, rig.restless, script)
        self._acting = animate(rng, script, skin, times, self._gaze, real_smile, rig.fidget)
        self.script = self._acting.script
        self._shake = rig.shake * (wander(rng, times, 2, 4) + 0.15 * wander(rng, times, 0.25, 4)) * (1, 1, 0.15, 0.03)
        self._modes = self._motion_modes()
        points = self._in_picture(portrait.shape[:, :2])
        fold = rng.uniform(0.03, 0.09)
        self._eyes = [Eye(self._picture, points, side, OVERSAMPLING * rig.eye_px, fold) for side in (RIGHT, LEFT)]
        self._level = level = float(np.median(_remap(self._picture, points[None].astype(np.float32))))
        self._teeth = rng.uniform(0.2, 1.2)
        fine = self._grid(1)
        self._props = props.glasses(rng, fine, self._head, level) if rig.glasses else []
        self._props += [props.hair(rng, fine, 0.004 * wander(rng, times, 1, 2), level)] if rig.hair else []
        self._props += [props.hand(rng, fine, times, level)] if rig.hand else []

    def _grid(self, step: int) -> Skin:
        """Points that `cv2.resize` stretches exactly over the frame."""
        u, v = (
            low + ((np.arange(n // step) + 0.5) * n / (n // step) - 0.5) / self._rig.eye_px
            for low, n in zip(self._corner, self._size, strict=True)
        )
        u, v = np.meshgrid(u.astype(np.float32), v.astype(np.float32))
        return Skin(u, v, self._portrait.shape)

    def _in_picture(self, places: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((places - self._corner.astype(places.dtype)) * (OVERSAMPLING * self._rig.eye_px))

    def _develop(self, picture: NDArray[Any], pose: Float64Array, light_angle: float) -> Float32Array:
        """The portrait at this rig's scale, focus and lighting."""
        rig = self._rig
        width, height = (int(OVERSAMPLING * side) for side in self._size)
        scaled = warp_crop(picture, view(pose, tuple(self._corner), OVERSAMPLING * rig.eye_px), (width, height))
        rows, columns = np.indices(scaled.shape) / (OVERSAMPLING * rig.eye_px)
        slope = (columns - columns.mean()) * np.cos(light_angle) + 0.6 * (rows - rows.mean()) * np.sin(light_angle)
        lit = 128 * (cv2.GaussianBlur(scaled, (0, 0), OVERSAMPLING * rig.blur_px) / 128) ** rig.contrast
        return np.asarray(np.minimum(lit * rig.exposure * np.exp(rig.side_light * slope), 255), np.float32)

    def _motion_modes(self) -> Float32Array:
        """(10, grid x 3): how the head's six motions and the camera's four move each point, and how they shade it."""
        rng = self._rng
        u = self._skin.u
        v = self._skin.v - MIDDLE_V
        shape = self._portrait.shape
        coarse = interpolate_scattered(u[1::3, 1::3], self._skin.v[1::3, 1::3], shape[:, :2], shape[:, 2], 0.12)
        # The mesh's depth is a guess, so the head that is drawn must differ from it as a real one would.
        bulge = rng.normal(0, 0.22) * np.minimum(u * u, 2) + rng.normal(0, 0.15) * np.minimum(v * v, 3)
        depth = cv2.resize(coarse, u.shape[::-1], interpolation=cv2.INTER_CUBIC) * rng.uniform(0.4, 1.3) + bulge
        lever = rng.uniform(0.3, 1.6) - depth
        lens = rng.uniform(0, 0.15)
        down, across = np.gradient(depth, float(v[1, 0] - v[0, 0]))
        relief = rng.normal(0, 0.3)  # a slope that turns towards the lamp brightens
        on_head = np.clip(2.5 * (1.45 - (u / 1.4) ** 2 - (v / 1.9) ** 2), 0, 1)
        nil = np.zeros_like(u)
        one = np.ones_like(u)
        head = [
            (one, nil, nil), (nil, one, nil), (1.2 - v, u, nil), (u, v, nil),
            (lever - lens * u * u, -lens * u * v, relief * np.tanh(across)),
            (-lens * u * v, lever - lens * v * v, relief * np.tanh(down)),
        ]  # fmt: skip
        camera = [(one, nil, nil), (nil, one, nil), (-v, u, nil), (v, nil, nil)]
        modes = [np.dstack(mode) * on_head[..., None] for mode in head] + [np.dstack(mode) for mode in camera]
        return np.array(modes, np.float32).reshape(len(modes), -1)

    def covered(self) -> Float64Array:
        """(frames, regions): the share of each region that hair or a hand hides."""
        ring = np.array([(0, 0), *((0.6 * np.cos(a), 0.6 * np.sin(a)) for a in np.arange(8) * np.pi / 4)])
        probes = np.array([centre(self._portrait.shape, r)[:2] + ring * (r.half_width, r.half_height) for r in REGIONS])
        hidden = np.zeros((len(self.times), probes.size // 2))
        for prop in (prop for prop in self._props if prop.hides):
            places = (probes.reshape(-1, 2) - prop.path[:, None] - self._corner) * self._rig.eye_px
            hidden = np.maximum(hidden, _remap(prop.opacity, places.astype(np.float32), cv2.BORDER_CONSTANT))
        return np.asarray(hidden.reshape(len(self.times), len(REGIONS), -1).mean(-1))

    def frames(self) -> Iterator[NDArray[np.uint8]]:
        return self._rig.record(self._rng, self._render(), self.times)

    def _render(self) -> Iterator[Float32Array]:
        first = self._rest[0, 0]
        spacing = self._rest[1, 1] - self._rest[0, 0]
        to_grid = np.column_stack([np.eye(2, 3), -first]) / spacing[:, None]
        to_picture = np.column_stack([np.eye(2, 3), -self._corner]) * OVERSAMPLING * self._rig.eye_px
        rest = np.dstack([self._rest, np.ones_like(self._skin.u)])
        mouth = _Mouth(self._skin, self._level, self._teeth)
        drawn = (0.0, 0.0, 0.0)
        motions = np.hstack([self._head, self._shake]).astype(np.float32)
        for index, motion in enumerate(motions):
            state = (float(self._acting.closure[index]), float(self._gaze[index, 0]), float(self._gaze[index, 1]))
            if state != drawn:
                for eye in self._eyes:
                    eye.draw(self._picture, state[0], self._gaze[index])
            drawn = state
            on_head = rest - (motion @ self._modes).reshape(rest.shape)  # u, v and shade
            on_grid = cv2.transform(on_head, to_grid)
            field = self._acting.field(index)
            source = on_head
            opening = None
            if field is not None:
                source = on_head - _remap(field, on_grid)
                opening = mouth.opening(field)
            frame = self._look(self._picture, source, to_picture)
            if opening is not None:
                inside, shade = (cv2.resize(_remap(layer, on_grid), self._size) for layer in opening)
                frame += (shade - frame) * inside
            if share := float(self._acting.smile[index]):
                frame += share * (
                    self._look(self._smiling, source + _remap(self._smile_field, on_grid), to_picture) - frame
                )
            if self._props:
                places = cv2.resize(cv2.transform(on_head, to_picture / OVERSAMPLING), self._size)
                for prop in self._props:
                    slid = cv2.subtract(places, np.append(prop.path[index] * self._rig.eye_px, (0, 0)))
                    frame += (_remap(prop.shade, slid) - frame) * _remap(prop.opacity, slid, cv2.BORDER_CONSTANT)
            yield frame

    def _look(self, picture: Float32Array, source: Float32Array, to_picture: Float64Array) -> Float32Array:
        places = cv2.resize(cv2.transform(source, to_picture), self._size)
        return np.asarray(_remap(picture, places) * cv2.resize(cv2.extractChannel(source, 2), self._size), np.float32)


class _Mouth:
    """The dark gap, and the teeth, between lips that have moved apart."""

    def __init__(self, skin: Skin, level: float, teeth: float) -> None:
        self._below = skin.below_lips()
        self._between = np.clip(-skin.beside_lips() / 0.12, 0, 1)
        self._rows = [np.abs(self._below - side * 0.04).argmin(0) for side in (-1, 1)]
        self._step = float(skin.v[1, 0] - skin.v[0, 0])
        self._shade = level * (0.15 + teeth * np.clip((0.06 - self._below) / 0.03, 0, 1) * self._between**2)

    def opening(self, field: Float32Array) -> tuple[Float32Array, Float32Array] | None:
        """How much of each point is inside the mouth, and its shade."""
        upper, lower = (field[rows, np.arange(len(rows)), 1] for rows in self._rows)
        gap = (lower - upper - 0.012) * self._between[0]
        if gap.max() <= 0:
            return None
        depth = self._below - upper
        inside = np.clip(np.minimum(np.minimum(depth, gap - depth) + self._step / 2, gap) / self._step, 0, 1)
        return inside, self._shade

"""Renders a video of one portrait performing one script, under the conditions of one rig.

Rendering is a backward warp. For each pixel of a frame, it undoes the motion of the camera and the head, then the
displacement of the skin, and samples the texture there. The texture is the portrait, rescaled and relit. Motion is
computed on a coarse grid over the frame, in the face's (u, v) axes, and is interpolated to the pixels.
"""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import LEFT, RIGHT, interpolate_scattered
from fleeting.analysis.face.landmarks import warp_crop
from fleeting.analysis.face.masks import ellipse_centre
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.simulation.animation import animate, gaze_path, head_path, smooth_noise
from fleeting.analysis.simulation.eyes import Eye
from fleeting.analysis.simulation.muscles import Skin
from fleeting.analysis.simulation.occluders import Occluder, draw_glasses, draw_hair, draw_hand
from fleeting.analysis.simulation.portrait import FLOW_CORNER, FLOW_EYE_PX, Portrait, grid_to_image
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement
from fleeting.arrays import Float32Array, Float64Array

# In eye distances:
DEFAULT_FRAME_SIZE = (2.7, 3.4)  # the width and the height that hold a moving head
FRAME_CENTRE_V = 0.55
GRID_SPACING = 1 / 40

# The texture has this many pixels per pixel of the frame. With only one, interpolation would blur some frames more
# than others.
OVERSAMPLING = 1.5
SHAKE_WEIGHTS = (1, 1, 0.15, 0.03)  # of the camera's shift right, shift down, roll and shear


class Scene:
    """A simulated video. It draws its random motion when it is created, and renders frames on demand.

    `times_s` holds each frame's time in seconds. `script` holds the movements as they are performed, which is the
    ground truth: an amplitude may differ from the one that was asked for.
    """

    def __init__(self, rng: Generator, portrait: Portrait, script: list[Movement], rig: Rig, seconds: float) -> None:
        self._rng = rng
        self._rig = rig
        self._portrait = portrait
        self.times_s = np.arange(round(seconds * rig.fps)) / rig.fps

        self._size = _frame_size(rig)
        centred_corner = np.array([0, FRAME_CENTRE_V]) - np.array(self._size) / 2 / rig.eye_px
        self._corner = centred_corner + rng.uniform(-0.06, 0.06, 2)  # u and v at the frame's top left
        self._skin = self._make_grid(max(1, round(GRID_SPACING * rig.eye_px)))
        self._grid_uv = np.dstack([self._skin.u, self._skin.v])

        light_angle = rng.uniform(0, 2 * np.pi)
        self._texture = self._make_texture(portrait.image, portrait.pose, light_angle)
        self._smile_field = None
        if portrait.smile:
            self._smile_field = self._resample_smile_flow(portrait.smile.flow)
            self._smile_texture = self._make_texture(portrait.smile.image, portrait.smile.pose, light_angle)

        self._gaze = gaze_path(rng, self.times_s, rig.gaze)
        self._head_path = head_path(rng, self.times_s, rig.restless, script)
        self._animation = animate(
            rng, script, self._skin, self.times_s, gaze=self._gaze, real_smile=self._smile_field, fidget=rig.fidget
        )
        self.script = self._animation.script
        self._camera_path = self._draw_camera_shake()
        self._motion_basis = self._draw_motion_basis()

        texture_eye_px = OVERSAMPLING * rig.eye_px
        landmarks = (portrait.shape[:, :2] - self._corner) * texture_eye_px
        fold = rng.uniform(0.03, 0.09)
        self._eyes = [Eye(self._texture, landmarks, side, eye_px=texture_eye_px, fold=fold) for side in (RIGHT, LEFT)]
        skin_level = float(np.median(_sample(self._texture, landmarks[None].astype(np.float32))))
        self._mouth = _Mouth(self._skin, skin_level, teeth_brightness=rng.uniform(0.2, 1.2))
        self._occluders = self._draw_occluders(skin_level)

    def frames(self) -> Iterator[NDArray[np.uint8]]:
        """Yield the video's 8-bit frames, as the rig's camera records them."""
        return self._rig.record(self._rng, self._render(), self.times_s)

    def covered(self) -> Float64Array:
        """Return the (frames, regions) fraction of each region that hair or a hand hides."""
        # Each region is probed at its centre, and at eight points on a ring around that.
        ring = [(0.6 * np.cos(angle), 0.6 * np.sin(angle)) for angle in np.arange(8) * np.pi / 4]
        offsets = np.array([(0, 0), *ring])
        shape = self._portrait.shape
        probes = np.concatenate(
            [
                ellipse_centre(shape, region)[:2] + offsets * (region.half_width, region.half_height)
                for region in REGIONS
            ]
        )
        hidden = np.zeros((len(self.times_s), len(probes)))
        for occluder in self._occluders:
            if occluder.hides_skin:
                positions = (probes - occluder.path[:, None] - self._corner) * self._rig.eye_px
                opacity = _sample(occluder.opacity, positions.astype(np.float32), cv2.BORDER_CONSTANT)
                hidden = np.maximum(hidden, opacity)
        return np.asarray(hidden.reshape(len(self.times_s), len(REGIONS), -1).mean(-1))

    def _make_grid(self, step: int) -> Skin:
        """Return points about `step` pixels apart, placed so that `cv2.resize` stretches them exactly over a frame."""
        axes = []
        for start, pixels in zip(self._corner, self._size, strict=True):
            count = pixels // step
            positions_px = (np.arange(count) + 0.5) * pixels / count - 0.5
            axes.append((start + positions_px / self._rig.eye_px).astype(np.float32))
        u, v = np.meshgrid(*axes)
        return Skin(u, v, self._portrait.shape)

    def _make_texture(self, photograph: NDArray[Any], pose: Float64Array, light_angle: float) -> Float32Array:
        """Return a photograph at this rig's scale, focus and lighting."""
        rig = self._rig
        eye_px = OVERSAMPLING * rig.eye_px
        size = int(OVERSAMPLING * self._size[0]), int(OVERSAMPLING * self._size[1])
        scaled = warp_crop(photograph, grid_to_image(pose, tuple(self._corner), eye_px), size)
        blurred = cv2.GaussianBlur(scaled, (0, 0), OVERSAMPLING * rig.blur_px)
        contrasted = 128 * (blurred / 128) ** rig.contrast
        v, u = np.indices(scaled.shape) / eye_px
        towards_light = (u - u.mean()) * np.cos(light_angle) + 0.6 * (v - v.mean()) * np.sin(light_angle)
        lit = contrasted * rig.exposure * np.exp(rig.side_light * towards_light)
        return np.asarray(np.minimum(lit, 255), np.float32)

    def _resample_smile_flow(self, flow: Float32Array) -> Float32Array:
        """Turn a photographed smile's flow into a skin field on this scene's grid, with no furrows."""
        positions = ((self._grid_uv - FLOW_CORNER) * FLOW_EYE_PX).astype(np.float32)
        displacement = _sample(flow, positions, cv2.BORDER_CONSTANT)
        return np.dstack([displacement, np.zeros_like(self._skin.u)])

    def _draw_camera_shake(self) -> Float64Array:
        """Draw the camera's (frames, 4) motions, in the order of `SHAKE_WEIGHTS`."""
        sway = smooth_noise(self._rng, self.times_s, period_s=2, count=4)
        tremor = smooth_noise(self._rng, self.times_s, period_s=0.25, count=4)
        return np.asarray(self._rig.shake * (sway + 0.15 * tremor) * SHAKE_WEIGHTS)

    def _draw_depth(self) -> Float32Array:
        """Draw the head's depth at each grid point.

        The mesh's depth is only a guess, so the head that is rendered must differ from it, as a real head would.
        """
        rng = self._rng
        skin = self._skin
        u = skin.u
        v = skin.v - FRAME_CENTRE_V
        coarse = interpolate_scattered(
            skin.u[1::3, 1::3], skin.v[1::3, 1::3], skin.shape[:, :2], skin.shape[:, 2], softness=0.12
        )
        mesh_depth = cv2.resize(coarse, u.shape[::-1], interpolation=cv2.INTER_CUBIC)
        bulge = rng.normal(0, 0.22) * np.minimum(u * u, 2) + rng.normal(0, 0.15) * np.minimum(v * v, 3)
        return np.asarray(mesh_depth * rng.uniform(0.4, 1.3) + bulge)

    def _draw_motion_basis(self) -> Float32Array:
        """Draw how a unit of each of the head's six motions and the camera's four moves and shades each grid point.

        The result is (10, grid points x 3), where the three are the shift in u, the shift in v, and the darkening.
        """
        rng = self._rng
        u = self._skin.u
        v = self._skin.v - FRAME_CENTRE_V
        depth = self._draw_depth()
        lever = rng.uniform(0.3, 1.6) - depth  # each point's distance in front of the axis that the head turns about
        perspective = rng.uniform(0, 0.15)
        slope_v, slope_u = np.gradient(depth, float(v[1, 0] - v[0, 0]))
        shading = rng.normal(0, 0.3)  # a slope that turns towards the lamp brightens
        zero = np.zeros_like(u)
        one = np.ones_like(u)
        head_motions = [
            (one, zero, zero),  # shift right
            (zero, one, zero),  # shift down
            (1.2 - v, u, zero),  # roll, about the neck
            (u, v, zero),  # scale
            (lever - perspective * u * u, -perspective * u * v, shading * np.tanh(slope_u)),  # yaw
            (-perspective * u * v, lever - perspective * v * v, shading * np.tanh(slope_v)),  # pitch
        ]
        camera_motions = [
            (one, zero, zero),  # shift right
            (zero, one, zero),  # shift down
            (-v, u, zero),  # roll
            (v, zero, zero),  # shear
        ]
        on_head = np.clip(2.5 * (1.45 - (u / 1.4) ** 2 - (v / 1.9) ** 2), 0, 1)  # the background stays still
        basis = [np.dstack(motion) * on_head[..., None] for motion in head_motions]
        basis += [np.dstack(motion) for motion in camera_motions]
        return np.array(basis, np.float32).reshape(len(basis), -1)

    def _draw_occluders(self, skin_level: float) -> list[Occluder]:
        """Draw the rig's occluders, from the nearest to the face to the furthest."""
        pixels = self._make_grid(1)
        occluders = []
        if self._rig.glasses:
            occluders += draw_glasses(self._rng, pixels, self._head_path, skin_level)
        if self._rig.hair:
            occluders.append(draw_hair(self._rng, pixels, self.times_s, skin_level))
        if self._rig.hand:
            occluders.append(draw_hand(self._rng, pixels, self.times_s, skin_level))
        return occluders

    def _render(self) -> Iterator[Float32Array]:
        """Yield the ideal frames, before the camera's noise."""
        # Both maps take (u, v, brightness), and ignore the brightness.
        origin = self._grid_uv[0, 0]
        spacing = self._grid_uv[1, 1] - origin
        to_grid = np.column_stack([np.eye(2, 3), -origin]) / spacing[:, None]
        to_texture = np.column_stack([np.eye(2, 3), -self._corner]) * OVERSAMPLING * self._rig.eye_px

        at_rest = np.dstack([self._grid_uv, np.ones_like(self._skin.u)])
        motions = np.hstack([self._head_path, self._camera_path]).astype(np.float32)
        drawn_eyes: tuple[float, ...] = (0.0, 0.0, 0.0)  # the closure and the gaze that the texture shows
        for index, motion in enumerate(motions):
            closure = float(self._animation.closure[index])
            gaze = self._gaze[index]
            if (closure, *gaze) != drawn_eyes:
                for eye in self._eyes:
                    eye.draw(self._texture, closure, gaze)
                drawn_eyes = (closure, *gaze)

            # For each grid point, the (u, v) on the head that it shows, and a gain on its brightness.
            on_head = at_rest - (motion @ self._motion_basis).reshape(at_rest.shape)
            frame = self._render_face(index, on_head, to_grid, to_texture)
            if self._occluders:
                self._add_occluders(frame, index, cv2.transform(on_head, to_texture / OVERSAMPLING))
            yield frame

    def _render_face(
        self, index: int, on_head: Float32Array, to_grid: Float64Array, to_texture: Float64Array
    ) -> Float32Array:
        """Render one frame's skin, open mouth and photographed smile."""
        field = self._animation.field(index)
        if field is None:
            return self._sample_texture(self._texture, on_head, to_texture)

        on_grid = cv2.transform(on_head, to_grid)
        on_neutral = on_head - _sample(field, on_grid)
        frame = self._sample_texture(self._texture, on_neutral, to_texture)

        mouth_opacity = self._mouth.opacity(field)
        if mouth_opacity is not None:
            opacity = cv2.resize(_sample(mouth_opacity, on_grid), self._size)
            mouth = cv2.resize(_sample(self._mouth.image, on_grid), self._size)
            frame += (mouth - frame) * opacity

        smile_fraction = float(self._animation.smile[index])
        if smile_fraction and self._smile_field is not None:
            on_smiling = on_neutral + _sample(self._smile_field, on_grid)
            frame += smile_fraction * (self._sample_texture(self._smile_texture, on_smiling, to_texture) - frame)
        return frame

    def _sample_texture(self, texture: Float32Array, sources: Float32Array, to_texture: Float64Array) -> Float32Array:
        """Make a frame from a texture, given the (u, v, brightness) that each grid point shows."""
        positions = cv2.resize(cv2.transform(sources, to_texture), self._size)
        brightness = cv2.resize(cv2.extractChannel(sources, 2), self._size)
        return np.asarray(_sample(texture, positions) * brightness, np.float32)

    def _add_occluders(self, frame: Float32Array, index: int, grid_positions: NDArray[Any]) -> None:
        """Blend the occluders into a frame. `grid_positions` is each grid point's pixel, for a still head."""
        positions = cv2.resize(grid_positions, self._size)
        for occluder in self._occluders:
            shift_px = occluder.path[index] * self._rig.eye_px
            on_occluder = cv2.subtract(positions, np.append(shift_px, (0, 0)))  # an OpenCV scalar has four numbers
            opacity = _sample(occluder.opacity, on_occluder, cv2.BORDER_CONSTANT)
            frame += (_sample(occluder.image, on_occluder) - frame) * opacity


class _Mouth:
    """The dark gap and the teeth that show between parted lips. `image` holds their grey levels, on the grid."""

    def __init__(self, skin: Skin, skin_level: float, teeth_brightness: float) -> None:
        self._below_lips = skin.below_lips()
        self._between_corners = np.clip(-skin.beside_lips() / 0.12, 0, 1)
        self._row_spacing = float(skin.v[1, 0] - skin.v[0, 0])
        # In each column, the rows at which the two lips' displacement is read.
        self._upper_lip_rows = np.abs(self._below_lips + 0.04).argmin(0)
        self._lower_lip_rows = np.abs(self._below_lips - 0.04).argmin(0)
        upper_teeth = np.clip((0.06 - self._below_lips) / 0.03, 0, 1)
        self.image = skin_level * (0.15 + teeth_brightness * upper_teeth * self._between_corners**2)

    def opacity(self, field: Float32Array) -> Float32Array | None:
        """Return how much of each grid point a skin field puts inside the mouth, or None if the lips stay closed."""
        columns = np.arange(field.shape[1])
        upper_lip_shift = field[self._upper_lip_rows, columns, 1]
        lower_lip_shift = field[self._lower_lip_rows, columns, 1]
        gap = (lower_lip_shift - upper_lip_shift - 0.012) * self._between_corners[0]
        if gap.max() <= 0:
            return None
        below_upper_lip = self._below_lips - upper_lip_shift
        from_nearer_lip = np.minimum(below_upper_lip, gap - below_upper_lip)
        return np.asarray(np.clip(np.minimum(from_nearer_lip + self._row_spacing / 2, gap) / self._row_spacing, 0, 1))


def _frame_size(rig: Rig) -> tuple[int, int]:
    """Return the frame's width and height. By default they are multiples of 16, which suits every codec."""
    if rig.size:
        return rig.size
    width, height = DEFAULT_FRAME_SIZE
    return 16 * round(width * rig.eye_px / 16), 16 * round(height * rig.eye_px / 16)


def _sample(image: NDArray[Any], positions: NDArray[Any], border: int = cv2.BORDER_REPLICATE) -> Float32Array:
    """Sample an image bilinearly at (rows, columns, 2) positions, each an (x, y) in its pixels."""
    return np.asarray(cv2.remap(image, positions, None, cv2.INTER_LINEAR, borderMode=border), np.float32)

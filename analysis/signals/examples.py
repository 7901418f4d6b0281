"""Example fields on the standard face, from which the signal model is fitted.

They come from three sources, so that the model is tied to none: ICT-FaceKit's scanned shapes, each bent and turned at
random; the simulator's muscles; and real smiles. Other examples show what is not an action unit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from scipy.interpolate import LinearNDInterpolator

from fleeting.analysis.action_units import BLINK, BOTH_SIDES
from fleeting.analysis.face.masks import PATCH_EYE_PX
from fleeting.analysis.signals.columns import SIDED_UNITS
from fleeting.analysis.signals.model import (
    ANCHORS,
    CELL_CENTRES,
    GRID,
    PIXELS,
    cells_on_face,
    from_patch,
    thin_plate_spline,
    to_patch,
)
from fleeting.analysis.simulation.muscles import MUSCLES, Skin, skin_field
from fleeting.analysis.simulation.portrait import FLOW_CORNER, FLOW_EYE_PX, Portrait
from fleeting.arrays import Float32Array, Float64Array

# The kit's shapes for each unit. Most have a half for each side.
KIT_UNITS = {
    1: ["browInnerUp"],
    2: ["browOuterUp"],
    4: ["browDown"],
    5: ["eyeWide"],
    6: ["cheekSquint", "cheekRaiser"],
    7: ["eyeSquint"],
    9: ["noseSneer"],
    10: ["mouthUpperUp"],
    12: ["mouthSmile"],
    14: ["mouthDimple"],
    15: ["mouthFrown"],
    17: ["mouthShrugLower"],
    18: ["mouthPucker"],
    20: ["mouthStretch"],
    24: ["mouthPress"],
    25: ["mouthLowerDown"],
    26: ["jawOpen"],
}
KIT_LIP_ROLLS = ["mouthRollLower", "mouthRollUpper"]  # they thin the lips, as a real AU 24 does
KIT_LIDS = ["eyeBlink", "eyeLookDown", "eyeLookUp", "eyeLookIn", "eyeLookOut"]
KIT_LIPS = ["mouthFunnel", "mouthShrugUpper", "mouthClose"]
KIT_OTHERS = ["cheekPuff", "jawLeft", "jawRight", "mouthLeft", "mouthRight"]
KIT_SKIN_VERTICES = 9409
KIT_FRONT_CM = 5  # vertices in front of this are seen from the front
# How far the kit may miss each of ANCHORS. Its jaw and brow points do not mean quite what Face Mesh's do.
KIT_SMOOTHING = np.repeat([3, 0.1, 3, 0.6, 0.3, 0.15, 0.1], [8, 1, 8, 10, 9, 12, 20])

EXAMPLES_PER_UNIT = 100
# How a kit's shape is varied: the standard deviations of smooth random fields.
JITTER_PX = 2.5
TURN_RADIANS = 0.2
LOG_STRENGTH = 0.3
LOG_ASPECT = 0.15
ASYMMETRY = 0.35
NO_UNIT = 0

_U, _V = from_patch(CELL_CENTRES).astype(np.float32).transpose(2, 0, 1)


class Source(StrEnum):
    """Where an example comes from."""

    KIT = "kit"  # varied
    EXACT = "exact"  # the kit's shape as it is
    MUSCLES = "muscles"
    SMILE = "smile"
    LIP_ROLL = "lip roll"
    LIDS = "lids"
    BLINK = "blink"  # the skin that a blink drags
    LIPS = "lips"  # movements that are part of several units
    OTHER = "other"
    SMOOTH = "smooth"  # random
    PARALLAX = "parallax"  # a head turn, with an error in the depth map


@dataclass(frozen=True)
class Example:
    """A field that peaks at about 1 px, and how much of its unit it holds on the right and on the left."""

    field: Float32Array
    source: Source
    unit: int = NO_UNIT
    sides: tuple[float, float] = (1.0, 1.0)

    def mirrored(self) -> "Example":
        return Example(self.field[:, ::-1] * np.array([-1, 1], np.float32), self.source, self.unit, self.sides[::-1])


def read_kit(path: Path, standard: Float64Array) -> dict[str, Float32Array]:
    """Return each of the kit's shapes as a (*PATCH_SHAPE, 2) displacement over the standard face, at any scale."""
    with np.load(path, allow_pickle=False) as kit:
        neutral_cm = kit["neutral_cm"]
        anchors = neutral_cm[kit["landmarks68"], :2] * (1, -1)
        names = kit["names"].tolist()
        front = np.flatnonzero(neutral_cm[:KIT_SKIN_VERTICES, 2] > KIT_FRONT_CM)
        shifts = kit["expressions_10um"][:, front, :2] * (1.0, -1.0)
    eye_distance_cm = np.linalg.norm(anchors[[42, 45]].mean(0) - anchors[[36, 39]].mean(0))
    vertices = thin_plate_spline(
        anchors / eye_distance_cm,
        to_patch(standard[ANCHORS]),
        neutral_cm[front, :2] * (1, -1) / eye_distance_cm,
        KIT_SMOOTHING,
    )
    interpolate = LinearNDInterpolator(vertices, shifts.transpose(1, 0, 2), fill_value=0)
    shapes = interpolate(PIXELS).astype(np.float32).transpose(2, 0, 1, 3)
    return {name: np.asarray(cv2.GaussianBlur(shape, (0, 0), 0.8)) for name, shape in zip(names, shapes, strict=True)}


def smile_field(portrait: Portrait, standard: Float64Array) -> Float32Array:
    """Return the field of a portrait's real smile, in patch pixels."""
    assert portrait.smile
    at = np.asarray((cells_on_face(standard, portrait.shape) - FLOW_CORNER) * FLOW_EYE_PX, np.float32)
    field: Float32Array = np.zeros_like(at)
    for _ in range(12):  # the flow is known where the skin arrives, so seek that point
        field = (field + _sample(portrait.smile.flow * FLOW_EYE_PX, at + field)) / 2
    return field * (PATCH_EYE_PX / FLOW_EYE_PX)


class ExampleMaker:
    """Draws examples on the `standard` face. `on_face` says which cells a field's peak is sought in."""

    def __init__(
        self, rng: Generator, kit: dict[str, Float32Array], standard: Float64Array, on_face: Float32Array
    ) -> None:
        self._rng = rng
        self._kit = kit
        self._on_face = on_face > 0
        self._standard = standard
        self._skin = Skin(_U, _V, standard)

    def examples(self, portraits: list[Portrait]) -> list[Example]:
        """Return examples of every kind, each with its mirror image."""
        smiles = [smile_field(portrait, self._standard) for portrait in portraits if portrait.smile]
        drawn = [example for unit in KIT_UNITS for example in self._of_unit(unit)]
        drawn += [self._lopsided(field / self._peak(field), Source.SMILE, 12) for field in smiles]
        drawn += self._of_no_unit()
        return drawn + [example.mirrored() for example in drawn]

    def _of_unit(self, unit: int) -> Iterator[Example]:
        for _ in range(EXAMPLES_PER_UNIT):
            sides = self._draw_sides(unit)
            shape = self._kit_shape(self._rng.choice(KIT_UNITS[unit]), sides)
            yield Example(self._varied(shape), Source.KIT, unit, sides)
        if unit in MUSCLES:
            for _ in range(EXAMPLES_PER_UNIT // 2):
                field = skin_field(self._rng, self._skin, ((unit, BOTH_SIDES),), lips_part=True)
                yield self._lopsided(field[..., :2], Source.MUSCLES, unit)
        yield Example(_sample(self._kit_shape(KIT_UNITS[unit][0]), CELL_CENTRES), Source.EXACT, unit)

    def _of_no_unit(self) -> Iterator[Example]:
        groups = {
            Source.LIP_ROLL: KIT_LIP_ROLLS,
            Source.LIDS: KIT_LIDS,
            Source.LIPS: KIT_LIPS,
            Source.OTHER: KIT_OTHERS,
        }
        for source, names in groups.items():
            for name in names * (EXAMPLES_PER_UNIT // 5):
                yield Example(self._varied(self._kit_shape(name)), source, 24 if source is Source.LIP_ROLL else NO_UNIT)
        for _ in range(EXAMPLES_PER_UNIT):
            field = skin_field(self._rng, self._skin, ((BLINK, BOTH_SIDES),), lips_part=False)
            yield Example(field[..., :2], Source.BLINK)
        for _ in range(4 * EXAMPLES_PER_UNIT):
            yield Example(self._waves(self._rng.uniform(2, 6)), Source.SMOOTH)
        nose = np.exp(-((_U / 0.2) ** 2) - ((_V - 0.55) / 0.3) ** 2)
        rim = np.clip(_U**2 + ((_V - 0.55) / 1.45) ** 2, 0, 1) ** 3
        depth_errors = np.array([_U**2, _U * _V / 2, _V**2 / 3, nose / 2, rim])
        for _ in range(2 * EXAMPLES_PER_UNIT):
            depth_error = np.tensordot(self._rng.normal(size=5), depth_errors, 1) + 0.15 * self._waves(3)[..., 0]
            yield Example(depth_error[..., None] * self._rng.normal(size=2), Source.PARALLAX)

    def _kit_shape(self, name: str, sides: tuple[float, float] = (1.0, 1.0)) -> Float32Array:
        """Return a shape that would peak at 1 if both `sides` were 1."""
        if name in self._kit:
            right: Float32Array = self._kit[name] / 2
            left = right
        else:
            right = self._kit[f"{name}_R"]
            left = self._kit[f"{name}_L"]
        return (sides[0] * right + sides[1] * left) / self._peak(_sample(right + left, CELL_CENTRES))

    def _varied(self, shape: Float32Array) -> Float32Array:
        """Return a shape as another person might make it: displaced, turned, and stronger in some places."""
        jitter = JITTER_PX * self._waves(5)
        jitter[..., 1] *= np.clip(4 * np.abs(self._skin.below_lips()), 0.3, 1)  # the lips part where they do
        field = _sample(shape, CELL_CENTRES + jitter)
        waves = self._waves(4)
        turned = field + TURN_RADIANS * waves[..., 1:] * field[..., ::-1] * (-1, 1)
        aspect = self._rng.normal(0, LOG_ASPECT) * np.array([1, -1])
        return np.asarray(turned * np.exp(LOG_STRENGTH * waves[..., :1] + aspect), np.float32)

    def _lopsided(self, field: Float32Array, source: Source, unit: int) -> Example:
        right, left = sides = self._draw_sides(unit)
        leftness = np.clip(0.5 + 4 * _U, 0, 1)[..., None]
        return Example(field * (right + (left - right) * leftness), source, unit, sides)

    def _draw_sides(self, unit: int) -> tuple[float, float]:
        difference = self._rng.normal(0, ASYMMETRY) if unit in SIDED_UNITS else 0.0
        return 1 - difference, 1 + difference

    def _waves(self, sigma_cells: float) -> Float32Array:
        """Return a smooth random field of unit variance."""
        noise = self._rng.standard_normal((*GRID, 2), np.float32)
        waves = cv2.GaussianBlur(noise, (0, 0), sigma_cells, borderType=cv2.BORDER_REFLECT)
        return np.asarray(waves / waves.std(), np.float32)

    def _peak(self, field: Float32Array) -> float:
        return float(np.linalg.norm(field[self._on_face], axis=-1).max())


def _sample(image: Float32Array, points: Float32Array) -> Float32Array:
    x, y = np.ascontiguousarray(points.transpose(2, 0, 1), np.float32)
    return np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), np.float32)

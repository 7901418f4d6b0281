"""The standard face on which signals are measured, and the linear model of how its skin moves.

Every face is warped onto one standard face, which has the pixels of the stabilized patch and is divided into square
cells. A *field* gives the skin's displacement at the centre of each cell, in patch pixels. The model writes a field as
a weighted sum of *modes*, and reads the action units from those weights, which are the *coefficients*.
"""

from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import numpy as np

from fleeting.analysis.face.masks import ORIGIN, PATCH_EYE_PX, PATCH_SHAPE
from fleeting.analysis.signals.columns import DEFAULT_EYE_DISTANCE_MM
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.params import CELL

MODEL_FILE = Path(__file__).with_name("signal_model.npz")
GRID = (PATCH_SHAPE[0] // CELL, PATCH_SHAPE[1] // CELL)  # rows and columns of cells
# The x and y of each pixel of the patch, and of the centre of each cell.
PIXELS = np.ascontiguousarray(np.indices(PATCH_SHAPE)[::-1].transpose(1, 2, 0), np.float32)
CELL_CENTRES = PIXELS[::CELL, ::CELL] + np.float32((CELL - 1) / 2)
MM_PER_PX = DEFAULT_EYE_DISTANCE_MM / PATCH_EYE_PX

# The first modes take up what the stabilizer left of the head's motion: x, then y, times 1, u, v and depth.
POSE_MODES = 8
YAW_MODE = 3
PITCH_MODE = 7

# The Face Mesh landmarks that are nearest to the 68 of the Multi-PIE scheme, in that scheme's order.
ANCHORS = np.array([
    127, 234, 93, 132, 58, 136, 150, 176, 152, 400, 379, 365, 288, 361, 323, 454, 356,  # jaw
    70, 63, 105, 66, 107, 336, 296, 334, 293, 300,  # brows
    168, 197, 5, 4, 98, 97, 2, 326, 327,  # nose
    33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380,  # eyes
    61, 39, 37, 0, 267, 269, 291, 321, 314, 17, 84, 91, 78, 82, 13, 312, 308, 317, 14, 87,  # lips
])  # fmt: skip
UPPER_LIP_EDGE = (81, 82, 13, 312, 311)
LOWER_LIP_EDGE = (178, 87, 14, 317, 402)
# The landmarks whose movement is used. Those on bare skin are left out, since Face Mesh only guesses them.
LANDMARKS = np.array([
    70, 63, 105, 66, 107, 46, 53, 52, 65, 55, 300, 293, 334, 296, 336, 276, 283, 282, 295, 285,  # brows
    33, 133, 362, 263, 159, 145, 386, 374, 160, 158, 153, 144, 385, 387, 373, 380,  # eyes
    168, 6, 197, 4, 2, 98, 327, 129, 358,  # nose
    61, 291, 40, 270, 39, 269, 37, 267, 0, 91, 321, 181, 405, 84, 314, 17, 78, 308, *UPPER_LIP_EDGE, *LOWER_LIP_EDGE,
    200, 199, 175, 208, 428,  # chin
    10, 151, 21, 251, 127, 356, 234, 454,  # outline
])  # fmt: skip


@dataclass(frozen=True)
class SignalModel:
    """The arrays that `fit` makes. Landmark vectors hold the x and y of each of LANDMARKS, in patch pixels."""

    shape: Float32Array  # (468, 3): the standard face, in eye distances
    cell_weights: Float32Array  # GRID: 1 on the skin, and 0 in the eyes' openings and off the face
    modes: Float32Array  # (modes, *GRID, 2)
    landmark_modes: Float32Array  # (modes, landmark vector): how each mode moves the landmarks, less any head motion
    readout: Float32Array  # (MOVEMENTS, modes): from coefficients to signals in millimetres
    flow_readout: Float32Array  # (MOVEMENTS, flow points x 2): the same, from optical flow in eye distances
    rest_readout: Float32Array  # (MOVEMENTS, landmark vector): the same, from how a face differs from the standard one
    rest_whitening: Float32Array  # (UNITS, UNITS): gives those readings unit variance over resting faces

    def save(self, path: Path) -> None:
        """Write the model. The modes are stored at half precision."""
        arrays = {field.name: getattr(self, field.name).astype(np.float32) for field in fields(self)}
        arrays["modes"] = self.modes.astype(np.float16)
        np.savez_compressed(path, allow_pickle=False, **arrays)


@cache
def load_signal_model() -> SignalModel:
    """Return the model that ships with fleeting."""
    with np.load(MODEL_FILE, allow_pickle=False) as arrays:
        return SignalModel(**{name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()})


def to_patch(shape: Float64Array) -> Float64Array:
    """Return the x and y in the patch of points whose u and v are in eye distances."""
    return np.asarray(shape[..., :2] * PATCH_EYE_PX + ORIGIN)


def from_patch(points: Float64Array) -> Float64Array:
    """Return the u and v in eye distances of points in the patch."""
    return np.asarray((points - ORIGIN) / PATCH_EYE_PX)


def thin_plate_spline(
    sources: Float64Array, targets: Float64Array, points: Float64Array, smoothing: float | Float64Array
) -> Float64Array:
    """Map (..., 2) `points` by the smooth warp that takes `sources` near to `targets` (Bookstein 1989).

    A larger `smoothing`, for all sources or for each, lets the warp miss its target by more.
    """

    def terms(at: Float64Array) -> Float64Array:
        squares = ((at[:, None] - sources) ** 2).sum(-1)
        return np.column_stack([0.5 * squares * np.log(squares + 1e-12), np.ones(len(at)), at])

    count = len(sources)
    system = np.zeros((count + 3, count + 3))
    system[:count] = terms(sources)
    system[count:, :count] = system[:count, count:].T
    system[np.arange(count), np.arange(count)] += smoothing
    weights = np.linalg.solve(system, np.vstack([targets, np.zeros((3, 2))]))
    mapped: Float64Array = np.einsum("pk,kd->pd", terms(points.reshape(-1, 2)), weights)
    return mapped.reshape(points.shape)


def cells_on_face(standard: Float64Array, shape: Float64Array) -> Float64Array:
    """Return the (*GRID, 2) u and v at which the cells of the `standard` face lie on a face of this `shape`."""
    return thin_plate_spline(standard[ANCHORS, :2], shape[ANCHORS, :2], from_patch(CELL_CENTRES), smoothing=0.007)

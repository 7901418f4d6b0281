"""Optical flow at each flow point of a stabilized face, with the remaining head motion removed.

The backend sums products of image gradients over a window around each flow point. This module solves Lucas-Kanade
from those sums. It runs on the host for every backend, because each frame builds on the one before.
"""

import math

import numpy as np

from fleeting.analysis.face.masks import PATCH_EYE_PX
from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS, region_of
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import Number, dot, eliminate, f32, weighted_dot
from fleeting.kernels.params import LEVEL, TT, XT, XX, XY, YT, YY, T, X, Y

# The channels of a flow point in one frame.
STEP_U = 0  # motion to the right since the previous frame, in eye distances
STEP_V = 1  # motion downwards
UNEXPLAINED = 2  # the mean squared change of brightness that the motion does not explain
CONTRAST = 3  # the mean squared spatial gradient
BRIGHTNESS = 4
FLOW_CHANNELS = 5

NEUTRAL_S = 10.0  # a region's displacement is high-pass filtered: a held expression decays with this time constant
RECENT_S = 0.3  # the time constant of a point's recent displacement, which tells whether it is at rest
MIN_TEXTURE = 1e-6  # added to the squared gradient, so a point with less texture than this reports little of its motion
ALONG_EDGE = 0.02  # the same for motion along a lone edge, as a fraction of the edge's contrast
HALF_WEIGHT_CONTRAST = 3e-5  # the contrast at which a point has half its weight in the fit of the head's motion
MOVED = 0.006  # the recent displacement, in eye distances, at which it has half its weight

FIRMNESS = np.array([point.head_weight for point in FLOW_POINTS])
# (regions, flow points): which points belong to each region, and the weights that average over them.
REGION_MEMBERS = np.array([[region_of(point) == index for point in FLOW_POINTS] for index in range(len(REGIONS))])
REGION_WEIGHTS = np.asarray(REGION_MEMBERS / REGION_MEMBERS.sum(1, keepdims=True), np.float32)

_POINT_COUNT = len(FLOW_POINTS)
_REGION_COUNT = len(REGIONS)
_FIRMNESS = FIRMNESS.astype(np.float32)
# The rows of the scratch array, which has a column for each flow point. _UU, _UV and _VV are the symmetric 2x2 matrix
# that takes a true step to the step that the point reports, and _U and _V are the reported step. From _WEIGHTED on
# come the same five rows, multiplied by the point's weight in the fit of the head's motion.
_UU, _UV, _VV, _U, _V, _WEIGHTED = range(6)
# The head's motion is a change of the 2x4 pose. Unknown 4 * axis + k multiplies a point's coordinate k (x, y, z, 1).
_UNKNOWNS = 8
_TRANSLATION_RIDGE = 1e-6
_LINEAR_RIDGE = 0.02


class OpticalFlow:
    """Follows the flow points of one segment from batch to batch."""

    def __init__(self, fps: float) -> None:
        self._recent_decay = np.float32(math.exp(-1 / (fps * RECENT_S)))
        self._neutral_decay = np.float32(math.exp(-1 / (fps * NEUTRAL_S)))
        self._recent = np.zeros((_POINT_COUNT, 2), np.float32)
        self._displacement = np.zeros((_REGION_COUNT, 2), np.float32)
        self._scratch = np.zeros((2 * _WEIGHTED, _POINT_COUNT), np.float32)
        self._system = np.zeros((_UNKNOWNS + 1, _UNKNOWNS + 1), np.float32)

    def push(self, sums: Float32Array, positions: Float64Array) -> tuple[Float32Array, Float32Array]:
        """Return the flow and the regions' displacements in the next frames.

        `sums` is (frames, flow points, TERMS), from the backend. `positions` is (flow points, 4): each point's x, y
        and z on the head in eye distances, and a 1. The flow is (frames, flow points, FLOW_CHANNELS). The
        displacements are (frames, regions, 2), in eye distances from the neutral face.
        """
        flow = np.empty((len(sums), _POINT_COUNT, FLOW_CHANNELS), np.float32)
        displacements = np.empty((len(sums), _REGION_COUNT, 2), np.float32)
        _follow_points(
            flow,
            displacements,
            sums,
            np.ascontiguousarray(positions.T, np.float32),
            _FIRMNESS,
            REGION_WEIGHTS,
            self._recent_decay,
            self._neutral_decay,
            self._recent,
            self._displacement,
            self._scratch,
            self._system,
        )
        return flow, displacements


def _lucas_kanade(channels: Float32Array, sums: Float32Array, scratch: Float32Array, point: int) -> None:
    """Solve one point's step, allowing for an offset in brightness, and write its appearance to `channels`."""
    x = sums[X]
    y = sums[Y]
    t = sums[T]
    # Taking out the means of the gradients is what allows for the offset.
    xx = max(sums[XX] - x * x, 0.0)
    xy = sums[XY] - x * y
    yy = max(sums[YY] - y * y, 0.0)
    xt = sums[XT] - x * t
    yt = sums[YT] - y * t
    tt = sums[TT] - t * t
    ridge = MIN_TEXTURE + ALONG_EDGE * (xx + yy)
    reciprocal = 1 / ((xx + ridge) * (yy + ridge) - xy * xy)
    inverse_xx = (yy + ridge) * reciprocal
    inverse_xy = -xy * reciprocal
    inverse_yy = (xx + ridge) * reciprocal
    u = -(inverse_xx * xt + inverse_xy * yt)
    v = -(inverse_xy * xt + inverse_yy * yt)
    scratch[_UU, point] = 1 - ridge * inverse_xx
    scratch[_UV, point] = -ridge * inverse_xy
    scratch[_VV, point] = 1 - ridge * inverse_yy
    scratch[_U, point] = u / PATCH_EYE_PX
    scratch[_V, point] = v / PATCH_EYE_PX
    channels[UNEXPLAINED] = max(tt + u * xt + v * yt, 0.0)
    channels[CONTRAST] = xx + yy
    channels[BRIGHTNESS] = sums[LEVEL]


def _weigh_point(scratch: Float32Array, point: int, contrast: Number, firmness: Number, recent: Float32Array) -> None:
    """Fill a point's weighted rows, so that the head is fitted to firm, textured points that are at rest."""
    u = recent[0] + scratch[_U, point]
    v = recent[1] + scratch[_V, point]
    weight = firmness * contrast / ((contrast + HALF_WEIGHT_CONTRAST) * (1 + (u * u + v * v) / (MOVED * MOVED)))
    for row in range(_WEIGHTED):
        scratch[_WEIGHTED + row, point] = weight * scratch[row, point]


def _fit_head_motion(system: Float32Array, scratch: Float32Array, positions: Float32Array) -> None:
    """Fit a change of pose to the points' steps by weighted least squares, and leave it in the last row of `system`."""
    for i in range(_UNKNOWNS):
        axis = i // 4
        coordinate = positions[i % 4]
        for j in range(_UNKNOWNS):
            # The two axes add up to the row _UU, _UV or _VV.
            system[i, j] = weighted_dot(scratch[_WEIGHTED + axis + j // 4], coordinate, positions[j % 4])
        system[i, _UNKNOWNS] = dot(scratch[_WEIGHTED + _U + axis], coordinate)
        system[i, i] += f32(_TRANSLATION_RIDGE) if i % 4 == 3 else f32(_LINEAR_RIDGE)
    eliminate(system, _UNKNOWNS)
    for i in range(_UNKNOWNS):
        system[_UNKNOWNS, i] = system[i, _UNKNOWNS] / system[i, i]


def _head_step(change: Float32Array, axis: int, positions: Float32Array, point: int) -> Number:
    """Return how far a change of pose moves a point along one axis of the image."""
    x = positions[0, point]
    y = positions[1, point]
    z = positions[2, point]
    first = 4 * axis
    return change[first] * x + change[first + 1] * y + change[first + 2] * z + change[first + 3]


@kernel
def _follow_points(
    flow: Float32Array,
    displacements: Float32Array,
    sums: Float32Array,
    positions: Float32Array,
    firmness: Float32Array,
    region_weights: Float32Array,
    recent_decay: Number,
    neutral_decay: Number,
    recent: Float32Array,
    displacement: Float32Array,
    scratch: Float32Array,
    system: Float32Array,
) -> None:
    """Fill `flow` and `displacements`. `recent` and `displacement` carry over between calls."""
    for t in range(len(flow)):
        for point in range(_POINT_COUNT):
            _lucas_kanade(flow[t, point], sums[t, point], scratch, point)
            _weigh_point(scratch, point, flow[t, point, CONTRAST], firmness[point], recent[point])

        _fit_head_motion(system, scratch, positions)
        for point in range(_POINT_COUNT):
            head_u = _head_step(system[_UNKNOWNS], 0, positions, point)
            head_v = _head_step(system[_UNKNOWNS], 1, positions, point)
            for axis in range(2):
                reported = scratch[_U + axis, point]
                step = reported - scratch[_UU + axis, point] * head_u - scratch[_UV + axis, point] * head_v
                flow[t, point, STEP_U + axis] = step
                scratch[_U + axis, point] = step
                recent[point, axis] = recent[point, axis] * recent_decay + step

        for region in range(_REGION_COUNT):
            for axis in range(2):
                mean_step = dot(region_weights[region], scratch[_U + axis])
                displacement[region, axis] = displacement[region, axis] * neutral_decay + mean_step
                displacements[t, region, axis] = displacement[region, axis]

"""Turns the kernels' sums into each site's displacement, with what is left of the head's own motion taken out.

The loops are for one team of threads (see `kernels.team`), since each frame builds on the one before.
"""

import math

import numpy as np

from fleeting.analysis.face.masks import PATCH_EYE_PX
from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS, region_of
from fleeting.arrays import DeviceArray, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.portable import (
    BLOCK_LANES,
    BLOCK_ROWS,
    Number,
    dot,
    eliminate,
    f32,
    i32,
    sync,
    thread_index,
    weighted_dot,
)
from fleeting.kernels.params import LEVEL, TT, XT, XX, XY, YT, YY, T, X, Y

# A site's row: its step since the last frame in eye distances, then how it looks.
STEP_U, STEP_V, UNEXPLAINED, CONTRAST, BRIGHTNESS = range(5)
FLOW_CHANNELS = 5

NEUTRAL_S = 10.0  # a displacement that is held fades into the neutral face with this time constant
RECENT_S = 0.3
FLAT = 1e-6  # added to the squared gradient: a site with less texture than this reports little of its motion
ALONG_EDGE = 0.02  # likewise for motion along a lone edge, as a share of the edge's contrast
WEAK = 3e-5  # the squared gradient at which a site has half its say about the head
MOVED = 0.006  # and the recent displacement, in eye distances

FIRMNESS = np.array([site.firmness for site in FLOW_POINTS])
REGION_MEMBERS = np.array([[region_of(site) == index for site in FLOW_POINTS] for index in range(len(REGIONS))])
REGION_WEIGHTS = np.asarray(REGION_MEMBERS / REGION_MEMBERS.sum(1, keepdims=True), np.float32)

_SITES = len(FLOW_POINTS)
_REGIONS = len(REGIONS)
# Rows of scratch, with a column for each site: the 2x2 share of a true step that it reports, and the step. The same
# five follow, times the site's say about the head.
_UU, _UV, _VV, _U, _V, _WEIGHTED = range(6)


def _flow(out: DeviceArray, sums: DeviceArray, scratch: DeviceArray, s: int) -> None:
    """Lucas-Kanade with a brightness offset."""
    x = sums[X]
    y = sums[Y]
    t = sums[T]
    xx = max(sums[XX] - x * x, 0.0)
    xy = sums[XY] - x * y
    yy = max(sums[YY] - y * y, 0.0)
    xt = sums[XT] - x * t
    yt = sums[YT] - y * t
    tt = sums[TT] - t * t
    ridge = FLAT + ALONG_EDGE * (xx + yy)
    inverse = 1 / ((xx + ridge) * (yy + ridge) - xy * xy)
    a = (yy + ridge) * inverse
    b = -xy * inverse
    c = (xx + ridge) * inverse
    u = -(a * xt + b * yt)
    v = -(b * xt + c * yt)
    scratch[_UU, s] = 1 - ridge * a
    scratch[_UV, s] = -ridge * b
    scratch[_VV, s] = 1 - ridge * c
    scratch[_U, s] = u / PATCH_EYE_PX
    scratch[_V, s] = v / PATCH_EYE_PX
    out[UNEXPLAINED], out[CONTRAST], out[BRIGHTNESS] = max(tt + u * xt + v * yt, 0.0), xx + yy, sums[LEVEL]


def _weigh(scratch: DeviceArray, s: int, contrast: Number, firmness: Number, recent: DeviceArray) -> None:
    """The head is fitted to the firm sites that are at rest."""
    u = recent[0] + scratch[_U, s]
    v = recent[1] + scratch[_V, s]
    say = firmness * contrast / ((contrast + WEAK) * (1 + (u * u + v * v) / (MOVED * MOVED)))
    for row in range(_WEIGHTED):
        scratch[_WEIGHTED + row, s] = say * scratch[row, s]


def _fit_head(system: DeviceArray, scratch: DeviceArray, places: DeviceArray) -> None:
    """The eight numbers of a change of pose: unknown 4a + p is how far axis a moves for a unit of place p."""
    for item in range(thread_index(), 8 * 9, BLOCK_ROWS * BLOCK_LANES):
        i = item // 9
        j = item % 9
        if j == 8:
            system[i, j] = dot(scratch[_WEIGHTED + _U + (i >> 2)], places[i & 3])
        else:
            system[i, j] = weighted_dot(scratch[_WEIGHTED + (i >> 2) + (j >> 2)], places[i & 3], places[j & 3])
        if i == j:
            system[i, j] += f32(1e-6) if (i & 3) == 3 else f32(0.02)
    sync()
    eliminate(system, 8)
    for i in range(thread_index(), 8, BLOCK_ROWS * BLOCK_LANES):
        system[8, i] = system[i, 8] / system[i, i]
    sync()


def _head_step(change: DeviceArray, at: int, places: DeviceArray, s: int) -> Number:
    return change[at] * places[0, s] + change[at + 1] * places[1, s] + change[at + 2] * places[2, s] + change[at + 3]


def follow(
    sites: DeviceArray,
    regions: DeviceArray,
    sums: DeviceArray,
    places: DeviceArray,
    firmness: DeviceArray,
    shares: DeviceArray,
    keep_recent: Number,
    keep_held: Number,
    state: DeviceArray,
    scratch: DeviceArray,
    system: DeviceArray,
) -> None:
    """`state` has each site's recent displacement, and then the one that each region holds."""
    for t in range(i32(sites.shape[0])):
        for s in range(thread_index(), _SITES, BLOCK_ROWS * BLOCK_LANES):
            _flow(sites[t, s], sums[t, s], scratch, s)
            _weigh(scratch, s, sites[t, s, CONTRAST], firmness[s], state[s])
        sync()
        _fit_head(system, scratch, places)
        for s in range(thread_index(), _SITES, BLOCK_ROWS * BLOCK_LANES):
            u = _head_step(system[8], 0, places, s)
            v = _head_step(system[8], 4, places, s)
            for axis in range(2):
                step = scratch[_U + axis, s] - scratch[_UU + axis, s] * u - scratch[_UV + axis, s] * v
                sites[t, s, axis] = step
                scratch[_U + axis, s] = step
                state[s, axis] = state[s, axis] * keep_recent + step
        sync()
        for item in range(thread_index(), 2 * _REGIONS, BLOCK_ROWS * BLOCK_LANES):
            held = state[_SITES + (item >> 1)]
            axis = item & 1
            held[axis] = held[axis] * keep_held + dot(shares[item >> 1], scratch[_U + axis])
            regions[t, item >> 1, axis] = held[axis]
        sync()


class OpticalFlow:
    def __init__(self, backend: Backend, fps: float) -> None:
        xp = backend.xp
        self._backend = backend
        self.state = xp.zeros((_SITES + _REGIONS, 2), np.float32)
        self._arguments = (
            xp.asarray(FIRMNESS.astype(np.float32)),
            xp.asarray(REGION_WEIGHTS),
            *(np.float32(math.exp(-1 / (fps * seconds))) for seconds in (RECENT_S, NEUTRAL_S)),
            self.state,
            xp.zeros((2 * _WEIGHTED, _SITES), np.float32),
            xp.zeros((9, 9), np.float32),
        )

    def lay_out(self, places: Float64Array) -> None:
        self._places = self._backend.xp.asarray(np.ascontiguousarray(places.T, np.float32))

    def fill(self, sites: DeviceArray, regions: DeviceArray, sums: DeviceArray) -> None:
        """(frames, sites, FLOW_CHANNELS), and each region's displacement from neutral in eye distances."""
        self._backend.run(follow, 1, sites, regions, sums, self._places, *self._arguments)

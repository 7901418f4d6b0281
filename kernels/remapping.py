"""Resamples patches through a fixed map, into 8-bit pictures."""

import numpy as np

from fleeting.kernels.backend import Backend
from fleeting.kernels.spec import DeviceArray
from fleeting.kernels.team import (
    BLOCK_LANES,
    BLOCK_ROWS,
    HALF,
    block_count,
    block_index,
    clamp,
    f32,
    i32,
    thread_lane,
    thread_row,
)

WHITE = f32(255)


def _remap(out: DeviceArray, patches: DeviceArray, places: DeviceArray) -> None:
    right, bottom = f32(patches.shape[2]) - f32(1.001), f32(patches.shape[1]) - f32(1.001)
    for t in range(block_index(), i32(out.shape[0]), block_count()):
        patch = patches[t]
        for y in range(thread_row(), i32(out.shape[1]), BLOCK_ROWS):
            for x in range(thread_lane(), i32(out.shape[2]), BLOCK_LANES):
                px, py = clamp(places[0, y, x], f32(0), right), clamp(places[1, y, x], f32(0), bottom)
                ix, iy = max(i32(px), i32(0)), max(i32(py), i32(0))
                upper = patch[iy, ix] + (patch[iy, ix + 1] - patch[iy, ix]) * (px - f32(ix))
                lower = patch[iy + 1, ix] + (patch[iy + 1, ix + 1] - patch[iy + 1, ix]) * (px - f32(ix))
                out[t, y, x] = np.uint8(clamp((upper + (lower - upper) * (py - f32(iy))) * WHITE + HALF, f32(0), WHITE))


def remap(backend: Backend, patches: DeviceArray, places: DeviceArray) -> DeviceArray:
    """`places` is (2, height, width) float32: the x and y in the patches of each new pixel. A level of 1 is white."""
    out = backend.xp.empty((len(patches), *places.shape[1:]), np.uint8)
    backend.run(_remap, len(patches), out, patches, places)
    return out

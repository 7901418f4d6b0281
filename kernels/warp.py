"""Crops, smooths and resamples a frame at a pose, for a team of threads (see `team`).

Each image has a `grid`, which says where it lies in the frame. Filters keep only the pixels that they fully cover.

Resamples patches through a fixed map, into 8-bit pictures.
"""

import numpy as np

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.portable import (
    BLOCK_LANES,
    BLOCK_ROWS,
    HALF,
    ONE,
    VECTOR_STEP,
    Number,
    block_count,
    block_index,
    clamp,
    f32,
    i32,
    load,
    pair_at,
    store,
    sync,
    thread_index,
    thread_lane,
    thread_row,
    whole,
)

# A grid: the frame position of the image's first pixel, the frame pixels between two of its own, its size, and the
# indices of that first pixel in its array.
X0, Y0, STEP, WIDTH, HEIGHT, LEFT, TOP = range(7)
GRID_SIZE = 7
MARGIN = 12  # around the face's box, in pixels after halving: the filters' reach and a step of the alignment
SIXTEENTH = f32(1 / 16)
SIXTY_FOURTH = f32(1 / 64)
TWO = f32(2)
THREE = f32(3)


def _span(
    pose: DeviceArray, row: int, bounds: DeviceArray, size: int, halvings: int, room: int
) -> tuple[Number, Number]:
    """Start and length, along one axis of the frame, of the box that holds the posed face.

    The start is a multiple of the coarsest step, so that the halved pixels do not shift as the face moves.
    """
    low = pose[4 * row + 3] - f32(MARGIN << halvings)
    high = pose[4 * row + 3] + f32(MARGIN << halvings)
    for k in range(3):
        low += min(pose[4 * row + k] * bounds[k, 0], pose[4 * row + k] * bounds[k, 1])
        high += max(pose[4 * row + k] * bounds[k, 0], pose[4 * row + k] * bounds[k, 1])
    least = i32(16 << halvings)
    start = i32((i32(clamp(low, f32(0), f32(max(size - least, 0)))) >> (halvings + 1)) << (halvings + 1))
    stop = i32(clamp(high, f32(start + least), f32(size)))
    return start, i32(min(stop - start, room))


def crop(
    grid: DeviceArray, frame: DeviceArray, pose: DeviceArray, bounds: DeviceArray, halvings: int, side: int
) -> None:
    """The part of the frame that holds the face, within what fits in `side` pixels after the first filter."""
    if thread_index() == 0:
        room = side if halvings == 0 else 2 * side
        left, width = _span(pose, 0, bounds, i32(frame.shape[1]), halvings, room)
        top, height = _span(pose, 1, bounds, i32(frame.shape[0]), halvings, room)
        grid[X0] = f32(left)
        grid[Y0] = f32(top)
        grid[STEP] = ONE
        grid[WIDTH] = f32(width)
        grid[HEIGHT] = f32(height)
        grid[LEFT] = f32(left)
        grid[TOP] = f32(top)
    sync()


def _spread3(row: DeviceArray, x: int) -> Number:
    return f32(row[x]) + TWO * f32(row[x + 1]) + f32(row[x + 2])


def _spread4(row: DeviceArray, x: int) -> Number:
    return f32(row[x]) + f32(row[x + 3]) + THREE * (f32(row[x + 1]) + f32(row[x + 2]))


def _derive(out: DeviceArray, grid: DeviceArray, inset: Number, stride: Number, columns: Number, rows: Number) -> None:
    if thread_index() == 0:
        out[X0] = grid[X0] + inset * grid[STEP]
        out[Y0] = grid[Y0] + inset * grid[STEP]
        out[STEP] = stride * grid[STEP]
        out[WIDTH] = f32(columns)
        out[HEIGHT] = f32(rows)
    sync()


def soften(out: DeviceArray, out_grid: DeviceArray, source: DeviceArray, grid: DeviceArray) -> None:
    """Filter by [1 2 1] both ways."""
    start, top = max(i32(grid[LEFT]), 0), i32(grid[TOP])  # `max` tells the compiler that no index wraps round
    columns = i32(grid[WIDTH]) - 2
    rows = i32(grid[HEIGHT]) - 2
    for y in range(thread_row(), rows, BLOCK_ROWS):
        a = source[top + y]
        b = source[top + y + 1]
        c = source[top + y + 2]
        row = out[y]
        for x in range(thread_lane(), columns, BLOCK_LANES):
            row[x] = (_spread3(a, start + x) + TWO * _spread3(b, start + x) + _spread3(c, start + x)) * SIXTEENTH
    _derive(out_grid, grid, ONE, ONE, columns, rows)


def halve(out: DeviceArray, out_grid: DeviceArray, source: DeviceArray, grid: DeviceArray) -> None:
    """Filter by [1 3 3 1] both ways and keep every second pixel."""
    start = max(i32(grid[LEFT]), 0)
    top = i32(grid[TOP])
    columns = (i32(grid[WIDTH]) - 2) >> 1
    rows = (i32(grid[HEIGHT]) - 2) >> 1
    for y in range(thread_row(), rows, BLOCK_ROWS):
        a = source[top + 2 * y]
        b = source[top + 2 * y + 1]
        c = source[top + 2 * y + 2]
        d = source[top + 2 * y + 3]
        row = out[y]
        for x in range(thread_lane(), columns, BLOCK_LANES):
            at = start + 2 * x
            row[x] = (_spread4(a, at) + _spread4(d, at) + THREE * (_spread4(b, at) + _spread4(c, at))) * SIXTY_FOURTH
    _derive(out_grid, grid, f32(1.5), TWO, columns, rows)


def sample(
    out: DeviceArray, image: DeviceArray, grid: DeviceArray, pose: DeviceArray, surface: DeviceArray, gain: Number
) -> None:
    """Fill a patch bilinearly. `surface` holds u, v and depth for each of its pixels."""
    x0 = grid[X0]
    y0 = grid[Y0]
    step = grid[STEP]
    xu = pose[0] / step
    xv = pose[1] / step
    xd = pose[2] / step
    x1 = (pose[3] - x0) / step
    yu = pose[4] / step
    yv = pose[5] / step
    yd = pose[6] / step
    y1 = (pose[7] - y0) / step
    right = grid[WIDTH] - f32(1.001)
    bottom = grid[HEIGHT] - f32(1.001)
    for y in range(thread_row(), i32(out.shape[0]), BLOCK_ROWS):
        u = surface[0, y]
        v = surface[1, y]
        depth = surface[2, y]
        row = out[y]
        for x in range(thread_lane(), i32(out.shape[1]), VECTOR_STEP):
            px = clamp(xu * load(u, x) + xv * load(v, x) + xd * load(depth, x) + x1, f32(0), right)
            py = clamp(yu * load(u, x) + yv * load(v, x) + yd * load(depth, x) + y1, f32(0), bottom)
            ix = whole(px)
            iy = whole(py)
            a, b = pair_at(image, iy, ix)
            c, d = pair_at(image, iy + ONE, ix)
            upper = a + (b - a) * (px - ix)
            lower = c + (d - c) * (px - ix)
            store(row, x, (upper + (lower - upper) * (py - iy)) * gain)
    sync()


def pyramid(
    images: DeviceArray, grids: DeviceArray, frame: DeviceArray, pose: DeviceArray, bounds: DeviceArray, halvings: int
) -> None:
    """Leave the face in images[0] for the patch, and in images[1] for the half-size patch. grids[3] is the frame's."""
    crop(grids[3], frame, pose, bounds, halvings, i32(images.shape[1]))
    if halvings == 0:
        soften(images[0], grids[0], frame, grids[3])
    else:
        halve(images[1], grids[1], frame, grids[3])
        for k in range(1, halvings):
            halve(images[1 + (k & 1)], grids[1 + (k & 1)], images[2 - (k & 1)], grids[2 - (k & 1)])
        soften(images[0], grids[0], images[2 - (halvings & 1)], grids[2 - (halvings & 1)])
    halve(images[2], grids[2], images[0], grids[0])
    soften(images[1], grids[1], images[2], grids[2])


WHITE = f32(255)


def _remap(out: DeviceArray, patches: DeviceArray, places: DeviceArray) -> None:
    right = f32(patches.shape[2]) - f32(1.001)
    bottom = f32(patches.shape[1]) - f32(1.001)
    for t in range(block_index(), i32(out.shape[0]), block_count()):
        patch = patches[t]
        for y in range(thread_row(), i32(out.shape[1]), BLOCK_ROWS):
            for x in range(thread_lane(), i32(out.shape[2]), BLOCK_LANES):
                px = clamp(places[0, y, x], f32(0), right)
                py = clamp(places[1, y, x], f32(0), bottom)
                ix = max(i32(px), i32(0))
                iy = max(i32(py), i32(0))
                upper = patch[iy, ix] + (patch[iy, ix + 1] - patch[iy, ix]) * (px - f32(ix))
                lower = patch[iy + 1, ix] + (patch[iy + 1, ix + 1] - patch[iy + 1, ix]) * (px - f32(ix))
                out[t, y, x] = np.uint8(clamp((upper + (lower - upper) * (py - f32(iy))) * WHITE + HALF, f32(0), WHITE))


def remap(backend: Backend, patches: DeviceArray, places: DeviceArray) -> DeviceArray:
    """`places` is (2, height, width) float32: the x and y in the patches of each new pixel. A level of 1 is white."""
    out = backend.xp.empty((len(patches), *places.shape[1:]), np.uint8)
    backend.run(_remap, len(patches), out, patches, places)
    return out

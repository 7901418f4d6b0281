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
        grid[X0], grid[Y0], grid[STEP], grid[WIDTH], grid[HEIGHT] = f32(left), f32(top), ONE, f32(width), f32(height)
        grid[LEFT], grid[TOP] = f32(left), f32(top)
    sync()


def _spread3(row: DeviceArray, x: int) -> Number:
    return f32(row[x]) + TWO * f32(row[x + 1]) + f32(row[x + 2])


def _spread4(row: DeviceArray, x: int) -> Number:
    return f32(row[x]) + f32(row[x + 3]) + THREE * (f32(row[x + 1]) + f32(row[x + 2]))


def _derive(out: DeviceArray, grid: DeviceArray, inset: Number, stride: Number, columns: Number, rows: Number) -> None:
    if thread_index() == 0:
        out[X0], out[Y0] = grid[X0] + inset * grid[STEP], grid[Y0] + inset * grid[STEP]
        out[STEP], out[WIDTH], out[HEIGHT] = stride * grid[STEP], f32(columns), f32(rows)
    sync()


def soften(out: DeviceArray, out_grid: DeviceArray, source: DeviceArray, grid: DeviceArray) -> None:
    """Filter by [1 2 1] both ways."""
    start, top = max(i32(grid[LEFT]), 0), i32(grid[TOP])  # `max` tells the compiler that no index wraps round
    columns, rows = i32(grid[WIDTH]) - 2, i32(grid[HEIGHT]) - 2
    for y in range(thread_row(), rows, BLOCK_ROWS):
        a, b, c, row = source[top + y], source[top + y + 1], source[top + y + 2], out[y]
        for x in range(thread_lane(), columns, BLOCK_LANES):
            row[x] = (_spread3(a, start + x) + TWO * _spread3(b, start + x) + _spread3(c, start + x)) * SIXTEENTH
    _derive(out_grid, grid, ONE, ONE, columns, rows)


def halve(out: DeviceArray, out_grid: DeviceArray, source: DeviceArray, grid: DeviceArray) -> None:
    """Filter by [1 3 3 1] both ways and keep every second pixel."""
    start, top = max(i32(grid[LEFT]), 0), i32(grid[TOP])
    columns, rows = (i32(grid[WIDTH]) - 2) >> 1, (i32(grid[HEIGHT]) - 2) >> 1
    for y in range(thread_row(), rows, BLOCK_ROWS):
        a, b, c, d = source[top + 2 * y], source[top + 2 * y + 1], source[top + 2 * y + 2], source[top + 2 * y + 3]
        row = out[y]
        for x in range(thread_lane(), columns, BLOCK_LANES):
            at = start + 2 * x
            row[x] = (_spread4(a, at) + _spread4(d, at) + THREE * (_spread4(b, at) + _spread4(c, at))) * SIXTY_FOURTH
    _derive(out_grid, grid, f32(1.5), TWO, columns, rows)


def sample(
    out: DeviceArray, image: DeviceArray, grid: DeviceArray, pose: DeviceArray, surface: DeviceArray, gain: Number
) -> None:
    """Fill a patch bilinearly. `surface` holds u, v and depth for each of its pixels."""
    x0, y0, step = grid[X0], grid[Y0], grid[STEP]
    xu, xv, xd, x1 = pose[0] / step, pose[1] / step, pose[2] / step, (pose[3] - x0) / step
    yu, yv, yd, y1 = pose[4] / step, pose[5] / step, pose[6] / step, (pose[7] - y0) / step
    right, bottom = grid[WIDTH] - f32(1.001), grid[HEIGHT] - f32(1.001)
    for y in range(thread_row(), i32(out.shape[0]), BLOCK_ROWS):
        u, v, depth, row = surface[0, y], surface[1, y], surface[2, y], out[y]
        for x in range(thread_lane(), i32(out.shape[1]), VECTOR_STEP):
            px = clamp(xu * load(u, x) + xv * load(v, x) + xd * load(depth, x) + x1, f32(0), right)
            py = clamp(yu * load(u, x) + yv * load(v, x) + yd * load(depth, x) + y1, f32(0), bottom)
            ix, iy = whole(px), whole(py)
            a, b = pair_at(image, iy, ix)
            c, d = pair_at(image, iy + ONE, ix)
            upper, lower = a + (b - a) * (px - ix), c + (d - c) * (px - ix)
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

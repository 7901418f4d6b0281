"""Portable kernels that resample images: a face's pyramid, its patch at a pose, and a patch through a fixed map.

Each image of the pyramid has a *grid*, a few floats that say where it lies in the frame. The filters keep only the
pixels that they fully cover, so each image is a little smaller than its source.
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
    load_pair,
    store,
    sync,
    thread_index,
    thread_lane,
    thread_row,
    truncate,
)

# The entries of a grid.
X0 = 0  # the position in the frame of the image's first pixel
Y0 = 1
STEP = 2  # frame pixels from one pixel of the image to the next
WIDTH = 3
HEIGHT = 4
LEFT = 5  # the indices of the first pixel in its array
TOP = 6
GRID_SIZE = 7

PYRAMID_IMAGES = 3
FRAME_GRID = 3  # follows the grids of the images
PYRAMID_GRIDS = 4

MARGIN = 12  # around the face's box, in pixels after halving: the filters' reach, and one step of the registration
MIN_CROP = 16  # in pixels after halving
EDGE_INSET = f32(1.001)  # a sample stays this far below an image's size, so that its next pixel is inside too
WHITE = f32(255)
SIXTEENTH = f32(1 / 16)
SIXTY_FOURTH = f32(1 / 64)
TWO = f32(2)
THREE = f32(3)


def build_pyramid(
    images: DeviceArray, grids: DeviceArray, frame: DeviceArray, pose: DeviceArray, bounds: DeviceArray, halvings: int
) -> None:
    """Crop and smooth the face: into `images[0]` for the patch, and into `images[1]` for the half-size patch.

    `bounds` is (3, 2): the least and the greatest u, v and depth of the patch.
    """
    _crop(grids[FRAME_GRID], frame, pose, bounds, halvings, i32(images.shape[1]))
    if halvings == 0:
        _blur(images[0], grids[0], frame, grids[FRAME_GRID])
    else:
        _halve(images[1], grids[1], frame, grids[FRAME_GRID])
        for k in range(1, halvings):  # back and forth between images 1 and 2
            _halve(images[1 + (k & 1)], grids[1 + (k & 1)], images[2 - (k & 1)], grids[2 - (k & 1)])
        _blur(images[0], grids[0], images[2 - (halvings & 1)], grids[2 - (halvings & 1)])
    _halve(images[2], grids[2], images[0], grids[0])
    _blur(images[1], grids[1], images[2], grids[2])


def _crop(
    grid: DeviceArray, frame: DeviceArray, pose: DeviceArray, bounds: DeviceArray, halvings: int, side: int
) -> None:
    """Set `grid` to the part of the frame that holds the face, or to as much as fits `side` pixels after one filter."""
    if thread_index() == 0:
        max_length = side if halvings == 0 else 2 * side
        left, width = _crop_axis(pose, 0, bounds, i32(frame.shape[1]), halvings, max_length)
        top, height = _crop_axis(pose, 1, bounds, i32(frame.shape[0]), halvings, max_length)
        grid[X0] = f32(left)
        grid[Y0] = f32(top)
        grid[STEP] = ONE
        grid[WIDTH] = f32(width)
        grid[HEIGHT] = f32(height)
        grid[LEFT] = f32(left)
        grid[TOP] = f32(top)
    sync()


def _crop_axis(
    pose: DeviceArray, axis: int, bounds: DeviceArray, size: int, halvings: int, max_length: int
) -> tuple[Number, Number]:
    """Return the start and the length of the posed face's box, along an axis (0 for x) of `size` pixels.

    The start is a multiple of the coarsest step, so that the halved pixels do not shift as the face moves.
    """
    low = pose[4 * axis + 3] - f32(MARGIN << halvings)
    high = pose[4 * axis + 3] + f32(MARGIN << halvings)
    for k in range(3):
        low += min(pose[4 * axis + k] * bounds[k, 0], pose[4 * axis + k] * bounds[k, 1])
        high += max(pose[4 * axis + k] * bounds[k, 0], pose[4 * axis + k] * bounds[k, 1])
    min_length = i32(MIN_CROP << halvings)
    lowest = i32(clamp(low, f32(0), f32(max(size - min_length, 0))))
    start = i32((lowest >> (halvings + 1)) << (halvings + 1))
    stop = i32(clamp(high, f32(start + min_length), f32(size)))
    return start, i32(min(stop - start, max_length))


def _sum_121(row: DeviceArray, x: int) -> Number:
    return f32(row[x]) + TWO * f32(row[x + 1]) + f32(row[x + 2])


def _sum_1331(row: DeviceArray, x: int) -> Number:
    return f32(row[x]) + f32(row[x + 3]) + THREE * (f32(row[x + 1]) + f32(row[x + 2]))


def _blur(out: DeviceArray, out_grid: DeviceArray, source: DeviceArray, grid: DeviceArray) -> None:
    """Filter by [1 2 1] along both axes."""
    left = max(i32(grid[LEFT]), 0)  # `max` tells the compiler that no index is negative
    top = i32(grid[TOP])
    columns = i32(grid[WIDTH]) - 2
    rows = i32(grid[HEIGHT]) - 2
    for y in range(thread_row(), rows, BLOCK_ROWS):
        a = source[top + y]
        b = source[top + y + 1]
        c = source[top + y + 2]
        row = out[y]
        for x in range(thread_lane(), columns, BLOCK_LANES):
            row[x] = (_sum_121(a, left + x) + TWO * _sum_121(b, left + x) + _sum_121(c, left + x)) * SIXTEENTH
    _set_filtered_grid(out_grid, grid, ONE, ONE, columns, rows)


def _halve(out: DeviceArray, out_grid: DeviceArray, source: DeviceArray, grid: DeviceArray) -> None:
    """Filter by [1 3 3 1] along both axes, and keep every second pixel."""
    left = max(i32(grid[LEFT]), 0)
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
            at = left + 2 * x
            total = _sum_1331(a, at) + _sum_1331(d, at) + THREE * (_sum_1331(b, at) + _sum_1331(c, at))
            row[x] = total * SIXTY_FOURTH
    _set_filtered_grid(out_grid, grid, f32(1.5), TWO, columns, rows)


def _set_filtered_grid(
    out: DeviceArray, source: DeviceArray, inset: Number, stride: Number, columns: Number, rows: Number
) -> None:
    """Set the grid of an image whose pixels start `inset` pixels into its source's, and are `stride` apart."""
    if thread_index() == 0:
        out[X0] = source[X0] + inset * source[STEP]
        out[Y0] = source[Y0] + inset * source[STEP]
        out[STEP] = stride * source[STEP]
        out[WIDTH] = f32(columns)
        out[HEIGHT] = f32(rows)
    sync()


def sample_patch(
    out: DeviceArray, image: DeviceArray, grid: DeviceArray, pose: DeviceArray, surface: DeviceArray, gain: Number
) -> None:
    """Fill a patch by sampling `image` bilinearly, times `gain`. `surface` holds u, v and depth for each pixel."""
    # The pose, changed to give pixels of the image where it gave pixels of the frame.
    x0 = grid[X0]
    y0 = grid[Y0]
    step = grid[STEP]
    xu = pose[0] / step
    xv = pose[1] / step
    xd = pose[2] / step
    x_shift = (pose[3] - x0) / step
    yu = pose[4] / step
    yv = pose[5] / step
    yd = pose[6] / step
    y_shift = (pose[7] - y0) / step
    max_x = grid[WIDTH] - EDGE_INSET
    max_y = grid[HEIGHT] - EDGE_INSET
    for y in range(thread_row(), i32(out.shape[0]), BLOCK_ROWS):
        u = surface[0, y]
        v = surface[1, y]
        depth = surface[2, y]
        row = out[y]
        for x in range(thread_lane(), i32(out.shape[1]), VECTOR_STEP):
            source_x = clamp(xu * load(u, x) + xv * load(v, x) + xd * load(depth, x) + x_shift, f32(0), max_x)
            source_y = clamp(yu * load(u, x) + yv * load(v, x) + yd * load(depth, x) + y_shift, f32(0), max_y)
            left = truncate(source_x)
            top = truncate(source_y)
            top_left, top_right = load_pair(image, top, left)
            bottom_left, bottom_right = load_pair(image, top + ONE, left)
            upper = top_left + (top_right - top_left) * (source_x - left)
            lower = bottom_left + (bottom_right - bottom_left) * (source_x - left)
            store(row, x, (upper + (lower - upper) * (source_y - top)) * gain)
    sync()


def remap(backend: Backend, patches: DeviceArray, coordinates: DeviceArray) -> DeviceArray:
    """Resample float32 `patches`, in which 1 is white, into 8-bit images.

    `coordinates` is (2, height, width) float32: the x and the y in a patch of each new pixel.
    """
    out = backend.xp.empty((len(patches), *coordinates.shape[1:]), np.uint8)
    backend.run(_remap, len(patches), out, patches, coordinates)
    return out


def _remap(out: DeviceArray, patches: DeviceArray, coordinates: DeviceArray) -> None:
    max_x = f32(patches.shape[2]) - EDGE_INSET
    max_y = f32(patches.shape[1]) - EDGE_INSET
    for t in range(block_index(), i32(out.shape[0]), block_count()):
        patch = patches[t]
        for y in range(thread_row(), i32(out.shape[1]), BLOCK_ROWS):
            for x in range(thread_lane(), i32(out.shape[2]), BLOCK_LANES):
                source_x = clamp(coordinates[0, y, x], f32(0), max_x)
                source_y = clamp(coordinates[1, y, x], f32(0), max_y)
                j = max(i32(source_x), i32(0))
                i = max(i32(source_y), i32(0))
                upper = patch[i, j] + (patch[i, j + 1] - patch[i, j]) * (source_x - f32(j))
                lower = patch[i + 1, j] + (patch[i + 1, j + 1] - patch[i + 1, j]) * (source_x - f32(j))
                level = upper + (lower - upper) * (source_y - f32(i))
                out[t, y, x] = np.uint8(clamp(level * WHITE + HALF, f32(0), WHITE))

"""Aligns a frame to its key frame and warps it into a steady patch, for a team of threads (see `team`).

Each step measures how every cell of the half-size patch sits against the key, and fits the pose's eight numbers to
those cells. A cell that disagrees with the rest, such as a rising brow, loses its say.
"""

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.portable import (
    BLOCK_LANES,
    BLOCK_ROWS,
    HALF,
    ONE,
    VECTOR_STEP,
    Number,
    allow_reordering,
    block_count,
    block_index,
    clamp,
    eliminate,
    f32,
    i32,
    load,
    store,
    sync,
    thread_index,
    thread_lane,
    thread_row,
    weighted_dot,
    zero,
    zeros,
)
from fleeting.kernels.params import (
    ALIGN_CELL,
    FIT_SIZE,
    GAIN,
    KEY_FIT,
    LEVEL,
    MEAN_LEVEL,
    MISMATCH,
    TT,
    VELOCITY,
    XT,
    XX,
    XY,
    YT,
    YY,
    T,
    X,
    Y,
)
from fleeting.kernels.warp import pyramid, sample

FLAT = f32(2e-5)  # a cell's squared gradient under which it counts as featureless: about 1 grey level a pixel
ENOUGH = f32(2e-4)  # and above which more contrast earns it no more say
SHAPE_DAMPING = f32(1e-3)  # holds back all of the pose but its shift, which few cells can determine
# A lost face is followed blindly until the host looks. These keep the fit finite, and so every index in bounds.
MAX_GAIN = f32(10)
FARTHEST = f32(1e6)
MOMENTUM = f32(0.8)  # the share of the last key's motion that is expected to go on
AREA = 4  # the row of `places` that holds each cell's weight; before it are u, v, depth and 1


def _sum_columns(columns: DeviceArray, patch: DeviceArray, key: DeviceArray, weights: DeviceArray) -> None:
    """Each term, summed down each column of each row of cells."""
    stretches = (i32(patch.shape[1]) + VECTOR_STEP - 1) // VECTOR_STEP
    for item in range(thread_row(), i32(columns.shape[0]) * stretches, BLOCK_ROWS):
        row = item // stretches
        x = item % stretches * VECTOR_STEP + thread_lane()
        if x < i32(patch.shape[1]):
            xx = zeros()
            xy = zeros()
            yy = zeros()
            xt = zeros()
            yt = zeros()
            tt = zeros()
            sx = zeros()
            sy = zeros()
            st = zeros()
            level = zeros()
            for k in range(ALIGN_CELL):
                y = row * ALIGN_CELL + k
                w = load(weights[y], x)
                gx = load(key[1, y], x)
                gy = load(key[2, y], x)
                seen = load(patch[y], x)
                gt = seen - load(key[0, y], x)
                xx = xx + w * gx * gx
                xy = xy + w * gx * gy
                yy = yy + w * gy * gy
                xt = xt + w * gx * gt
                yt = yt + w * gy * gt
                tt = tt + w * gt * gt
                sx = sx + w * gx
                sy = sy + w * gy
                st = st + w * gt
                level = level + w * seen
            _store_five(columns[row], XX, x, xx, xy, yy, xt, yt)
            _store_five(columns[row], TT, x, tt, sx, sy, st, level)
    sync()


def _store_five(out: DeviceArray, term: int, x: int, a: Number, b: Number, c: Number, d: Number, e: Number) -> None:
    store(out[term], x, a)
    store(out[term + 1], x, b)
    store(out[term + 2], x, c)
    store(out[term + 3], x, d)
    store(out[term + 4], x, e)


def _across(columns: DeviceArray, left: int) -> Number:
    total = zero()
    for k in range(ALIGN_CELL):
        total += columns[left + k]
    return total


def _measure_cells(sums: DeviceArray, columns: DeviceArray, places: DeviceArray, tolerance: Number) -> None:
    """Each cell's moments about its own means, so that a change of brightness is not taken for motion."""
    across = i32(columns.shape[2]) // ALIGN_CELL
    for cell in range(thread_index(), i32(sums.shape[1]), BLOCK_ROWS * BLOCK_LANES):
        own = columns[cell // across]
        left = max(cell % across, 0) * ALIGN_CELL
        share = ONE / max(places[AREA, cell], f32(1e-6))
        level = _across(own[LEVEL], left)
        sx = _across(own[X], left) * share
        sy = _across(own[Y], left) * share
        st = _across(own[T], left) * share
        xx = _across(own[XX], left) * share - sx * sx
        xy = _across(own[XY], left) * share - sx * sy
        yy = _across(own[YY], left) * share - sy * sy
        xt = _across(own[XT], left) * share - sx * st
        yt = _across(own[YT], left) * share - sy * st
        tt = _across(own[TT], left) * share - st * st
        contrast = xx + yy + FLAT
        misfit = (xt * xt + yt * yt) / (contrast * contrast)
        say = places[AREA, cell] / (contrast + ENOUGH) / (ONE + misfit / (tolerance * tolerance))
        sums[XX, cell] = say * xx
        sums[XY, cell] = say * xy
        sums[YY, cell] = say * yy
        sums[XT, cell] = say * xt
        sums[YT, cell] = say * yt
        sums[TT, cell] = places[AREA, cell] * min(tt / contrast, ONE)
        sums[LEVEL, cell] = level
    sync()


allow_reordering(_across)


def _normal_equations(system: DeviceArray, sums: DeviceArray, places: DeviceArray) -> None:
    """Unknown 4a + p is how far axis a moves for a unit of place p. The ninth column is the right-hand side.

    The ninth row holds the totals of XX, YY, TT and LEVEL over the cells, and the tenth their area.
    """
    for i in range(thread_row(), 10, BLOCK_ROWS):
        for j in range(thread_lane(), 9, BLOCK_LANES):
            if i < 8:
                term = XX + (i >> 2) + (j >> 2) if j < 8 else XT + (i >> 2)
                system[i, j] = weighted_dot(sums[term], places[i & 3], places[j & 3 if j < 8 else 3])
            elif i == 8 and j < 4:
                system[i, j] = weighted_dot(
                    sums[XX if j == 0 else YY if j == 1 else TT if j == 2 else LEVEL], places[3], places[3]
                )
            elif i == 9 and j == 0:
                system[i, j] = weighted_dot(places[AREA], places[3], places[3])
    sync()


def _solve(system: DeviceArray) -> None:
    for i in range(thread_index(), 8, BLOCK_ROWS * BLOCK_LANES):
        system[i, i] += f32(1e-3) + (f32(0) if (i & 3) == 3 else SHAPE_DAMPING * HALF * (system[8, 0] + system[8, 1]))
    sync()
    eliminate(system, 8)


def _update(fit: DeviceArray, system: DeviceArray, half_eye_px: Number) -> None:
    """Move the pose and the gain."""
    xu = fit[0]
    xv = fit[1]
    yu = fit[4]
    yv = fit[5]
    for p in range(4):
        du = -system[p, 8] / system[p, p] / half_eye_px
        dv = -system[4 + p, 8] / system[4 + p, 4 + p] / half_eye_px
        fit[p] = clamp(fit[p] + xu * du + xv * dv, -FARTHEST, FARTHEST)
        fit[4 + p] = clamp(fit[4 + p] + yu * du + yv * dv, -FARTHEST, FARTHEST)
    level = system[8, 3] / system[9, 0]
    fit[GAIN] = min(fit[GAIN] * f32(MEAN_LEVEL) / max(level, f32(1e-6)), MAX_GAIN)
    fit[MISMATCH] = system[8, 2] / system[9, 0]


def _make_key(key: DeviceArray, image: DeviceArray, grid: DeviceArray, fit: DeviceArray, surface: DeviceArray) -> None:
    """A key is a half-size patch and its two gradients."""
    sample(key[0], image, grid, fit, surface, fit[GAIN])
    height = i32(key.shape[1])
    width = i32(key.shape[2])
    for y in range(1 + thread_row(), height - 1, BLOCK_ROWS):
        for x in range(1 + thread_lane(), width - 1, BLOCK_LANES):
            key[1, y, x] = (key[0, y, x + 1] - key[0, y, x - 1]) * HALF
            key[2, y, x] = (key[0, y + 1, x] - key[0, y - 1, x]) * HALF
    sync()


def _renew(state: DeviceArray, old: DeviceArray, fit: DeviceArray, glide: DeviceArray, since_key: int) -> None:
    for k in range(thread_index(), FIT_SIZE, BLOCK_ROWS * BLOCK_LANES):
        moved = (fit[k] - old[KEY_FIT, k]) / f32(max(since_key, 1))
        state[VELOCITY, k] = MOMENTUM * moved if (k & 3) == 3 else f32(0)
        state[KEY_FIT, k] = fit[k] + glide[k]
    sync()


def register_frames(
    frames: DeviceArray,
    patches: DeviceArray,
    fits: DeviceArray,
    start: int,
    stop: int,
    key_frames: bool,
    clock: DeviceArray,
    period: int,
    states: DeviceArray,
    keys: DeviceArray,
    glide: DeviceArray,
    surface: DeviceArray,
    half_surface: DeviceArray,
    weights: DeviceArray,
    places: DeviceArray,
    bounds: DeviceArray,
    tolerances: DeviceArray,
    half_eye_px: Number,
    halvings: int,
    images: DeviceArray,
    grids: DeviceArray,
    half_patches: DeviceArray,
    columns: DeviceArray,
    sums: DeviceArray,
    systems: DeviceArray,
) -> None:
    """Fill `patches` and `fits` from `start` to `stop`: for the key frames, or for those between them.

    The key frames go first, with one team, since each is aligned to the one before. That pass also moves `clock`, the
    count of frames so far. The others are then independent. `states` and `keys` are rings, and each team has its own
    row of the scratch arrays. A segment's first frame has no key, and so keeps the pose in the first state.
    """
    me = block_index()
    first = clock[0] - (0 if key_frames else i32(frames.shape[0]))
    image = images[me]
    grid = grids[me]
    half_patch = half_patches[me]
    system = systems[me]
    for t in range(start + me, stop, block_count()):
        if ((first + t) % period == 0) == key_frames:
            number = (first + t + period - 1) // period
            fit = fits[t]
            slot = number % i32(keys.shape[0])
            following = (number + 1) % i32(keys.shape[0])
            since_key = first + t - max(number - 1, 0) * period
            for k in range(thread_index(), FIT_SIZE, BLOCK_ROWS * BLOCK_LANES):
                fit[k] = states[slot, KEY_FIT, k] + f32(since_key) * states[slot, VELOCITY, k]
            sync()
            pyramid(image, grid, frames[t], fit, bounds, halvings)
            for step in range(i32(tolerances.shape[0])):
                sample(half_patch, image[1], grid[1], fit, half_surface, fit[GAIN])
                _sum_columns(columns[me], half_patch, keys[slot], weights)
                _measure_cells(sums[me], columns[me], places, tolerances[step])
                _normal_equations(system, sums[me], places)
                _solve(system)
                if thread_index() == 0:
                    _update(fit, system, half_eye_px)
                sync()
            sample(patches[t], image[0], grid[0], fit, surface, fit[GAIN])
            if key_frames:
                _renew(states[following], states[slot], fit, glide, since_key)
                _make_key(keys[following], image[1], grid[1], states[following, KEY_FIT], half_surface)
    sync()
    if key_frames and thread_index() == 0:
        clock[0] = first + i32(frames.shape[0])

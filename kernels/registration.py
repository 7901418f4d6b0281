"""The portable kernel that registers each frame to its key frame, and warps it into a stabilized patch.

Registration works on a half-size patch, in a few Gauss-Newton steps. Each step measures how every cell of that patch
has shifted against the key frame's, and fits the eight numbers of the pose to those shifts. A cell that disagrees with
the rest, such as a rising brow, gets little weight. `reference.stabilize` does the same in plain NumPy.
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
    zero_vector,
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
from fleeting.kernels.warp import build_pyramid, sample_patch

FEATURELESS = f32(2e-5)  # a cell's mean squared gradient under which it is featureless: about 1 grey level per pixel
FULL_CONTRAST = f32(2e-4)  # and above which more contrast gives it no more weight
DAMPING = f32(1e-3)  # keeps the system solvable when there is no texture at all
SHAPE_DAMPING = f32(1e-3)  # holds back all of the pose but its shift, which few cells can determine
MOMENTUM = f32(0.8)  # the fraction of the last key frame's motion that is expected to go on
TINY = f32(1e-6)  # the least divisor

# A face that is lost is followed blindly until the host notices. These keep the fit finite, and so indices in bounds.
MAX_GAIN = f32(10)
MAX_POSE = f32(1e6)

KEY_PLANES = 3  # a key is the half-size patch of a key frame, and its gradients along x and y

# The rows of `cells` are u, v and depth at each cell's centre, and then these.
ONES = 3
AREA = 4  # the sum of the weights of the cell's pixels

# The linear system. Unknown 4 * axis + p is how far the patch moves along that axis for each unit of row p of `cells`.
UNKNOWNS = 8
RIGHT_SIDE = 8  # a column
TOTALS = 8  # a row, which holds these sums over all cells:
TOTAL_XX, TOTAL_YY, TOTAL_MISMATCH, TOTAL_LEVEL = range(4)
TOTAL_AREA = 9  # a row, of which only the first column is used
SYSTEM_ROWS = 10
SYSTEM_COLUMNS = 9
SYSTEM_SHAPE = (SYSTEM_ROWS, SYSTEM_COLUMNS)


def register_frames(
    frames: DeviceArray,
    patches: DeviceArray,
    fits: DeviceArray,
    start: int,
    stop: int,
    key_frames: bool,
    frame_counter: DeviceArray,
    key_period: int,
    states: DeviceArray,
    keys: DeviceArray,
    correction: DeviceArray,
    surface: DeviceArray,
    half_surface: DeviceArray,
    weights: DeviceArray,
    cells: DeviceArray,
    bounds: DeviceArray,
    tolerances: DeviceArray,
    half_eye_px: Number,
    halvings: int,
    pyramids: DeviceArray,
    pyramid_grids: DeviceArray,
    half_patches: DeviceArray,
    column_sums: DeviceArray,
    cell_terms: DeviceArray,
    systems: DeviceArray,
) -> None:
    """Fill `patches` and `fits` from `start` to `stop`, either for the key frames or for the frames between them.

    The key frames must go first, in one thread block, because each is registered to the one before. That pass also
    advances `frame_counter`, the number of frames so far. The other frames are then independent of one another.

    `states` and `keys` are rings, with a slot for each key frame. The last six arguments are scratch, with a row for
    each thread block. A segment's first frame has no key yet, and so keeps the pose in the first state.
    """
    block = block_index()
    frames_before = frame_counter[0] - (0 if key_frames else i32(frames.shape[0]))
    images = pyramids[block]
    grids = pyramid_grids[block]
    half_patch = half_patches[block]
    system = systems[block]
    for t in range(start + block, stop, block_count()):
        if ((frames_before + t) % key_period == 0) == key_frames:
            keys_before = (frames_before + t + key_period - 1) // key_period
            fit = fits[t]
            slot = keys_before % i32(keys.shape[0])
            next_slot = (keys_before + 1) % i32(keys.shape[0])
            since_key = frames_before + t - max(keys_before - 1, 0) * key_period
            for k in range(thread_index(), FIT_SIZE, BLOCK_ROWS * BLOCK_LANES):
                fit[k] = states[slot, KEY_FIT, k] + f32(since_key) * states[slot, VELOCITY, k]
            sync()
            build_pyramid(images, grids, frames[t], fit, bounds, halvings)
            for step in range(i32(tolerances.shape[0])):
                sample_patch(half_patch, images[1], grids[1], fit, half_surface, fit[GAIN])
                _sum_columns(column_sums[block], half_patch, keys[slot], weights)
                _measure_cells(cell_terms[block], column_sums[block], cells, tolerances[step])
                _build_normal_equations(system, cell_terms[block], cells)
                _solve(system)
                if thread_index() == 0:
                    _update_fit(fit, system, half_eye_px)
                sync()
            sample_patch(patches[t], images[0], grids[0], fit, surface, fit[GAIN])
            if key_frames:
                _store_state(states[next_slot], states[slot], fit, correction, since_key)
                _make_key(keys[next_slot], images[1], grids[1], states[next_slot, KEY_FIT], half_surface)
    sync()
    if key_frames and thread_index() == 0:
        frame_counter[0] = frames_before + i32(frames.shape[0])


def _sum_columns(column_sums: DeviceArray, patch: DeviceArray, key: DeviceArray, weights: DeviceArray) -> None:
    """Sum each of the TERMS down each column of pixels in each row of cells, into (rows of cells, TERMS, width)."""
    vectors_per_row = (i32(patch.shape[1]) + VECTOR_STEP - 1) // VECTOR_STEP
    for job in range(thread_row(), i32(column_sums.shape[0]) * vectors_per_row, BLOCK_ROWS):
        row = job // vectors_per_row
        x = job % vectors_per_row * VECTOR_STEP + thread_lane()
        if x < i32(patch.shape[1]):
            xx = zero_vector()
            xy = zero_vector()
            yy = zero_vector()
            xt = zero_vector()
            yt = zero_vector()
            tt = zero_vector()
            sum_x = zero_vector()
            sum_y = zero_vector()
            sum_t = zero_vector()
            level = zero_vector()
            for k in range(ALIGN_CELL):
                y = row * ALIGN_CELL + k
                weight = load(weights[y], x)
                gx = load(key[1, y], x)
                gy = load(key[2, y], x)
                pixel = load(patch[y], x)
                gt = pixel - load(key[0, y], x)
                xx = xx + weight * gx * gx
                xy = xy + weight * gx * gy
                yy = yy + weight * gy * gy
                xt = xt + weight * gx * gt
                yt = yt + weight * gy * gt
                tt = tt + weight * gt * gt
                sum_x = sum_x + weight * gx
                sum_y = sum_y + weight * gy
                sum_t = sum_t + weight * gt
                level = level + weight * pixel
            _store_five(column_sums[row], XX, x, xx, xy, yy, xt, yt)
            _store_five(column_sums[row], TT, x, tt, sum_x, sum_y, sum_t, level)
    sync()


def _store_five(out: DeviceArray, term: int, x: int, a: Number, b: Number, c: Number, d: Number, e: Number) -> None:
    """Store five consecutive terms, from `term` on."""
    store(out[term], x, a)
    store(out[term + 1], x, b)
    store(out[term + 2], x, c)
    store(out[term + 3], x, d)
    store(out[term + 4], x, e)


def _sum_across_cell(columns: DeviceArray, left: int) -> Number:
    total = zero()
    for k in range(ALIGN_CELL):
        total += columns[left + k]
    return total


allow_reordering(_sum_across_cell)


def _measure_cells(terms: DeviceArray, column_sums: DeviceArray, cells: DeviceArray, tolerance: Number) -> None:
    """Fill (TERMS, cells) with what each cell adds to the normal equations, to the mismatch and to the mean level.

    Products are taken about the cell's own means, so that a change of brightness is not mistaken for motion. A cell
    that has shifted by `tolerance` pixels gets half the weight (a Cauchy weight).
    """
    cells_per_row = i32(column_sums.shape[2]) // ALIGN_CELL
    for cell in range(thread_index(), i32(terms.shape[1]), BLOCK_ROWS * BLOCK_LANES):
        sums = column_sums[cell // cells_per_row]
        left = max(cell % cells_per_row, 0) * ALIGN_CELL  # `max` tells the compiler that no index is negative
        per_area = ONE / max(cells[AREA, cell], TINY)
        level = _sum_across_cell(sums[LEVEL], left)
        mean_x = _sum_across_cell(sums[X], left) * per_area
        mean_y = _sum_across_cell(sums[Y], left) * per_area
        mean_t = _sum_across_cell(sums[T], left) * per_area
        xx = _sum_across_cell(sums[XX], left) * per_area - mean_x * mean_x
        xy = _sum_across_cell(sums[XY], left) * per_area - mean_x * mean_y
        yy = _sum_across_cell(sums[YY], left) * per_area - mean_y * mean_y
        xt = _sum_across_cell(sums[XT], left) * per_area - mean_x * mean_t
        yt = _sum_across_cell(sums[YT], left) * per_area - mean_y * mean_t
        tt = _sum_across_cell(sums[TT], left) * per_area - mean_t * mean_t
        contrast = xx + yy + FEATURELESS
        squared_shift = (xt * xt + yt * yt) / (contrast * contrast)
        weight = cells[AREA, cell] / (contrast + FULL_CONTRAST) / (ONE + squared_shift / (tolerance * tolerance))
        terms[XX, cell] = weight * xx
        terms[XY, cell] = weight * xy
        terms[YY, cell] = weight * yy
        terms[XT, cell] = weight * xt
        terms[YT, cell] = weight * yt
        terms[TT, cell] = cells[AREA, cell] * min(tt / contrast, ONE)
        terms[LEVEL, cell] = level
    sync()


def _term_of_total(column: int) -> int:
    """Return the term whose sum is in this column of the row TOTALS."""
    if column == TOTAL_XX:
        return XX
    if column == TOTAL_YY:
        return YY
    if column == TOTAL_MISMATCH:
        return TT
    return LEVEL


def _build_normal_equations(system: DeviceArray, terms: DeviceArray, cells: DeviceArray) -> None:
    """Fill `system`, a thread for each entry. Unknown i belongs to axis `i >> 2` and to row `i & 3` of `cells`."""
    for i in range(thread_row(), SYSTEM_ROWS, BLOCK_ROWS):
        for j in range(thread_lane(), SYSTEM_COLUMNS, BLOCK_LANES):
            if i < UNKNOWNS:
                # XX, XY and YY are consecutive terms, and so are XT and YT.
                term = XX + (i >> 2) + (j >> 2) if j < UNKNOWNS else XT + (i >> 2)
                system[i, j] = weighted_dot(terms[term], cells[i & 3], cells[j & 3 if j < UNKNOWNS else ONES])
            elif i == TOTALS and j <= TOTAL_LEVEL:
                system[i, j] = weighted_dot(terms[_term_of_total(j)], cells[ONES], cells[ONES])
            elif i == TOTAL_AREA and j == 0:
                system[i, j] = weighted_dot(cells[AREA], cells[ONES], cells[ONES])
    sync()


def _solve(system: DeviceArray) -> None:
    """Damp the system, and eliminate."""
    for i in range(thread_index(), UNKNOWNS, BLOCK_ROWS * BLOCK_LANES):
        is_shift = (i & 3) == ONES
        system[i, i] += DAMPING + (
            f32(0) if is_shift else SHAPE_DAMPING * HALF * (system[TOTALS, TOTAL_XX] + system[TOTALS, TOTAL_YY])
        )
    sync()
    eliminate(system, UNKNOWNS)


def _update_fit(fit: DeviceArray, system: DeviceArray, half_eye_px: Number) -> None:
    """Move the pose by the solved step, and set the gain and the mismatch.

    The step is in pixels of the half-size patch. The pose's first two columns take it from u and v to x and y.
    """
    xu = fit[0]
    xv = fit[1]
    yu = fit[4]
    yv = fit[5]
    for p in range(4):
        du = -system[p, RIGHT_SIDE] / system[p, p] / half_eye_px
        dv = -system[4 + p, RIGHT_SIDE] / system[4 + p, 4 + p] / half_eye_px
        fit[p] = clamp(fit[p] + xu * du + xv * dv, -MAX_POSE, MAX_POSE)
        fit[4 + p] = clamp(fit[4 + p] + yu * du + yv * dv, -MAX_POSE, MAX_POSE)
    level = system[TOTALS, TOTAL_LEVEL] / system[TOTAL_AREA, 0]
    fit[GAIN] = min(fit[GAIN] * f32(MEAN_LEVEL) / max(level, TINY), MAX_GAIN)
    fit[MISMATCH] = system[TOTALS, TOTAL_MISMATCH] / system[TOTAL_AREA, 0]


def _store_state(
    state: DeviceArray, old_state: DeviceArray, fit: DeviceArray, correction: DeviceArray, since_key: int
) -> None:
    """Store a new key frame's fit, with the drift `correction`, and its velocity. Only the pose's shift has one."""
    for k in range(thread_index(), FIT_SIZE, BLOCK_ROWS * BLOCK_LANES):
        change_per_frame = (fit[k] - old_state[KEY_FIT, k]) / f32(max(since_key, 1))
        state[VELOCITY, k] = MOMENTUM * change_per_frame if (k & 3) == 3 else f32(0)
        state[KEY_FIT, k] = fit[k] + correction[k]
    sync()


def _make_key(key: DeviceArray, image: DeviceArray, grid: DeviceArray, fit: DeviceArray, surface: DeviceArray) -> None:
    """Fill `key` with a half-size patch and its two gradients, which stay zero at the border."""
    sample_patch(key[0], image, grid, fit, surface, fit[GAIN])
    height = i32(key.shape[1])
    width = i32(key.shape[2])
    for y in range(1 + thread_row(), height - 1, BLOCK_ROWS):
        for x in range(1 + thread_lane(), width - 1, BLOCK_LANES):
            key[1, y, x] = (key[0, y, x + 1] - key[0, y, x - 1]) * HALF
            key[2, y, x] = (key[0, y + 1, x] - key[0, y - 1, x]) * HALF
    sync()

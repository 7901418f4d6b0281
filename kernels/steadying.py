"""Aligns a frame to its key frame and warps it into a steady patch, for a team of threads (see `team`).

Each step measures how every cell of the half-size patch sits against the key, and fits the pose's eight numbers to
those cells. A cell that disagrees with the rest, such as a rising brow, loses its say.
"""

from fleeting.kernels.spec import (
    ALIGN_CELL,
    FIT_SIZE,
    GAIN,
    GLIDE,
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
    Array,
)
from fleeting.kernels.team import (
    HALF,
    LANES,
    ONE,
    ROWS,
    Number,
    clamp,
    f32,
    first_lane,
    first_row,
    i32,
    member,
    reorders,
    sync,
    zero,
)
from fleeting.kernels.warping import pyramid, sample

FLAT = f32(2e-5)  # a cell's squared gradient under which it counts as featureless: about 1 grey level a pixel
ENOUGH = f32(2e-4)  # and above which more contrast earns it no more say
SHAPE_DAMPING = f32(1e-3)  # holds back all of the pose but its shift, which few cells can determine
# A lost face is followed blindly until the host looks. These keep the fit finite, and so every index in bounds.
MOST_GAIN, FARTHEST = f32(10), f32(1e6)
MOMENTUM = f32(0.8)  # the share of the last key's motion that is expected to go on
AREA = 4  # the row of `places` that holds each cell's weight; before it are u, v, depth and 1


def _measure_cells(sums: Array, patch: Array, key: Array, weights: Array, places: Array, tolerance: Number) -> None:
    """Each cell's moments about its own means, so that a change of brightness is not taken for motion."""
    across = i32(patch.shape[1]) // ALIGN_CELL
    for cell in range(member(), i32(sums.shape[1]), ROWS * LANES):
        top, left = max(cell // across, 0) * ALIGN_CELL, max(cell % across, 0) * ALIGN_CELL
        xx, xy, yy, xt, yt = zero(), zero(), zero(), zero(), zero()
        tt, sx, sy, st, level = zero(), zero(), zero(), zero(), zero()
        for y in range(top, top + (ALIGN_CELL if places[AREA, cell] > 0 else 0)):
            for k in range(ALIGN_CELL):
                w, gx, gy = weights[y, left + k], key[1, y, left + k], key[2, y, left + k]
                gt = patch[y, left + k] - key[0, y, left + k]
                xx, xy, yy = xx + w * gx * gx, xy + w * gx * gy, yy + w * gy * gy
                xt, yt, tt = xt + w * gx * gt, yt + w * gy * gt, tt + w * gt * gt
                sx, sy, st, level = sx + w * gx, sy + w * gy, st + w * gt, level + w * patch[y, left + k]
        share = ONE / max(places[AREA, cell], f32(1e-6))
        sx, sy, st = sx * share, sy * share, st * share
        xx, xy, yy = xx * share - sx * sx, xy * share - sx * sy, yy * share - sy * sy
        xt, yt, tt = xt * share - sx * st, yt * share - sy * st, tt * share - st * st
        contrast = xx + yy + FLAT
        misfit = (xt * xt + yt * yt) / (contrast * contrast)
        say = places[AREA, cell] / (contrast + ENOUGH) / (ONE + misfit / (tolerance * tolerance))
        sums[XX, cell], sums[XY, cell], sums[YY, cell] = say * xx, say * xy, say * yy
        sums[XT, cell], sums[YT, cell] = say * xt, say * yt
        sums[TT, cell] = places[AREA, cell] * min(tt / contrast, ONE)
        sums[LEVEL, cell] = level
    sync()


def _dot(a: Array, b: Array, c: Array) -> Number:
    total = zero()
    for i in range(i32(a.shape[0])):
        total += a[i] * b[i] * c[i]
    return total


reorders(_measure_cells, _dot)


def _normal_equations(system: Array, sums: Array, places: Array) -> None:
    """Unknown 4a + p is how far axis a moves for a unit of place p. The ninth column is the right-hand side."""
    for i in range(first_row(), 8, ROWS):
        for j in range(first_lane(), 9, LANES):
            if j < 8:
                system[i, j] = _dot(sums[XX + (i >> 2) + (j >> 2)], places[i & 3], places[j & 3])
            else:
                system[i, j] = -_dot(sums[XT + (i >> 2)], places[i & 3], places[3])
    sync()


def _update(fit: Array, system: Array, sums: Array, places: Array, half_eye_px: Number) -> None:
    """Solve the damped system by Gauss-Jordan elimination, and move the pose and the gain."""
    damping = HALF * (system[3, 3] + system[7, 7])
    for i in range(8):
        system[i, i] += f32(1e-3) + (f32(0) if (i & 3) == 3 else SHAPE_DAMPING * damping)
    for i in range(8):
        for row in range(8):
            ratio = f32(0) if row == i else system[row, i] / system[i, i]
            for column in range(9):
                system[row, column] -= ratio * system[i, column]
    xu, xv, yu, yv = fit[0], fit[1], fit[4], fit[5]
    for p in range(4):
        du = system[p, 8] / system[p, p] / half_eye_px
        dv = system[4 + p, 8] / system[4 + p, 4 + p] / half_eye_px
        fit[p] = clamp(fit[p] + xu * du + xv * dv, -FARTHEST, FARTHEST)
        fit[4 + p] = clamp(fit[4 + p] + yu * du + yv * dv, -FARTHEST, FARTHEST)
    area = _dot(places[AREA], places[3], places[3])
    level = _dot(sums[LEVEL], places[3], places[3]) / area
    fit[GAIN] = min(fit[GAIN] * f32(MEAN_LEVEL) / max(level, f32(1e-6)), MOST_GAIN)
    fit[MISMATCH] = _dot(sums[TT], places[3], places[3]) / area


def _make_key(key: Array, image: Array, grid: Array, fit: Array, surface: Array) -> None:
    """A key is a half-size patch and its two gradients."""
    sample(key[0], image, grid, fit, surface, fit[GAIN])
    height, width = i32(key.shape[1]), i32(key.shape[2])
    for y in range(1 + first_row(), height - 1, ROWS):
        for x in range(1 + first_lane(), width - 1, LANES):
            key[1, y, x] = (key[0, y, x + 1] - key[0, y, x - 1]) * HALF
            key[2, y, x] = (key[0, y + 1, x] - key[0, y - 1, x]) * HALF
    sync()


def steady_frame(
    frame: Array, patch: Array, fit: Array, since_key: int, renew: bool,
    state: Array, key: Array, next_state: Array, next_key: Array,
    surface: Array, half_surface: Array, weights: Array, places: Array, bounds: Array, tolerances: Array,
    half_eye_px: Number, halvings: int, images: Array, grids: Array, half_patch: Array, sums: Array, system: Array,
) -> None:  # fmt: skip
    """Fill `patch` and `fit`, and with `renew` make this frame the next key.

    `since_key` is 0 for a segment's first frame, which has no key and so keeps the pose in `state`.
    """
    for k in range(member(), FIT_SIZE, ROWS * LANES):
        fit[k] = state[KEY_FIT, k] + f32(since_key) * state[VELOCITY, k]
    sync()
    pyramid(images, grids, frame, fit, bounds, halvings)
    for step in range(i32(tolerances.shape[0])):
        sample(half_patch, images[1], grids[1], fit, half_surface, fit[GAIN])
        _measure_cells(sums, half_patch, key, weights, places, tolerances[step])
        _normal_equations(system, sums, places)
        if member() == 0:
            _update(fit, system, sums, places, half_eye_px)
        sync()
    sample(patch, images[0], grids[0], fit, surface, fit[GAIN])
    if renew:
        for k in range(member(), FIT_SIZE, ROWS * LANES):
            moved = (fit[k] - state[KEY_FIT, k]) / f32(max(since_key, 1))
            next_state[VELOCITY, k] = MOMENTUM * moved if (k & 3) == 3 else f32(0)
            next_state[KEY_FIT, k] = fit[k] + state[GLIDE, k]
            next_state[GLIDE, k] = state[GLIDE, k]
        sync()
        _make_key(next_key, images[1], grids[1], next_state[KEY_FIT], half_surface)

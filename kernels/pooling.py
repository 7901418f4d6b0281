"""Weighted sums in a fixed order, for a team of threads (see `team`)."""

from fleeting.kernels.spec import BINS, TERMS, Array
from fleeting.kernels.team import LANES, ROWS, first_lane, first_row, i32, zero


def add_tiles(out: Array, histograms: Array, starts: Array) -> None:
    """Add one frame's tile histograms up by region."""
    for region in range(first_row(), i32(out.shape[0]), ROWS):
        for k in range(first_lane(), BINS, LANES):
            total = zero()
            for index in range(starts[region], starts[region + 1]):
                total += histograms[index, k]
            out[region, k] = total


def pool_cells(out: Array, cells: Array, starts: Array, members: Array, weights: Array) -> None:
    """Sum one frame's (terms, cells) into (sites, terms), by a sparse matrix stored row by row."""
    for term in range(first_row(), TERMS, ROWS):
        values = cells[term]
        for site in range(first_lane(), i32(out.shape[0]), LANES):
            total = zero()
            for k in range(starts[site], starts[site + 1]):
                total += weights[k] * values[members[k]]
            out[site, term] = total

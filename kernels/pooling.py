"""Weighted sums in a fixed order, for teams of threads (see `team`). A frame is an item."""

from fleeting.kernels.spec import BINS, TERMS, DeviceArray
from fleeting.kernels.team import (
    BLOCK_LANES,
    BLOCK_ROWS,
    block_count,
    block_index,
    i32,
    thread_index,
    thread_lane,
    thread_row,
    zero,
)


def add_tiles(out: DeviceArray, histograms: DeviceArray, starts: DeviceArray) -> None:
    """Add tile histograms up by region."""
    for t in range(block_index(), i32(out.shape[0]), block_count()):
        for region in range(thread_row(), i32(out.shape[1]), BLOCK_ROWS):
            for k in range(thread_lane(), BINS, BLOCK_LANES):
                total = zero()
                for index in range(starts[region], starts[region + 1]):
                    total += histograms[t, index, k]
                out[t, region, k] = total


def pool_cells(
    out: DeviceArray, cells: DeviceArray, starts: DeviceArray, members: DeviceArray, weights: DeviceArray
) -> None:
    """Sum (frames, terms, cells) into (frames, sites, terms), by a sparse matrix stored row by row.

    A thread takes half of the terms at once, so that their sums need not wait for one another.
    """
    for t in range(block_index(), i32(out.shape[0]), block_count()):
        for item in range(thread_index(), 2 * i32(out.shape[1]), BLOCK_ROWS * BLOCK_LANES):
            site, at, values = item >> 1, (item & 1) * (TERMS // 2), cells[t]
            a, b, c, d, e = zero(), zero(), zero(), zero(), zero()
            for k in range(starts[site], starts[site + 1]):
                cell, weight = members[k], weights[k]
                a, b = a + weight * values[at, cell], b + weight * values[at + 1, cell]
                c, d = c + weight * values[at + 2, cell], d + weight * values[at + 3, cell]
                e += weight * values[at + 4, cell]
            row = out[t, site]
            row[at], row[at + 1], row[at + 2], row[at + 3], row[at + 4] = a, b, c, d, e

"""Small dense linear algebra, compiled with Numba.

NumPy's own would do the same, but BLAS starts threads and rounds differently for each number of them. These kernels
run on the caller's thread and always give the same bits, which is what lets a replay repeat a live session.
"""

from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import allow_reordering, dot, zero


@kernel
def combine_rows(out: Float32Array, rows: Float32Array, weights: Float64Array) -> None:
    """Set `out` to the weighted sum of `rows`."""
    for i in range(len(out)):
        out[i] = 0
    for k in range(len(rows)):
        row = rows[k]
        weight = rows.dtype.type(weights[k])
        for i in range(len(out)):
            out[i] += weight * row[i]


@kernel
def dot_rows(out: Float64Array, rows: Float32Array, vector: Float32Array) -> None:
    """Set `out` to each row's dot product with `vector`."""
    for k in range(len(rows)):
        out[k] = dot(rows[k], vector)


def _dot_block(out: Float64Array, left: Float32Array, right: Float32Array, i: int, j: int) -> None:
    """Fill a block of 2 by 4 dot products. Eight sums at once need less than half the loads of one at a time."""
    a = left[i]
    b = left[i + 1]
    p = right[j]
    q = right[j + 1]
    r = right[j + 2]
    s = right[j + 3]
    ap = zero()
    aq = zero()
    ar = zero()
    az = zero()
    bp = zero()
    bq = zero()
    br = zero()
    bz = zero()
    for k in range(len(a)):
        ap += a[k] * p[k]
        aq += a[k] * q[k]
        ar += a[k] * r[k]
        az += a[k] * s[k]
        bp += b[k] * p[k]
        bq += b[k] * q[k]
        br += b[k] * r[k]
        bz += b[k] * s[k]
    out[i, j] = ap
    out[i, j + 1] = aq
    out[i, j + 2] = ar
    out[i, j + 3] = az
    out[i + 1, j] = bp
    out[i + 1, j + 1] = bq
    out[i + 1, j + 2] = br
    out[i + 1, j + 3] = bz


allow_reordering(_dot_block)


@kernel
def symmetric_product(out: Float64Array, left: Float32Array, right: Float32Array) -> None:
    """Set `out` to `left @ right.T`, which the caller knows to be symmetric. Its size is a multiple of 4."""
    for j in range(0, len(out), 4):
        for i in range(j, len(out), 2):
            _dot_block(out, left, right, i, j)
    for i in range(len(out)):
        for j in range(i):
            out[j, i] = out[i, j]


@kernel
def invert(matrix: Float64Array) -> None:
    """Invert a positive definite matrix in place, by Gauss-Jordan elimination."""
    size = len(matrix)
    for i in range(size):
        pivot_row = matrix[i]
        scale = 1 / pivot_row[i]
        pivot_row[i] = 1
        for k in range(size):
            pivot_row[k] *= scale
        for j in range(size):
            if j != i:
                row = matrix[j]
                factor = row[i]
                row[i] = 0
                for k in range(size):
                    row[k] -= factor * pivot_row[k]

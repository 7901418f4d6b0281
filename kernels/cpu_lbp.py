"""LBP-TOP on the CPU. A strip of rows is coded in one vectorised run, and counted while it is in cache."""

from fleeting.kernels.cpu_jit import kernel
from fleeting.kernels.patterns import RADIUS, code, unsigned
from fleeting.kernels.spec import DeviceArray


def _code_run(out: DeviceArray, pixels: DeviceArray, start: int, across: int, down: int, ring: DeviceArray) -> None:
    radius, near, a, b, c = ring
    for i in range(len(out)):
        out[i] = code(pixels, start + i, across, down, radius, near, a, b, c)


def _count_run(counts: DeviceArray, codes: DeviceArray, start: int, stop: int, bins: DeviceArray) -> None:
    xy, xt, yt = counts[0], counts[1], counts[2]
    for i in range(unsigned(start), unsigned(stop)):
        xy[bins[codes[0, i]]] += 1
        xt[bins[codes[1, i]]] += 1
        yt[bins[codes[2, i]]] += 1


@kernel
def _count_on_cpu(
    counts: DeviceArray, pixels: DeviceArray, height: int, width: int, plan: DeviceArray, codes: DeviceArray
) -> None:
    """Add one flat clip to `counts` (rows, columns, spans, planes, patterns). Each `along` holds the blocks' edges."""
    along_y, along_x, along_t, ring, bins = plan
    edge = ring[RADIUS]
    for row in range(len(along_y) - 1):
        rows = along_y[row + 1] - along_y[row]
        size = rows * width - 2 * edge  # the margins between rows are coded too, and not counted
        for span in range(len(along_t) - 1):
            for t in range(along_t[span], along_t[span + 1]):
                start = (t * height + along_y[row]) * width + edge
                _code_run(codes[0, :size], pixels, start, 1, width, ring)
                _code_run(codes[1, :size], pixels, start, 1, height * width, ring)
                _code_run(codes[2, :size], pixels, start, width, height * width, ring)
                for column in range(len(along_x) - 1):
                    for y in range(rows):
                        at = y * width - edge
                        _count_run(
                            counts[row, column, span], codes, at + along_x[column], at + along_x[column + 1], bins
                        )

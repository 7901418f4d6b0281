"""The least time that each kernel could take, from the bytes that it must move and the operations that it must do."""

import numpy as np

from benchmarks.harness import best_s, row
from fleeting.analysis.face.masks import PATCH, RegionLayout, head_model
from fleeting.analysis.tracking.flow import OpticalFlow
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import zeros
from fleeting.kernels.backends.simd import WIDTH, total
from fleeting.kernels.hog3d.descriptor import CellPooler, RegionHistograms
from fleeting.kernels.params import FIT_SIZE, DescriptorParams
from fleeting.kernels.stabilize import Stabilizer

# Operations an item. A multiply-add, a comparison or a root is one, and loads, stores and indices are none.
SMOOTHING = 3 * 7  # symmetric filters of 7 taps
BINNING = 4 + 3 * 11  # three differences and a scale; a plane's square, root, seven comparisons and a sum
CELLS = 4 + 10
PATTERNS = 3 * (4 * 4 + 8 * 2 + 2)  # in each plane: four bilinear samples, eight bits, and a count
SAMPLING = 6 + 4 + 6 + 1  # the place, its clamps, the blend and the gain
ALIGNING = SAMPLING + 14
PYRAMID = 4 + (8 + 4) / 4  # a pixel of the face's box
FOLLOWING = 50 + 72 * 2 + 14  # a flow point: its flow, its part in the head's fit, and its step


@kernel
def _multiply_add(out, turns):
    a = b = c = d = e = f = g = h = i = j = k = m = zeros()
    for n in range(12):
        a, b, c, d, e, f, g, h, i, j, k, m = b, c, d, e, f, g, h, i, j, k, m, a + out[n]
    for _ in range(turns):
        a = a * 0.5 + 1
        b = b * 0.5 + 1
        c = c * 0.5 + 1
        d = d * 0.5 + 1
        e = e * 0.5 + 1
        f = f * 0.5 + 1
        g = g * 0.5 + 1
        h = h * 0.5 + 1
        i = i * 0.5 + 1
        j = j * 0.5 + 1
        k = k * 0.5 + 1
        m = m * 0.5 + 1
    out[0] = total(a + b + c + d + e + f + g + h + i + j + k + m)


class Floors:
    """Measures the ceilings of a GPU, or of one core: a large copy, and float32 multiply-adds."""

    def __init__(self, backend):
        xp = backend.xp
        self._backend = backend
        self.finish = xp.cuda.Device().synchronize if backend.name == "cuda" else lambda: None
        source, copy = xp.ones((2, 1 << (28 if backend.name == "cuda" else 25)), np.float32)
        self.bytes_s = 2 * source.nbytes / self.seconds(lambda: xp.copyto(copy, source))
        if backend.name == "cuda":
            square = xp.random.default_rng(0).random((8192, 8192), np.float32)
            self.operations_s = 8192**3 / self.seconds(lambda: square @ square)
        else:
            self.operations_s = 12e6 * WIDTH / self.seconds(lambda: _multiply_add(source[:12], 10**6))
        row("ceilings", f"{self.bytes_s / 1e9:,.0f} GB/s", f"{self.operations_s / 1e9:,.0f} G multiply-adds a second")

    def seconds(self, work, repeats=5):
        return best_s(lambda: (work(), self.finish()), repeats)

    def report(self, name, work, items, unit, size, operations):
        """`size` and `operations` are those of one item. Returns the items a second."""
        taken = self.seconds(work) / items
        floors = (size / self.bytes_s, operations / self.operations_s)
        bound = "bytes" if floors[0] > floors[1] else "operations"
        row(name, f"{1 / taken:,.0f} {unit}/s", f"{taken / max(floors):.1f}x the floor that its {bound} set")
        return 1 / taken

    def stages(self, frames, face, fps):
        """The pipeline's own kernels, on one batch of frames that are in the backend's memory."""
        backend = self._backend
        count = len(frames)
        area = PATCH[0] * PATCH[1]
        head = head_model(face, fps)
        layout = RegionLayout.of(face.shape)
        box = area * (face.eye_px / 64) ** 2
        steadier = Stabilizer(backend, head, face.pose.astype(np.float32), 1 / 255)
        patches, fits = (backend.xp.empty((count, *shape), np.float32) for shape in (PATCH, (FIT_SIZE,)))
        frames = backend.xp.concatenate([frames[: count // 2], frames[: count // 2][::-1]])  # so that they loop
        operations = box * PYRAMID + area * (SAMPLING + len(head.tolerances) * ALIGNING / 4)
        self.report("steadying", lambda: steadier(frames, patches, fits), count, "frames", box + 4 * area, operations)
        describe = RegionHistograms(backend, PATCH, patches.dtype, DescriptorParams(), layout.masks, cells=True)
        cells = describe(patches, 0, count)[1]
        pool = CellPooler(backend, layout.windows)
        operations = area * (SMOOTHING + CELLS) + sum(mask.weights.size for mask in layout.masks) * BINNING
        size = 4 * area + cells[0].nbytes
        self.report("bins and cells", lambda: describe(patches, 0, count), count, "frames", size, operations)
        self.report("pooling", lambda: pool(cells), count, "frames", cells[0].nbytes, 10 * (layout.windows > 0).sum())
        if backend.name == "cpu":  # the optical flow runs on the host, so a GPU's ceilings do not apply to it
            sums = pool(cells)
            flow = OpticalFlow(fps)
            operations = len(layout.places) * FOLLOWING
            self.report(
                "optical flow", lambda: flow.push(sums, layout.places), count, "frames", sums[0].nbytes, operations
            )

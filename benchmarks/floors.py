"""Times a kernel against its floor: the least time that its bytes and its operations could take on this hardware."""

import numpy as np

from benchmarks.harness import best_time_s, print_row
from fleeting.analysis.face.masks import PATCH_SHAPE, RegionLayout, make_head_model
from fleeting.analysis.tracking.flow import OpticalFlow
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import zero_vector
from fleeting.kernels.backends.simd import WIDTH, sum_lanes
from fleeting.kernels.hog3d.descriptor import CellPooler, RegionHistograms
from fleeting.kernels.params import FIT_SIZE, TERMS, DescriptorParams
from fleeting.kernels.stabilize import Stabilizer

# Operations per pixel. A multiply-add, a comparison or a square root counts as one. Loads, stores and indices are free.
SMOOTHING = 3 * 7  # three filters of 7 taps
BINNING = 4 + 3 * 11  # three differences and a scale; then in each plane a square, a root, seven comparisons and a sum
CELL_SUMS = 4 + 10
LBP_CODING = 3 * (4 * 4 + 8 * 2 + 2)  # in each plane: four bilinear samples, eight bits, and a count
SAMPLING = 6 + 4 + 6 + 1  # the position, its clamps, the blend and the gain
REGISTRATION = SAMPLING + 14
PYRAMID = 4 + (8 + 4) / 4  # per pixel of the face's box
OPTICAL_FLOW = 50 + 72 * 2 + 14  # per flow point: its flow, its part in the head's fit, and its step

CHAINS = 12  # of multiply-adds in `_multiply_add`


@kernel
def _multiply_add(values, turns):
    """Run independent chains of multiply-adds in registers, enough of them to keep a core's arithmetic units full."""
    a = zero_vector() + values[0]
    b = zero_vector() + values[1]
    c = zero_vector() + values[2]
    d = zero_vector() + values[3]
    e = zero_vector() + values[4]
    f = zero_vector() + values[5]
    g = zero_vector() + values[6]
    h = zero_vector() + values[7]
    i = zero_vector() + values[8]
    j = zero_vector() + values[9]
    k = zero_vector() + values[10]
    m = zero_vector() + values[11]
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
    values[0] = sum_lanes(a + b + c + d + e + f + g + h + i + j + k + m)


class Floors:
    """Measures the ceilings of a GPU or of one core, by a large copy and by float32 multiply-adds."""

    def __init__(self, backend):
        xp = backend.xp
        self._backend = backend
        self._on_gpu = backend.name == "cuda"
        source, copy = xp.ones((2, 1 << (28 if self._on_gpu else 25)), np.float32)
        self.bytes_per_s = 2 * source.nbytes / self.seconds(lambda: xp.copyto(copy, source))
        if self._on_gpu:
            side = 8192
            square = xp.random.default_rng(0).random((side, side), np.float32)
            self.operations_per_s = side**3 / self.seconds(lambda: square @ square)
        else:
            turns = 10**6
            self.operations_per_s = CHAINS * turns * WIDTH / self.seconds(lambda: _multiply_add(source[:CHAINS], turns))
        arithmetic = f"{self.operations_per_s / 1e9:,.0f} G multiply-adds a second"
        print_row("ceilings", f"{self.bytes_per_s / 1e9:,.0f} GB/s", arithmetic)

    def seconds(self, work, repeats=5):
        """Return the best time of `work`, including what it leaves running on a GPU."""

        def work_and_wait():
            work()
            if self._on_gpu:
                self._backend.xp.cuda.Device().synchronize()

        return best_time_s(work_and_wait, repeats)

    def report(self, name, work, *, items, nbytes, operations, unit="frames"):
        """Time `work`, print its rate beside its floor, and return the rate. `nbytes` and `operations` are per item."""
        item_s = self.seconds(work) / items
        memory_floor_s = nbytes / self.bytes_per_s
        arithmetic_floor_s = operations / self.operations_per_s
        bound = "bytes" if memory_floor_s > arithmetic_floor_s else "operations"
        ratio = item_s / max(memory_floor_s, arithmetic_floor_s)
        print_row(name, f"{1 / item_s:,.0f} {unit}/s", f"{ratio:.1f}x the floor that its {bound} set")
        return 1 / item_s

    def report_pipeline_stages(self, frames, face, fps):
        """Report each of the pipeline's kernels, on one batch of frames that are already in device memory."""
        backend = self._backend
        count = len(frames)
        forwards = frames[: count // 2]
        frames = backend.xp.concatenate([forwards, forwards[::-1]])  # so that they loop with no jump
        patch_pixels = PATCH_SHAPE[0] * PATCH_SHAPE[1]
        face_pixels = patch_pixels * (face.eye_px / 64) ** 2
        head = make_head_model(face, fps)
        layout = RegionLayout.from_shape(face.shape)

        stabilizer = Stabilizer(backend, head, face.pose.astype(np.float32), 1 / 255)
        patches = backend.xp.empty((count, *PATCH_SHAPE), np.float32)
        fits = backend.xp.empty((count, FIT_SIZE), np.float32)
        self.report(
            "stabilizing",
            lambda: stabilizer(frames, patches, fits),
            items=count,
            nbytes=face_pixels + patches[0].nbytes,
            operations=face_pixels * PYRAMID + patch_pixels * (SAMPLING + len(head.tolerances) * REGISTRATION / 4),
        )

        describe = RegionHistograms(
            backend, PATCH_SHAPE, patches.dtype, DescriptorParams(), masks=layout.masks, cells=True
        )
        _, cells = describe(patches, 0, count)
        region_pixels = sum(mask.weights.size for mask in layout.masks)
        self.report(
            "bins and cells",
            lambda: describe(patches, 0, count),
            items=count,
            nbytes=patches[0].nbytes + cells[0].nbytes,
            operations=patch_pixels * (SMOOTHING + CELL_SUMS) + region_pixels * BINNING,
        )

        pool = CellPooler(backend, layout.windows)
        self.report(
            "pooling",
            lambda: pool(cells),
            items=count,
            nbytes=cells[0].nbytes,
            operations=TERMS * (layout.windows > 0).sum(),
        )

        if not self._on_gpu:  # the optical flow runs on the host, so a GPU's ceilings do not apply to it
            sums = pool(cells)
            flow = OpticalFlow(fps)
            self.report(
                "optical flow",
                lambda: flow.push(sums, layout.design_matrix),
                items=count,
                nbytes=sums[0].nbytes,
                operations=len(layout.design_matrix) * OPTICAL_FLOW,
            )

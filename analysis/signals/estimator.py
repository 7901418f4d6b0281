"""Gives every measured frame its raw signals.

The face is measured against its reference images in *steps*, 24 to 48 times a second, on the mean of the stabilized
patches since the last step. Between steps, the optical flow carries the signals on from frame to frame. The flow is
only ever summed over one step, so its errors do not build up.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import PITCH, YAW, Face
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.signals.columns import MOVEMENTS, RAW_SIZE, REFERENCE, SIGNAL_COLUMNS, SPEAKING
from fleeting.analysis.signals.model import load_signal_model
from fleeting.analysis.signals.occlusion import NEEDED_REGIONS
from fleeting.analysis.signals.steps import StepMeasurer
from fleeting.analysis.spotter import SpotterOutput
from fleeting.analysis.tracking.measurements import Measurements, Snapshot
from fleeting.arrays import DeviceArray, Float32Array, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import dot


class SignalEstimator:
    """Follows one person. It is causal, and its results do not depend on the size of the chunks."""

    def __init__(self, backend: Backend, landmarker: FaceLandmarker, fps: float) -> None:
        self._backend = backend
        self._landmarker = landmarker
        self._fps = fps
        self._model = load_signal_model()
        self._measurer: StepMeasurer | None = None
        self._first_frame = 0
        self._step_row = np.full(RAW_SIZE, np.nan, np.float32)
        self._hidden = np.zeros(len(NEEDED_REGIONS), bool)
        self._flow_movements = np.zeros(MOVEMENTS.stop)  # the flow's own sum of the MOVEMENTS, from any origin
        self._flow_at_step = np.zeros(MOVEMENTS.stop)
        self._begin_step()

    def end_segment(self) -> None:
        """Prepare for a new segment of the same person."""
        self._begin_step()
        if self._measurer:
            self._measurer.start_segment()

    def push(self, measured: Measurements, spotted: SpotterOutput) -> Float32Array:
        """Return the (frames, RAW_SIZE) raw signals of the next frames."""
        assert measured.aligned_face
        count = len(measured.times_s)
        flow_movements = np.empty((count, MOVEMENTS.stop))
        steps = np.ascontiguousarray(measured.flow[:, :, :2]).reshape(count, -1)
        _sum_flow(flow_movements, self._flow_movements, steps, self._model.flow_readout)

        raw = np.empty((count, RAW_SIZE), np.float32)
        hidden = ~measured.in_view
        start = 0  # of the frames that have not been added to a step
        filled = 0
        for snapshot in [*measured.aligned_face.snapshots, None]:
            stop = count if snapshot is None else snapshot.frame - measured.first_frame
            raw[filled:stop] = self._step_row
            raw[filled:stop, MOVEMENTS] += flow_movements[filled:stop] - self._flow_at_step
            hidden[filled:stop] |= self._hidden
            filled = stop
            for index in range(start, min(stop + 1, count)):
                self._add_to_step(measured.aligned_face.patches[index], flow_movements[index], measured.head[index])
            start = stop + 1
            if snapshot is not None:
                face = Face(measured.aligned_face.shape, measured.poses[stop].astype(float))
                self._end_step(snapshot, face, spotted.covered[stop])

        if spotted.speaking is not None:
            raw[:, SPEAKING] = spotted.speaking
        if hidden.any():
            raw[:, : len(SIGNAL_COLUMNS)][hidden @ NEEDED_REGIONS] = np.nan
        return raw

    def _begin_step(self) -> None:
        self._frames_in_step = 0
        self._flow_total = np.zeros(MOVEMENTS.stop)
        self._angles_total_deg = np.zeros(2)

    def _add_to_step(self, patch: DeviceArray, flow_movements: Float64Array, head: Float64Array) -> None:
        if self._frames_in_step:
            self._patch_total += patch
        else:
            self._patch_total: DeviceArray = patch.copy()
        self._frames_in_step += 1
        self._flow_total += flow_movements
        self._angles_total_deg += head[YAW : PITCH + 1]

    def _end_step(self, snapshot: Snapshot, face: Face, looks_covered: NDArray[np.bool_]) -> None:
        """Measure the mean of the step's patches, which shows the face as it was on average over the step."""
        count = self._frames_in_step
        patch = self._backend.to_host(self._patch_total) / np.float32(count)
        angles_deg = self._angles_total_deg / count
        self._flow_at_step = self._flow_total / count
        self._begin_step()

        place_landmarks = partial(self._landmarker.refine, snapshot.pixels, face.points - snapshot.corner)
        if self._measurer is None:
            points = place_landmarks()
            shape = face.shape if points is None else Face.fit_to_shape(points, face.shape).shape
            self._measurer = StepMeasurer(self._model, patch, shape, angles_deg)
            self._first_frame = snapshot.frame
        self._step_row = self._measurer.measure(
            patch,
            place_landmarks=place_landmarks,
            angles_deg=angles_deg,
            looks_covered=looks_covered,
            step_s=count / self._fps,
        )
        self._step_row[REFERENCE] = self._first_frame
        self._hidden = self._measurer.hidden


@kernel
def _sum_flow(out: Float64Array, total: Float64Array, steps: Float32Array, readout: Float32Array) -> None:
    """Add each frame's flow, read as MOVEMENTS, to `total`, and fill `out` with that total after each frame."""
    for t in range(len(steps)):
        for k in range(len(total)):
            total[k] += dot(readout[k], steps[t])
            out[t, k] = total[k]

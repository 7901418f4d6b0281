"""Measures one face over one unbroken run of frames."""

from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import EYE_PX, Face, head_pose, project
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.face.masks import head_model
from fleeting.analysis.settings import Settings, Status, pose_status
from fleeting.analysis.tracking.drift import (
    DriftCorrector,
    DriftUpdate,
    ImagingConditions,
    MeasurementLayout,
    skin_level_and_noise,
)
from fleeting.analysis.tracking.flow import OpticalFlow
from fleeting.analysis.tracking.identity import IdentityMatcher
from fleeting.arrays import DeviceArray, Float32Array, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.batch import BatchProcessor, BatchResult
from fleeting.kernels.params import GAIN, MEAN_LEVEL, MISMATCH, Mask

LOST_MISMATCH = 0.7  # a followed face scores under 0.3, and a cut to anything else over 0.9
ZOOMED = 1.45  # a face that grows or shrinks by this factor starts a new segment, sampled to suit
SLACK = 1.05


@dataclass(frozen=True)
class AlignedFace:
    """The pixels behind some measurements. `patches` is good only until the next measurements are asked for."""

    patches: DeviceArray  # (frames, *PATCH) float32, in the backend's memory
    shape: Float64Array  # the landmarks that the regions were laid on, in eye distances
    masks: list[Mask]
    conditions: ImagingConditions


@dataclass(frozen=True)
class Measurements:
    """Consecutive frames of one segment."""

    first_frame: int
    times_s: Float64Array
    poses: Float32Array  # (frames, 2, 4)
    bins: Float32Array  # (frames, regions, 32)
    flow: Float32Array  # (frames, flow points, FLOW_CHANNELS)
    displacements: Float32Array  # (frames, regions, 2), in eye distances from neutral
    in_view: NDArray[np.bool_]  # (frames, regions)
    centres: Float32Array  # (frames, regions, 2), in the frame
    aligned_face: AlignedFace | None = None

    @cached_property
    def head(self) -> Float64Array:
        return head_pose(self.poses)


PER_FRAME = "times_s", "poses", "bins", "flow", "displacements", "in_view", "centres"


class Segment:
    """Results depend only on frame counts: every decision is taken at a fixed frame, whatever the chunks were."""

    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        fps: float,
        landmarker: FaceLandmarker,
        lock: IdentityMatcher,
        worker: Executor,
        face: Face,
        frame: NDArray[Any],
        first_frame: int,
    ) -> None:
        self._settings = settings
        self._lock = lock
        self._worker = worker
        self._first_frame = first_frame
        self._frame_size = np.array(frame.shape[::-1])
        self._eye_px = face.eye_px
        head = head_model(face, fps)
        (level, noise) = skin_level_and_noise(frame, face)
        self._checker = DriftCorrector(
            landmarker, settings, ImagingConditions(fps, self._eye_px, head.halvings, noise), face, head.key_frames
        )
        self._measurer = BatchProcessor(backend, head, face.pose.astype(np.float32), MEAN_LEVEL / level, frame)
        self._optical_flow = OpticalFlow(fps)
        self._adopt(self._checker.plan)
        self._none = frame[None][:0].copy()
        self._check: Future[DriftUpdate | None] | None = None
        self._steadied = self._described = 0
        self._lost = False
        self._times = np.empty(0)  # of the frames that have been started, and not yet described

    def _adopt(self, plan: MeasurementLayout) -> None:
        self._plan = plan
        self._measurer.lay_out(plan.descriptor, plan.layout.masks, plan.layout.windows)

    def push(self, frames: NDArray[Any], times_s: Float64Array) -> Generator[Measurements, None, tuple[int, Status]]:
        """Returns how many of `frames` it took, and OK unless the next one is lost.

        They go in batches, which end where landmarks are due. Each is handed on while the backend works on the next.
        """
        taken = 0
        status = Status.OK
        batch = self._batch(frames, self._steadied)
        waiting: Callable[[], Measurements] | None = None
        try:
            while batch is not None and status is Status.OK:
                if self._lost:
                    status = Status.NO_FACE
                    break
                following = self._batch(frames[taken + len(batch) :], self._steadied + len(batch))
                self._start(batch, times_s[taken : taken + len(batch)], following)
                if waiting:
                    yield waiting()
                good, status, pose, waiting = self._collect()
                if waiting and following is None:
                    yield waiting()  # before the worker is woken, which would delay a live frame's result
                    waiting = None
                if status is Status.OK and self._steadied % self._checker.every == 0:
                    self._turn(batch[-1], pose)
                taken = taken + good
                batch = following
        finally:
            if batch is not None:
                self._measurer.close()
        if waiting:
            yield waiting()
        return taken, status

    def finish(self) -> Measurements | None:
        """The frames that the filter was holding back."""
        if self._check:
            self._check.result()  # the finder must be free for the next search
        if not len(self._times):
            return None
        self._start(self._none, self._times[:0])
        return self._claim(self._measurer.result(), len(self._times))()

    def _start(self, frames: NDArray[Any], times_s: Float64Array, following: NDArray[Any] | None = None) -> None:
        self._measurer.start(frames, following)
        self._times = np.concatenate([self._times, times_s])

    def _batch(self, frames: NDArray[Any], first: int) -> NDArray[Any] | None:
        size = min(self._checker.every - first % self._checker.every, self._measurer.most_frames)
        return frames[:size] if len(frames) else None

    def _collect(self) -> tuple[int, Status, Float32Array, Callable[[], Measurements] | None]:
        """How many frames of the batch held, the status after them, the last pose, and what can now be measured."""
        batch = self._measurer.result()
        poses = batch.new_fits[:, :GAIN].reshape(-1, 2, 4)
        statuses = self._statuses(poses, batch.new_fits[:, MISMATCH])
        good = int(np.argmax(statuses != Status.OK)) if statuses.any() else len(poses)
        self._steadied += good
        status = Status.OK
        count = len(batch.bins)
        if spoilt := len(poses) - good:
            status = Status(int(statuses[good]))
            count = self._measurer.take_back(spoilt)
            self._times = self._times[:-spoilt]
        return good, status, poses[-1], self._claim(batch, count) if count else None

    def _statuses(self, poses: Float32Array, mismatch: Float32Array) -> NDArray[np.int_]:
        head = head_pose(poses)
        zoom = head[:, EYE_PX] / self._eye_px
        inside = ((head[:, :2] >= 0) & (head[:, :2] < self._frame_size)).all(1)
        held = (mismatch < LOST_MISMATCH) & (zoom < ZOOMED) & (zoom > 1 / ZOOMED) & inside
        held[0] |= self._steadied == 0  # the first frame has no key to match
        return np.where(held, pose_status(head, self._settings, SLACK), int(Status.NO_FACE))

    def _turn(self, frame: NDArray[Any], pose: Float32Array) -> None:
        """Obey the last period's landmarks, however long the worker took over them, and ask for this one's."""
        check = self._check.result() if self._check else None
        self._lost = self._check is not None and check is None
        self._check = None if self._lost else self._worker.submit(self._checker, frame.copy(), pose.astype(float))
        if check:
            self._measurer.glide(check.glide)
            self._lock.remember(check.look)
            if check.plan is not self._plan:
                self._adopt(check.plan)

    def _claim(self, batch: BatchResult, count: int) -> Callable[[], Measurements]:
        """Take a batch's first frames off those that are held back. The work on them is left for later."""
        first_frame = self._first_frame + self._described
        plan = self._plan
        times_s = self._times[:count]
        poses = batch.fits[:count, :GAIN].copy().reshape(-1, 2, 4)
        self._described = self._described + count
        self._times = self._times[count:]

        def measured() -> Measurements:
            flow, displacements = self._optical_flow.push(batch.sums[:count], plan.layout.places)
            centres, in_view = project(plan.layout.regions, poses, self._frame_size)
            return Measurements(
                first_frame,
                times_s,
                poses,
                batch.bins[:count],
                flow,
                displacements,
                in_view,
                centres,
                AlignedFace(batch.patches[:count], plan.shape, plan.layout.masks, plan.conditions),
            )

        return measured

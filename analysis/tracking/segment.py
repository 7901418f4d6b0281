"""Measures one segment: an unbroken run of frames in which one face is followed."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import CHIN_LANDMARKS, EYE_PX, RIGID_LANDMARKS, Face, project, to_head_columns
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.face.masks import make_head_model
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
from fleeting.analysis.tracking.measurements import AlignedFace, Measurements, Snapshot
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.batch import BatchProcessor, BatchResult
from fleeting.kernels.params import GAIN, MEAN_LEVEL, MISMATCH

MAX_MISMATCH = 0.7  # with the key frame. A followed face scores under 0.3, and a cut to anything else over 0.9
MAX_ZOOM = 1.45  # a face that grows or shrinks by this factor starts a new segment, which is sampled to suit its size
MIN_SNAPSHOT_HZ = 24
SNAPSHOT_MARGIN = 0.35  # on each side of the landmarks, as a fraction of the face's size
POSE_SLACK = 1.05  # a followed face may pass the settings' limits by this factor, so that its status does not flicker


@dataclass(frozen=True)
class _PendingFrames:
    """Frames that the backend has described, and that the host has yet to turn into `Measurements`."""

    first_frame: int
    times_s: Float64Array
    result: BatchResult  # it begins with these frames, and may go on to some that were discarded
    layout: MeasurementLayout  # the one that they were described with


class Segment:
    """Follows and measures a `face` that was found in `frame`, until it is lost.

    Three things go on at once. The backend stabilizes and describes a batch of frames, the caller's thread works on the
    batch before it, and `worker` checks the pose against fresh landmarks. Even so, every decision is taken at a fixed
    frame, so the results depend neither on timing nor on the sizes of the chunks.
    """

    def __init__(
        self,
        face: Face,
        frame: NDArray[Any],
        first_frame: int,
        *,
        backend: Backend,
        settings: Settings,
        fps: float,
        landmarker: FaceLandmarker,
        identity: IdentityMatcher,
        worker: Executor,
    ) -> None:
        self._settings = settings
        self._identity = identity
        self._worker = worker
        self._frame_size = np.array(frame.shape[::-1])
        self._first_eye_px = face.eye_px
        self._no_frames = frame[None][:0].copy()

        head = make_head_model(face, fps)
        level, noise = skin_level_and_noise(frame, face)
        conditions = ImagingConditions(fps, face.eye_px, head.halvings, noise)
        self._corrector = DriftCorrector(landmarker, settings, conditions, face=face, key_frames=head.key_period)
        self._processor = BatchProcessor(
            backend, head, pose=face.pose.astype(np.float32), gain=MEAN_LEVEL / level, frame=frame
        )
        self._optical_flow = OpticalFlow(fps)
        self._set_layout(self._corrector.layout)

        self._landmark_check: Future[DriftUpdate | None] | None = None
        self._landmarks_lost = False
        self._frames_stabilized = 0
        # The frames that the backend has been given and has not yet described: the first one's number, and their times.
        self._held_back_frame = first_frame
        self._held_back_s = np.empty(0)
        self._first_frame = first_frame
        self._frames_per_snapshot = max(1, int(fps / MIN_SNAPSHOT_HZ))
        self._snapshots = deque[Snapshot]()  # of frames that have not been measured yet

    def push(self, frames: NDArray[Any], times_s: Float64Array) -> Generator[Measurements, None, tuple[int, Status]]:
        """Yield the measurements that these frames complete.

        The generator's return value is how many of the frames belong to the segment, and a status. Unless that is OK,
        it says why the face was lost in the next frame, and the segment must be finished.
        """
        taken = 0
        status = Status.OK
        batch = self._next_batch(frames, self._frames_stabilized)
        pending: _PendingFrames | None = None
        try:
            while batch is not None and status is Status.OK:
                if self._landmarks_lost:
                    status = Status.NO_FACE
                    break
                stop = taken + len(batch)
                following = self._next_batch(frames[stop:], self._frames_stabilized + len(batch))
                self._processor.start(batch, following)
                self._held_back_s = np.concatenate([self._held_back_s, times_s[taken:stop]])
                if pending:
                    yield self._measure(pending)  # the batch before, while the backend works on this one

                result = self._processor.result()
                followed, status = self._count_followed(result.new_fits)
                self._take_snapshots(batch[:followed], _poses_of(result.new_fits))
                pending = self._accept(result, followed)
                if pending and following is None:
                    yield self._measure(pending)  # before the worker is woken, which would delay a live frame's result
                    pending = None
                if status is Status.OK and self._frames_stabilized % self._corrector.frames_per_check == 0:
                    self._check_landmarks(batch[-1], _poses_of(result.new_fits)[-1])
                taken += followed
                batch = following
        finally:
            if batch is not None:  # the loop ended early, so an upload may still be reading `frames`
                self._processor.close()
        if pending:
            yield self._measure(pending)
        return taken, status

    def finish(self) -> Measurements | None:
        """Return the measurements of the frames that the temporal filter was holding back, if there are any."""
        if self._landmark_check:
            self._landmark_check.result()  # the landmarker must be free for the next search
        if not len(self._held_back_s):
            return None
        self._processor.start(self._no_frames)
        return self._measure(self._release(self._processor.result(), len(self._held_back_s)))

    def _set_layout(self, layout: MeasurementLayout) -> None:
        self._layout = layout
        self._processor.set_layout(layout.descriptor, layout.rois.masks, layout.rois.windows)

    def _next_batch(self, frames: NDArray[Any], frames_before: int) -> NDArray[Any] | None:
        """Return as many of `frames` as one batch may have. A batch ends where a landmark check is due."""
        if not len(frames):
            return None
        until_check = self._corrector.frames_per_check - frames_before % self._corrector.frames_per_check
        return frames[: min(until_check, self._processor.max_frames)]

    def _count_followed(self, fits: Float32Array) -> tuple[int, Status]:
        """Return for how many of a batch's frames the face was followed, and OK or the reason why it was then lost."""
        head = to_head_columns(_poses_of(fits))
        zoom = head[:, EYE_PX] / self._first_eye_px
        inside = ((head[:, :2] >= 0) & (head[:, :2] < self._frame_size)).all(1)
        followed = (fits[:, MISMATCH] < MAX_MISMATCH) & (zoom < MAX_ZOOM) & (zoom > 1 / MAX_ZOOM) & inside
        if self._frames_stabilized == 0:
            followed[0] = True  # the first frame has no key frame to match
        statuses = np.where(followed, pose_status(head, self._settings, POSE_SLACK), int(Status.NO_FACE))
        if not statuses.any():  # OK is 0
            return len(fits), Status.OK
        first_lost = int(np.argmax(statuses != Status.OK))
        return first_lost, Status(int(statuses[first_lost]))

    def _take_snapshots(self, frames: NDArray[Any], poses: Float32Array) -> None:
        """Copy the face out of the frames that are due. The caller may reuse its frames before they are measured."""
        first_due = -self._frames_stabilized % self._frames_per_snapshot
        for index in range(first_due, len(frames), self._frames_per_snapshot):
            points = Face(self._layout.shape[RIGID_LANDMARKS + CHIN_LANDMARKS], poses[index]).points
            low = points.min(0)
            high = points.max(0)
            reach = (0.5 + SNAPSHOT_MARGIN) * (high - low).max()
            left, top = np.clip((low + high) / 2 - reach, 0, self._frame_size - 2).astype(int)
            right, bottom = np.maximum((low + high) / 2 + reach, (left + 2, top + 2)).astype(int)
            frame = self._first_frame + self._frames_stabilized + index
            self._snapshots.append(Snapshot(frame, frames[index, top:bottom, left:right].copy(), np.array([left, top])))

    def _accept(self, result: BatchResult, followed: int) -> _PendingFrames | None:
        """Keep the first `followed` frames of a batch and discard the rest. Return what can then be measured."""
        self._frames_stabilized += followed
        described = len(result.bins)
        lost = len(result.new_fits) - followed
        if lost:
            described = self._processor.discard_newest(lost)
            self._held_back_s = self._held_back_s[:-lost]
        return self._release(result, described) if described else None

    def _release(self, result: BatchResult, count: int) -> _PendingFrames:
        """Take the first `count` frames off those that were held back."""
        pending = _PendingFrames(self._held_back_frame, self._held_back_s[:count], result, self._layout)
        self._held_back_frame += count
        self._held_back_s = self._held_back_s[count:]
        return pending

    def _measure(self, pending: _PendingFrames) -> Measurements:
        """Do the host's part of the work. The optical flow has state, so all frames pass here once, in order."""
        count = len(pending.times_s)
        result = pending.result
        layout = pending.layout
        poses = _poses_of(result.fits[:count]).copy()
        flow, displacements = self._optical_flow.push(result.sums[:count], layout.rois.design_matrix)
        centres, in_view = project(layout.rois.region_centres, poses, self._frame_size)
        snapshots = []
        while self._snapshots and self._snapshots[0].frame < pending.first_frame + count:
            snapshots.append(self._snapshots.popleft())
        return Measurements(
            first_frame=pending.first_frame,
            times_s=pending.times_s,
            poses=poses,
            bins=result.bins[:count],
            flow=flow,
            displacements=displacements,
            in_view=in_view,
            centres=centres,
            aligned_face=AlignedFace(
                result.patches[:count], layout.shape, layout.rois.masks, layout.conditions, tuple(snapshots)
            ),
        )

    def _check_landmarks(self, frame: NDArray[Any], pose: Float32Array) -> None:
        """Start a landmark check of this frame, and apply the previous one, however long the worker takes over it."""
        update = None
        if self._landmark_check is not None:
            update = self._landmark_check.result()
            if update is None:
                self._landmarks_lost = True
                self._landmark_check = None
                return
        self._landmark_check = self._worker.submit(self._corrector.check, frame.copy(), pose.astype(float))
        if update is not None:
            self._processor.correct_drift(update.correction)
            self._identity.remember(update.appearance)
            if update.layout is not self._layout:
                self._set_layout(update.layout)


def _poses_of(fits: Float32Array) -> Float32Array:
    """Return the (frames, 2, 4) poses with which the stabilizer's fits begin."""
    return fits[:, :GAIN].reshape(-1, 2, 4)

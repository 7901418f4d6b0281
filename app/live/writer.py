"""Writes the folder of a live session: its recording, its results and its markers."""

import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from fleeting.analysis.coverage import RunStatistics
from fleeting.analysis.pipeline import Update, skipped_rows
from fleeting.app.engine import Engine
from fleeting.app.live.config import SessionConfig, make_session_folder, seconds_left, sync
from fleeting.camera.files.csv_log import CsvAppender
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.recorder import Recorder
from fleeting.camera.files.recording import BACKEND_CHANGES, CHOICES, HEADER, LOSSES, TIMES, VIDEO, Recording
from fleeting.camera.interface import CameraSettings, DeviceInfo
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.storage.results_writer import ResultsWriter
from fleeting.storage.run_info import PARTIAL_EVENTS, PARTIAL_FRAMES, RUN, RunInfo
from fleeting.storage.tables import MARKERS, Marker

# This file is deleted at the end, so that even a full disk has space for the list of lost frames.
BALLAST = ".ballast"
BALLAST_BYTES = 4 << 20
FRAME_SIZE_PERIOD_S = 5  # the size of a recorded frame is averaged over this long
FILES_TO_SYNC = HEADER, RUN, TIMES, LOSSES, CHOICES, BACKEND_CHANGES, MARKERS, PARTIAL_EVENTS, PARTIAL_FRAMES


class SessionWriter:
    """Makes a new folder in `out`, and holds its open files.

    `bytes_per_frame` is a first estimate of a recorded frame's size. `notify` is called with messages for the operator.
    """

    def __init__(
        self,
        out: Path,
        config: SessionConfig,
        *,
        engine: Engine,
        device_info: DeviceInfo,
        camera_settings: CameraSettings,
        bytes_per_frame: float,
        notify: Callable[[str], None],
    ) -> None:
        self.folder = make_session_folder(out, config.participant, config.condition).absolute()
        self._engine = engine
        self._fps = camera_settings.fps
        self._report_shows_face = config.pictures
        self._started_s = time.perf_counter()
        self._bytes_per_frame = bytes_per_frame
        # The recorder's totals when `_bytes_per_frame` was last estimated.
        self._frames_at_estimate = 0
        self._bytes_at_estimate = 0
        self._synced_videos: set[Path] = set()  # the files that are complete and on the disk

        metadata = {
            "participant": config.participant,
            "condition": config.condition,
            "started": datetime.now().astimezone().isoformat(),
            "started_host_s": time.perf_counter(),
            "camera": device_info._asdict(),
            "rotate": config.request.rotate,
            "video": config.record,
            "settings": asdict(engine.settings),
            "options": asdict(InputOptions(neutral=config.neutral, eye_distance_mm=config.eye_distance_mm)),
        }
        (self.folder / BALLAST).write_bytes(bytes(BALLAST_BYTES))
        self.markers = CsvAppender(self.folder / MARKERS, Marker._fields)
        self.recorder = Recorder(self.folder, camera_settings, metadata, notify)
        self._statistics = RunStatistics(self._fps)
        self._results = ResultsWriter(self.folder, self._run_info(Recording(self.folder)))

    def append(self, update: Update) -> None:
        """Store an update's rows and final events."""
        self._results.append(update)
        self._statistics.count(update)

    def seconds_left(self) -> float:
        """Return how much longer the disk can take frames of the size that recent ones had."""
        frames = self.recorder.frames
        video_bytes = self.recorder.bytes
        new_frames = frames - self._frames_at_estimate
        if new_frames > FRAME_SIZE_PERIOD_S * self._fps:
            self._bytes_per_frame = (video_bytes - self._bytes_at_estimate) / new_frames
            self._frames_at_estimate = frames
            self._bytes_at_estimate = video_bytes
        return seconds_left(self.folder, self._fps, self._bytes_per_frame, frames)

    def sync(self) -> None:
        """Force everything that has been written to the disk."""
        videos = sorted(set(self.folder.glob(f"{VIDEO}/*")) - self._synced_videos)
        sync(videos + [self.folder / name for name in FILES_TO_SYNC])
        self._synced_videos.update(videos[:-1])  # the last one may still grow

    def log_final_losses(self, ring: RingBuffer, lost: dict[str, int]) -> None:
        """Complete the list of lost frames. Call this once the recorder has ended."""
        (self.folder / BALLAST).unlink(missing_ok=True)
        self.recorder.log_final_losses(ring, lost)

    def complete(self, timings: dict[str, float]) -> RunInfo:
        """Write the final tables and run.json. Recorded frames that the analysis never reached get skipped rows."""
        recording = Recording(self.folder)
        first_without_row = self._statistics.frames
        for rows in skipped_rows(first_without_row, recording.records["time_s"][first_without_row:]):
            self.append(Update([rows]))
        run = self._run_info(recording)
        run = run.updated(timings=run.timings | timings)
        return self._results.complete(run, recording)

    def close(self) -> None:
        """Close every file."""
        self.markers.close()
        self.recorder.close()
        self._results.close()

    def _run_info(self, recording: Recording) -> RunInfo:
        wall_s = time.perf_counter() - self._started_s
        run = self._engine.make_run_info(recording, self._statistics, recording.face_selections, wall_s)
        run = run.updated(input=recording.metadata["camera"]["address"], pictures=self._report_shows_face)
        if recording.backend_changes:
            run = run.updated(backend_changes=[change._asdict() for change in recording.backend_changes])
        return run

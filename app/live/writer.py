"""A session's folder while it is being written: the recording, the results and the markers."""

import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from fleeting.analysis.coverage import RunStatistics
from fleeting.analysis.pipeline import Update, skipped_rows
from fleeting.app.engine import Engine
from fleeting.app.live import config
from fleeting.app.live.config import SessionConfig, new_folder
from fleeting.camera.files.csv_log import CsvAppender
from fleeting.camera.files.recorder import Recorder
from fleeting.camera.files.recording import CHOICES, HEADER, LOSSES, TIMES, VIDEO, Recording
from fleeting.camera.interface import CameraSettings, DeviceInfo
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.storage.results_writer import ResultsWriter
from fleeting.storage.run_info import PARTIAL_EVENTS, PARTIAL_FRAMES, RUN, RunInfo
from fleeting.storage.tables import MARKERS, Marker

BALLAST, BALLAST_BYTES = ".ballast", 4 << 20  # given up at the end, so that even a full disk takes the list of losses


class SessionWriter:
    def __init__(
        self,
        out: Path,
        plan: SessionConfig,
        engine: Engine,
        camera: DeviceInfo,
        setup: CameraSettings,
        picture_bytes: float,
        tell: Callable[[str], None],
    ) -> None:
        self.folder = folder = new_folder(out, plan.participant, plan.condition).absolute()
        self._engine = engine
        self._fps = setup.fps
        self._started = time.perf_counter()
        self._picture_bytes = picture_bytes
        self._measured = (0, 0)
        self._pictures = plan.pictures
        about = {
            "participant": plan.participant,
            "condition": plan.condition,
            "started": datetime.now().astimezone().isoformat(),
            "started_host_s": time.perf_counter(),
            "camera": camera._asdict(),
            "rotate": plan.request.rotate,
            "video": plan.record,
            "settings": asdict(engine.settings),
        }
        (folder / BALLAST).write_bytes(bytes(BALLAST_BYTES))
        self.markers = CsvAppender(folder / MARKERS, Marker._fields)
        self.recorder = Recorder(folder, setup, about, tell)
        self._statistics = RunStatistics(setup.fps)
        self._writer = ResultsWriter(folder, self._account(Recording(folder)))
        self._synced: set[Path] = set()

    def append(self, update: Update) -> None:
        self._writer.append(update)
        self._statistics.count(update)

    def seconds_left(self) -> float:
        frames = self.recorder.frames
        size = self.recorder.bytes
        if frames - self._measured[0] > 5 * self._fps:
            self._picture_bytes = (size - self._measured[1]) / (frames - self._measured[0])
            self._measured = frames, size
        return config.seconds_left(self.folder, self._fps, self._picture_bytes, frames)

    def sync(self) -> None:
        parts = sorted(set(self.folder.glob(f"{VIDEO}/*")) - self._synced)
        tables = HEADER, RUN, TIMES, LOSSES, CHOICES, MARKERS, PARTIAL_EVENTS, PARTIAL_FRAMES
        config.sync([*parts, *(self.folder / name for name in tables)])
        self._synced.update(parts[:-1])

    def settle(self, ring: RingBuffer, lost: dict[str, int]) -> None:
        """Once the recorder has ended."""
        (self.folder / BALLAST).unlink(missing_ok=True)
        self.recorder.settle(ring, lost)

    def complete(self, timings: dict[str, float]) -> RunInfo:
        recording = Recording(self.folder)
        for rows in skipped_rows(self._statistics.frames, recording.stamps["time_s"][self._statistics.frames :]):
            self.append(Update([rows]))
        run = self._account(recording)
        run = run.updated(timings=run.timings | timings)
        self._writer.complete(run, recording)
        return run

    def close(self) -> None:
        self.markers.close()
        self.recorder.close()
        self._writer.__exit__()

    def _account(self, recording: Recording) -> RunInfo:
        account = self._engine.account(
            recording, self._statistics, recording.choices, time.perf_counter() - self._started
        )
        return account.updated(input=recording.about["camera"]["address"], pictures=self._pictures)

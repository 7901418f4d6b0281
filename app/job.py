"""Runs one source through the pipeline, and keeps the account that becomes run.json."""

import platform
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import av
import cv2
import numba
import numpy as np

from fleeting.analysis.events import State
from fleeting.analysis.face.finder import Finder
from fleeting.analysis.face.template import REGION_NAMES
from fleeting.analysis.pipeline import Pipeline, Update
from fleeting.analysis.settings import Settings
from fleeting.analysis.status import Status
from fleeting.camera.chunk import Source
from fleeting.camera.read_ahead import read_ahead
from fleeting.kernels.backend import choose
from fleeting.storage import face_models
from fleeting.storage.model_file import DEFAULT, load_model
from fleeting.storage.results_folder import ResultsWriter


class Tools:
    """What is loaded once for any number of videos."""

    def __init__(
        self, backend: str = "auto", model: Path | None = None, settings: Settings | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:  # fmt: skip
        self.settings = settings or Settings()
        self.backend, self.backend_reason = choose(backend)
        self.model, self.model_sha256 = load_model(model or DEFAULT)
        self.finder = Finder(*face_models.load(say))

    def pipeline(self, fps: float) -> Pipeline:
        return Pipeline(self.backend, self.finder, self.model, self.settings, fps)


class Job:
    def __init__(self, tools: Tools, source: Source) -> None:
        self._tools, self._source = tools, source
        self._statuses, self._hidden = np.zeros(len(Status), int), np.zeros(len(REGION_NAMES), int)
        self._kinds: Counter[str] = Counter()
        self._last_s, self._started = 0.0, time.perf_counter()

    @property
    def frames(self) -> int:
        return int(self._statuses.sum())

    def updates(self) -> Iterator[Update]:
        pipeline = self._tools.pipeline(self._source.fps)
        with closing(read_ahead(self._source.chunks())) as chunks:
            for chunk in chunks:
                yield self._count(pipeline.push(chunk))
        yield self._count(pipeline.finish())

    def write(self, folder: Path, on_progress: Callable[[int], None] = lambda _: None) -> dict[str, Any]:
        updates: Any = self.updates()
        with ResultsWriter(folder, self.account()) as writer, closing(updates):
            for update in updates:
                writer.append(update)
                on_progress(self.frames)
            run = self.account()
            writer.complete(run)
        return run

    def _count(self, update: Update) -> Update:
        for rows in update.rows:
            self._statuses += np.bincount(rows["status"], minlength=len(Status))
            self._hidden += np.isnan(rows["displacement_px"][..., 0]).sum(0)
            self._last_s = float(rows["time_s"][-1])
        self._kinds.update(event.kind for event in update.events if event.state is State.FINAL)
        return update

    def account(self) -> dict[str, Any]:
        tools, source, frames = self._tools, self._source, max(self.frames, 1)
        wall_s = time.perf_counter() - self._started
        return {
            "input": source.name,
            "frames": self.frames,
            "fps": source.fps,
            "fps_from": source.fps_from,
            "duration_s": round(self._last_s + 1 / source.fps, 6),
            **asdict(source.losses),
            "measured_share": int(self._statuses[Status.OK]) / frames,
            "frames_by_status": {status.label: int(self._statuses[status]) for status in Status},
            "measured_share_by_region": dict(
                zip(REGION_NAMES, ((self.frames - self._hidden) / frames).round(4).tolist(), strict=True)
            ),
            "events_by_kind": dict(sorted(self._kinds.items())),
            "backend": tools.backend.name,
            "backend_reason": tools.backend_reason,
            "settings": asdict(tools.settings),
            "model_sha256": tools.model_sha256,
            "versions": {
                "fleeting": version("fleeting"),
                "python": platform.python_version(),
                **{module.__name__: module.__version__ for module in (np, numba, cv2, av)},
            },
            "timings": {"wall_s": round(wall_s, 3), "frames_a_second": round(self.frames / wall_s, 1)},
        }

"""The backend, models and settings that an analysis runs with, and their description in run.json."""

import logging
import platform
import sys
from collections.abc import Mapping
from copy import copy
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import numba
import numpy as np

from fleeting import __version__
from fleeting.analysis.coverage import RunStatistics
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.pipeline import Pipeline
from fleeting.analysis.settings import Settings
from fleeting.camera.chunk import FaceSelection, SourceInfo
from fleeting.camera.files.recording import Recording
from fleeting.kernels.backends.factory import open_cpu
from fleeting.kernels.selection import choose_backend
from fleeting.storage import face_models
from fleeting.storage.model_file import DEFAULT_MODEL, load_model
from fleeting.storage.run_info import RunInfo

MIN_WALL_S = 1e-3  # keeps the speed of an empty run finite

log = logging.getLogger(__name__)


class ChosenBackend(NamedTuple):
    """A backend that one process chose for others, so that they all use the same one."""

    name: str  # "cpu" or "cuda", never "auto"
    reason: str

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"


class Engine:
    """The backend, the classifier, the face models and the settings, loaded once for any number of videos.

    `backend` is "auto", "cpu" or "cuda", and the choice is logged. A `ChosenBackend` is taken as it is, and is not
    logged again. `settings` may be a mapping of only those fields that the user set.
    One engine cannot analyze two videos at once.
    """

    def __init__(
        self,
        backend: str | ChosenBackend = "auto",
        model: Path | None = None,
        settings: Settings | Mapping[str, Any] | None = None,
    ) -> None:
        self._given_settings = asdict(settings) if isinstance(settings, Settings) else dict(settings or {})
        self.settings = Settings(**self._given_settings)
        self._model_file = str(model.resolve()) if model else None
        if isinstance(backend, ChosenBackend):
            self.backend, _ = choose_backend(backend.name)
            self.backend_reason = backend.reason
        else:
            self.backend, self.backend_reason = choose_backend(backend, log.info)
        self.model, self.model_sha256 = load_model(model or DEFAULT_MODEL)
        self.model.adapt_settings(self.settings)  # raises if the settings do not suit the model
        self.landmarker = FaceLandmarker(*face_models.load())
        if not isinstance(backend, ChosenBackend):
            log.info("Backend: %s", self.chosen_backend)

    @property
    def chosen_backend(self) -> ChosenBackend:
        """The backend's name and the reason for it, to give to the engines of worker processes."""
        return ChosenBackend(self.backend.name, self.backend_reason)

    def on_cpu(self, reason: str) -> Self:
        """Return a copy that runs on the CPU, and gives `reason` for that in run.json. It shares the face models."""
        engine = copy(self)
        engine.backend = open_cpu()
        engine.backend_reason = reason
        return engine

    def with_settings(self, settings: Settings) -> Self:
        """Return a copy with other settings."""
        engine = copy(self)
        engine.settings = settings
        return engine

    def for_recording(self, recording: Recording) -> Self:
        """Return a copy with the settings that a session was recorded with, except for those that the user set."""
        return self.with_settings(Settings(**recording.metadata["settings"] | self._given_settings))

    def make_pipeline(self, fps: float, *, with_signals: bool = True) -> Pipeline:
        """Return a new pipeline for one video. Without signals it is faster, and finds the same events."""
        settings = self.model.adapt_settings(self.settings)
        return Pipeline(self.backend, self.landmarker, self.model.classifier, settings, fps, with_signals=with_signals)

    def make_run_info(
        self, source: SourceInfo, statistics: RunStatistics, choices: list[FaceSelection], wall_s: float
    ) -> RunInfo:
        """Return the contents of run.json for an analysis of `source` that took `wall_s` seconds."""
        frames_per_second = statistics.frames / max(wall_s, MIN_WALL_S)
        return RunInfo.from_source(
            source,
            **asdict(source.losses),
            **statistics.to_dict(),
            backend=self.backend.name,
            backend_reason=self.backend_reason,
            settings=asdict(self.model.adapt_settings(self.settings)),
            choices=[choice._asdict() for choice in choices],
            model=self.model.metadata(),
            model_file=self._model_file,
            model_sha256=self.model_sha256,
            versions=self._versions(),
            timings={"wall_s": round(wall_s, 3), "frames_a_second": round(frames_per_second, 1)},
        )

    def _versions(self) -> dict[str, str]:
        """Return the version of everything that can affect the results."""
        versions = {"fleeting": __version__, "python": platform.python_version()}
        for library in np, numba, cv2, sys.modules.get("av"):  # PyAV is imported only for the inputs that need it
            if library is not None:
                versions[library.__name__] = library.__version__
        return versions | self.backend.versions()

"""What an analysis is run with, and the account of that in run.json."""

import platform
import sys
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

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
from fleeting.kernels.selection import choose_backend
from fleeting.storage import face_models
from fleeting.storage.model_file import DEFAULT_MODEL, load_model
from fleeting.storage.run_info import RunInfo


class Engine:
    """Loaded once for any number of videos."""

    def __init__(
        self,
        backend: str = "auto",
        model: Path | None = None,
        settings: Settings | Mapping[str, Any] | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._given = asdict(settings) if isinstance(settings, Settings) else dict(settings or {})
        self.settings = Settings(**self._given)
        self._model_file = model and str(model.resolve())
        self.backend, self.backend_reason = choose_backend(backend)
        self.model, self.model_sha256 = load_model(model or DEFAULT_MODEL)
        self.model.adopt(self.settings)
        self.landmarker = FaceLandmarker(*face_models.load(say))
        say(f"Backend: {self.backend.name} ({self.backend_reason})")

    def with_settings(self, settings: Settings) -> Self:
        engine = copy(self)
        engine.settings = settings
        return engine

    def like(self, recording: Recording) -> Self:
        """With the settings that a session ran on, apart from those that were given."""
        return self.with_settings(Settings(**recording.about["settings"] | self._given))

    def pipeline(self, fps: float) -> Pipeline:
        return Pipeline(self.backend, self.landmarker, self.model.classifier, self.model.adopt(self.settings), fps)

    def account(
        self, source: SourceInfo, statistics: RunStatistics, choices: list[FaceSelection], wall_s: float
    ) -> RunInfo:
        libraries = (np, numba, cv2, sys.modules.get("av"))
        return RunInfo.from_source(
            source,
            **asdict(source.losses),
            **statistics.figures(),
            backend=self.backend.name,
            backend_reason=self.backend_reason,
            settings=asdict(self.model.adopt(self.settings)),
            choices=[choice._asdict() for choice in choices],
            model=self.model.account(),
            model_file=self._model_file,
            model_sha256=self.model_sha256,
            versions={
                "fleeting": __version__,
                "python": platform.python_version(),
                **{module.__name__: module.__version__ for module in libraries if module},
            },
            timings={"wall_s": round(wall_s, 3), "frames_a_second": round(statistics.frames / max(wall_s, 1e-3), 1)},
        )

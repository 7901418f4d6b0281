"""`fleeting.Session`."""

import atexit
import logging
from collections.abc import Iterator, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Self

from fleeting.analysis.events import Event, EventState
from fleeting.analysis.settings import Settings
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.controller import Health, SessionController
from fleeting.camera.interface import CameraRequest, CameraSettings, SensorRegion
from fleeting.kernels.selection import BackendName

log = logging.getLogger("fleeting")


class Session:
    """Records and analyses a camera from the moment that it is made. Iterate it for events as they happen.

    `source` is what `--camera` takes, or the `Path` of a video to replay. The other arguments are the options of
    `fleeting live`; `out=None` stores nothing, and `alerts=True` also yields provisional and withdrawn events. Losses
    and faults are logged as they happen, to the logger "fleeting". A fault is also raised at the close.
    """

    def __init__(
        self,
        source: str | PathLike[str],
        *,
        fps: float | None = None,
        seconds: float | None = None,
        out: str | PathLike[str] | None = "sessions",
        record: bool = True,
        participant: str = "",
        condition: str = "",
        exposure_ms: float | None = None,
        gain_db: float | None = None,
        region: SensorRegion | None = None,
        pixel_format: str | None = None,
        trigger: str | None = None,
        rotate: int = 0,
        features: Mapping[str, str] | None = None,
        lsl: bool = False,
        marker_port: int | None = None,
        alerts: bool = False,
        settings: Settings | None = None,
        model: str | PathLike[str] | None = None,
        backend: BackendName = "auto",
    ) -> None:
        plan = SessionConfig(
            source if isinstance(source, str) else f"replay:{fspath(source)}",
            CameraRequest(fps, exposure_ms, gain_db, region, pixel_format, trigger, rotate, dict(features or {})),
            None if out is None else Path(out),
            seconds,
            record,
            str(participant),
            str(condition),
            lsl,
            marker_port,
            settings or Settings(),
            None if model is None else Path(model),
            backend,
        )
        self._controller = SessionController(plan, log.info, log.warning)
        self._alerts = alerts
        self._entered = False
        atexit.register(self.close)
        for note in self.setup.notes:
            log.warning(note)

    @property
    def folder(self) -> Path | None:
        return self._controller.archive.folder if self._controller.archive else None

    @property
    def setup(self) -> CameraSettings:
        """The camera's settings, as they were read back."""
        return self._controller.setup

    def health(self) -> Health:
        return self._controller.health()

    def mark(self, text: str) -> None:
        """Stores a marker at this moment. Any thread may call it."""
        self._controller.mark(str(text), "api")

    def stop(self) -> None:
        """Ends the capture, and with it the iteration. Any thread may call it."""
        self._controller.stop()

    def close(self) -> None:
        """Stops, and waits until all is stored. Raises `SessionError` for the first thing that went wrong."""
        atexit.unregister(self.close)
        self.stop()
        self._controller.finished.wait()
        problems = self._controller.crew.problems
        self._controller.crew.problems = []
        if problems:
            raise problems[0]

    def __iter__(self) -> Iterator[Event]:
        try:
            for event in self._controller.each_event():
                if event and (self._alerts or event.state is EventState.FINAL):
                    yield event
        finally:
            if not self._entered:
                self.close()

    def __enter__(self) -> Self:
        self._entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

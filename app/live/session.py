"""`fleeting.Session`, the Python interface to a live session."""

import atexit
import logging
from collections.abc import Iterator, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from fleeting.analysis.events import Event, EventState
from fleeting.analysis.settings import Settings
from fleeting.app.arguments import validate_flag
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.controller import POLL_S, Health, SessionController
from fleeting.app.live.signals import SignalBuffer
from fleeting.camera.interface import CameraRequest, CameraSettings, SensorRegion
from fleeting.kernels.selection import BackendName

log = logging.getLogger("fleeting")


class Session:
    """Record a camera, and analyze it as the frames arrive.

    The session runs in background threads from the moment that it is made. Iterate over it to get its events. Use it in
    a ``with`` statement, or call `close`, to wait until everything is stored.

    The action-unit signals come from `latest_signals`, `read_signals` and `iter_signals`.

    Lost frames and faults are logged as they happen, to the logger ``"fleeting"``. The first fault is also raised by
    `close`. If the GPU fails, the analysis goes on with the CPU: that is logged, but not raised.

    Parameters
    ----------
    source : str or path-like
        A camera's address, such as ``"basler"``, ``"genicam:SERIAL"`` or ``"webcam:0"``. A `pathlib.Path` is a video or
        an earlier session, which is replayed at its own pace.
    fps : float, optional
        The frame rate, in frames per second. The default is 200, or a webcam's or a file's own rate.
    seconds : float, optional
        The planned length, in seconds. By default the session runs until it is stopped.
    out : str or path-like or None, default "sessions"
        The folder in which the session makes a new folder of its own. None stores nothing.
    record : bool, default True
        Whether to store every frame, losslessly. Results, times and markers are stored either way.
    participant, condition : str, optional
        Codes that are stored with the session, and put in its folder's name.
    exposure_ms : float, optional
        The exposure, in milliseconds. The default is the camera's, shortened to fit in a frame.
    gain_db : float, optional
        The gain, in decibels. The default is the camera's.
    region : tuple of int, optional
        The part of the sensor to read, as ``(x, y, width, height)`` in pixels.
    pixel_format : str, optional
        A GenICam pixel format, such as ``"Mono12"`` or ``"BayerRG8"``.
    trigger : str, optional
        An input line, such as ``"Line1"``, at whose rising edges frames are taken. Give the pulses' rate as `fps`.
    rotate : {0, 90, 180, 270}, default 0
        The clockwise rotation that makes the face upright, in degrees.
    features : mapping of str to str, optional
        Any other GenICam features, by name. They are set last.
    lsl : bool, default False
        Whether to send events and signals to Lab Streaming Layer, and to record its marker streams.
    marker_port : int, optional
        A TCP port on this computer. Each line that another program sends to it is stored as a marker.
    alerts : bool, default False
        Whether iteration also yields provisional and withdrawn events.
    neutral : str or tuple of float, optional
        The neutral face of the stored signals: a stretch in seconds, as ``(start, end)`` or ``"2-10"``, or the name of
        a marker. The default is the resting level over the session. That also stands in, with a logged warning, if the
        marker never comes. Live signals always use a running neutral.
    eye_distance_mm : float, optional
        The distance between the person's pupils, in millimetres, which scales the signals. The default is 63.
    settings : Settings, optional
        The settings of the analysis.
    model : str or path-like, optional
        A trained model's file, to use in place of the default model.
    backend : {"auto", "cpu", "cuda"}, default "auto"
        Where the analysis runs. ``"auto"`` tests a GPU before its first use, which can take minutes.

    Raises
    ------
    FleetingError
        If an argument is wrong, the camera cannot be opened or set up, or this computer cannot store its frames.

    Examples
    --------
    ::

        with fleeting.Session("basler", fps=200, seconds=60) as session:
            session.mark("baseline")
            for event in session:
                print(event.kind, event.aus, event.onset_s)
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
        neutral: str | tuple[float, float] | None = None,
        eye_distance_mm: float | None = None,
        settings: Settings | None = None,
        model: str | PathLike[str] | None = None,
        backend: BackendName = "auto",
    ) -> None:
        request = CameraRequest(
            fps=fps,
            exposure_ms=exposure_ms,
            gain_db=gain_db,
            region=region,
            pixel_format=pixel_format,
            trigger=trigger,
            rotate=rotate,
            features={} if features is None else dict(features),
        )
        config = SessionConfig(
            camera=source if isinstance(source, str) else f"replay:{fspath(source)}",
            request=request,
            out=None if out is None else Path(out),
            seconds=seconds,
            record=validate_flag("record", record),
            participant=str(participant),
            condition=str(condition),
            lsl=validate_flag("lsl", lsl),
            marker_port=marker_port,
            settings=Settings() if settings is None else settings,
            model=None if model is None else Path(model),
            backend=backend,
            neutral=neutral,
            eye_distance_mm=eye_distance_mm,
        )
        self._yields_alerts = validate_flag("alerts", alerts)
        self._signals = SignalBuffer()
        self._controller = SessionController(config, log.warning, on_signals=self._signals.add)
        self._is_in_with_statement = False
        atexit.register(self.close)
        for note in self.setup.notes:
            log.warning(note)

    @property
    def folder(self) -> Path | None:
        """The session's own folder, which `fleeting.load` reads, or None if nothing is stored."""
        writer = self._controller.writer
        return writer.folder if writer else None

    @property
    def setup(self) -> CameraSettings:
        """The camera's settings, as they were read back from it."""
        return self._controller.camera_settings

    def health(self) -> Health:
        """Return the session's present state.

        Returns
        -------
        Health
            Its attributes are ``time_s``, ``frames``, ``fps``, ``lost`` (frames, by cause), ``skipped``,
            ``latency_ms``, ``ring_fill`` (from 0 to 1), ``disk_minutes``, ``face`` and ``camera_away``.
        """
        return self._controller.health()

    def latest_signals(self) -> dict[str, float] | None:
        """Return the signals of the newest analyzed frame. This never waits, and any thread may call it.

        Live signals are measured from a running neutral face, which is the person's resting level so far. It is found
        again once a second, so they can differ from the stored signals by an offset that changes in steps.

        Returns
        -------
        dict of str to float, or None
            None until the first frame has been analyzed. Otherwise it has these keys:

            - ``frame`` and ``time_s``: the frame's number, and its capture time in seconds.
            - ``au01_mm``, ``au12_left_mm`` and so on: each action unit's movement from neutral, in millimetres.
            - ``eye_right_open_mm`` and ``eye_left_open_mm``: the gap between the lids, in millimetres.
            - ``gaze_yaw_deg`` and ``gaze_pitch_deg``: in degrees, towards the image's right and up.
            - ``speaking``: 1 or 0.

            A signal that was not measured is NaN.
        """
        return self._signals.latest()

    def read_signals(self) -> NDArray[Any]:
        """Return the signals of every frame that has not been read yet. This never waits.

        The last 120,000 frames are kept, which is 10 minutes at 200 fps. If any were dropped before they were read, a
        warning that names them is logged. They are in the stored results all the same.

        Returns
        -------
        numpy.ndarray
            A structured array with a row for each frame, in order, which may be empty. Its fields and their units are
            those of `latest_signals`. ``pandas.DataFrame`` takes it as it is.
        """
        return self._signals.read()

    def iter_signals(self) -> Iterator[NDArray[Any]]:
        """Yield the signals of every frame as they come, until the session has ended.

        This takes from the same frames as `read_signals`. Leaving the loop does not close the session.

        Yields
        ------
        numpy.ndarray
            One or more frames, in the form that `read_signals` returns.

        Examples
        --------
        ::

            for block in session.iter_signals():
                print(block["time_s"][-1], block["au12_mm"].mean())
        """
        is_last = False
        while not is_last:
            is_last = self._controller.finished.is_set()
            samples = self._signals.read(wait_s=POLL_S)
            if len(samples):
                yield samples

    def mark(self, text: str) -> None:
        """Store a marker at the present moment. Any thread may call this.

        Parameters
        ----------
        text : str
            The marker, of at most 2,000 characters.

        Raises
        ------
        FleetingError
            If the text is too long.
        SessionError
            If the session has ended, or can no longer store markers.
        """
        self._controller.mark(str(text), "api")

    def stop(self) -> None:
        """End the capture, and with it the iteration. This returns at once, and any thread may call it."""
        self._controller.stop()

    def close(self) -> None:
        """Stop the session, and wait until everything is stored.

        Raises
        ------
        SessionError
            For the first thing that went wrong during the session. A second call does not raise it again.
        """
        atexit.unregister(self.close)
        self.stop()
        self._controller.finished.wait()
        problems = self._controller.threads.problems
        self._controller.threads.problems = []
        if problems:
            raise problems[0]

    def __iter__(self) -> Iterator[Event]:
        """Yield events as they are found, until the session has ended.

        Outside a ``with`` statement, leaving the loop closes the session.

        Yields
        ------
        Event
            Each final event, and with ``alerts=True`` the provisional and withdrawn ones too.
        """
        try:
            for event in self._controller.poll_events():
                if event and (self._yields_alerts or event.state is EventState.FINAL):
                    yield event
        finally:
            if not self._is_in_with_statement:
                self.close()

    def __enter__(self) -> Self:
        """Return the session, which is already running."""
        self._is_in_with_statement = True
        return self

    def __exit__(self, *_: object) -> None:
        """Close the session."""
        self.close()

"""The live page's camera widgets: the form that sets up a session, and the status bar that shows its health."""

import math
from dataclasses import replace
from typing import NamedTuple

from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QFrame, QLineEdit, QWidget

from fleeting.analysis.signals.columns import DEFAULT_EYE_DISTANCE_MM
from fleeting.app import messages
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.widgets.common import (
    Banner,
    field,
    format_time,
    label,
    open_preferences,
    read_number,
    row,
    set_role,
)
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.controller import LOW_DISK_S, Health
from fleeting.app.live.remote import SessionPhase, SessionReport
from fleeting.camera.chunk import ROTATIONS
from fleeting.camera.drivers.connect import SEARCHES
from fleeting.camera.interface import ADDRESSES, CameraError, CameraRequest, parse_region
from fleeting.errors import FleetingError

# The status bar raises an alarm beyond these limits.
MIN_FPS_FRACTION = 0.9  # of the camera's own rate
MAX_LATENCY_MS = 250
MAX_BUFFER_FILL = 0.25
WARM_UP_S = 2  # the frame rate is not judged before this time

# The status bar's cells, from left to right.
CELL_TIPS = {
    "state": "Whether frames are being kept",
    "fps": "The rate at which frames arrive",
    "lost": "Frames that are not in the recording, by cause",
    "skipped": "Frames that were recorded, but that the live analysis passed over",
    "latency": "From a frame's arrival to the end of its processing",
    "buffer": "How much of the ring buffer is waiting for the disk",
    "disk": "How long the recording can go on",
    "backend": "Where the kernels run",
}


class _SearchResult(NamedTuple):
    addresses: list[str]
    errors: list[str]  # from the drivers that could not search


def _search_for_cameras() -> _SearchResult:
    addresses: list[str] = []
    errors = []
    for driver, search in SEARCHES.items():
        try:
            addresses += [camera.address for camera in search()]
        except CameraError as error:
            errors.append(f"{driver}: {error}")
    return _SearchResult(addresses, errors)


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.10g}"


class CameraForm(QWidget):
    """The form in which a user sets up the camera and the session. It remembers the last settings that were used."""

    def __init__(self, banner: Banner) -> None:
        super().__init__()
        self._banner = banner
        self._searcher = LatestOnlyLoader[_SearchResult]("cameras")
        self._create_camera_fields()
        self._create_session_fields()
        self._lay_out()
        self._restore()

    def _create_camera_fields(self) -> None:
        self.camera = QComboBox(editable=True)
        self.camera.addItems(list(SEARCHES))
        self.camera.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.camera.setToolTip(ADDRESSES)
        self.search = self._banner.add_button(self, "Search", "List the cameras that are connected", self._start_search)
        self.rotate = QComboBox()
        self.rotate.addItems([f"turn {degrees}°" for degrees in ROTATIONS])
        self.rotate.setToolTip("Clockwise, to make the face upright")
        self.fps = field("usual", "Frames a second")
        self.trigger = field("none", "Such as Line1. Empty runs free.")
        self.exposure = field("as is", "Exposure in milliseconds")
        self.gain = field("as is", "Gain in decibels")
        self.region = field("x,y,width,height", "The part of the sensor to read")
        self.pixel_format = field("Mono8", "Such as Mono12 or BayerRG8")

    def _create_session_fields(self) -> None:
        self.participant = field("code", "A participant's code")
        self.eye_distance = field(
            f"{DEFAULT_EYE_DISTANCE_MM:g}", "The distance between this person's pupils, which scales the signals"
        )
        self.condition = field("", "The condition")
        self.minutes = field("until stopped", "The planned length. Empty goes on until you stop.")
        self.marker_port = field("off", "Take markers from programs on this computer")
        self.lsl = QCheckBox("LSL")
        self.lsl.setToolTip("Send events and signals, and record markers, on Lab Streaming Layer")

    def _lay_out(self) -> None:
        form = QFormLayout(self, horizontalSpacing=6, verticalSpacing=4)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Camera", row(self.camera, self.search, grows=self.camera))
        form.addRow("Rate, fps", row(self.fps, label("Trigger"), self.trigger))
        form.addRow("Exposure, ms", row(self.exposure, label("Gain, dB"), self.gain))
        form.addRow("Region", self.region)
        form.addRow("Pixels", row(self.pixel_format, self.rotate))
        form.addRow("Participant", row(self.participant, label("Eyes, mm"), self.eye_distance))
        form.addRow("Condition", self.condition)
        form.addRow("Minutes", self.minutes)
        form.addRow("Marker port", row(self.marker_port, self.lsl))

    def show_config(self, config: SessionConfig) -> None:
        """Show a session's configuration in the form."""
        request = config.request
        self.camera.setCurrentText(config.camera)
        self.rotate.setCurrentIndex(list(ROTATIONS).index(request.rotate))
        self.fps.setText(_format_number(request.fps))
        self.trigger.setText(request.trigger or "")
        self.exposure.setText(_format_number(request.exposure_ms))
        self.gain.setText(_format_number(request.gain_db))
        self.region.setText(",".join(map(str, request.region or ())))
        self.pixel_format.setText(request.pixel_format or "")
        self.participant.setText(config.participant)
        self.eye_distance.setText(_format_number(config.eye_distance_mm))
        self.condition.setText(config.condition)
        self.minutes.setText("" if config.seconds is None else _format_number(config.seconds / 60))
        self.marker_port.setText(_format_number(config.marker_port))
        self.lsl.setChecked(config.lsl)

    def read_config(self, base: SessionConfig) -> SessionConfig:
        """Return the configuration in the form, and remember it. `base` supplies what the form does not show."""
        request = self._read_request(base.request)
        minutes = read_number(self.minutes, "The length")
        config = replace(
            base,
            camera=self.camera.currentText().strip(),
            request=request,
            seconds=None if minutes is None else round(60 * minutes, 6),
            participant=self.participant.text().strip(),
            eye_distance_mm=read_number(self.eye_distance, "The distance between the eyes"),
            condition=self.condition.text().strip(),
            lsl=self.lsl.isChecked(),
            marker_port=self._read_marker_port(),
        )
        self._remember()
        return config

    def tick(self) -> None:
        """Show the result of a search for cameras, if one has finished."""
        self.search.setEnabled(not self._searcher.busy)
        result = self._searcher.take_result()
        if result is None:
            return
        if result.addresses:
            self.camera.clear()
            self.camera.addItems(result.addresses)
        else:
            self._banner.show_message(" ".join(["No camera was found.", *result.errors]))

    def _start_search(self) -> None:
        self._searcher.submit(_search_for_cameras)

    def _read_request(self, base: CameraRequest) -> CameraRequest:
        return CameraRequest(
            fps=read_number(self.fps, "The rate"),
            exposure_ms=read_number(self.exposure, "The exposure"),
            gain_db=read_number(self.gain, "The gain"),
            region=parse_region(self.region.text()),
            pixel_format=self.pixel_format.text().strip() or None,
            trigger=self.trigger.text().strip() or None,
            rotate=list(ROTATIONS)[self.rotate.currentIndex()],
            features=base.features,
        )

    def _read_marker_port(self) -> int | None:
        text = self.marker_port.text().strip()
        if not text:
            return None
        if not text.isdecimal():
            raise FleetingError(f"The marker port must be a number such as 5577, not {text!r}.")
        return int(text)

    @property
    def _remembered_fields(self) -> dict[str, QLineEdit]:
        """The text fields that are remembered, by their keys in the preferences."""
        return {
            "camera/fps": self.fps,
            "camera/exposure": self.exposure,
            "camera/gain": self.gain,
            "camera/region": self.region,
            "camera/pixel_format": self.pixel_format,
            "camera/trigger": self.trigger,
            "camera/minutes": self.minutes,
            "camera/marker_port": self.marker_port,
        }

    def _restore(self) -> None:
        preferences = open_preferences()
        self.camera.setCurrentText(str(preferences.value("camera/address", "basler")))
        self.rotate.setCurrentText(str(preferences.value("camera/rotate", "")))
        for key, widget in self._remembered_fields.items():
            widget.setText(str(preferences.value(key, "")))

    def _remember(self) -> None:
        preferences = open_preferences()
        preferences.setValue("camera/address", self.camera.currentText().strip())
        preferences.setValue("camera/rotate", self.rotate.currentText())
        for key, widget in self._remembered_fields.items():
            preferences.setValue(key, widget.text())


class _Reading(NamedTuple):
    """What one cell of the status bar shows."""

    text: str = ""
    alarm: bool = False


class HealthBar(QFrame):
    """A status bar that shows whether a live session is healthy."""

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "strip")
        self.cells = {name: label() for name in CELL_TIPS}
        layout = row(*self.cells.values(), None)
        layout.setContentsMargins(10, 6, 10, 6)
        layout.setSpacing(14)
        self.setLayout(layout)
        for name, cell in self.cells.items():
            characters = 24 if name == "state" else 14
            cell.setMinimumWidth(self.fontMetrics().horizontalAdvance("n" * characters))
            cell.setToolTip(CELL_TIPS[name])
        self.cells["state"].setText("No camera is open")

    def show_report(self, report: SessionReport) -> None:
        """Update every cell from a session's newest report."""
        readings = _take_readings(report)
        for name, cell in self.cells.items():
            reading = readings.get(name, _Reading())
            cell.setText(reading.text)
            set_role(cell, "alarm" if reading.alarm else "")


def _take_readings(report: SessionReport) -> dict[str, _Reading]:
    """Return what the status bar's cells show, by name. Until the camera is open there is only the state."""
    health = report.health
    if health is None or report.camera_settings is None:
        return {"state": _Reading(report.phase.value)}
    is_running = report.phase in (SessionPhase.RECORDING, SessionPhase.WATCHING)
    return {
        "state": _read_state(report.phase, health, is_running),
        "fps": _read_frame_rate(health, report.camera_settings.fps, is_running),
        "lost": _Reading(f"Lost: {messages.describe_loss_causes(health.lost) or 0}", alarm=any(health.lost.values())),
        "skipped": _Reading(f"Skipped: {health.skipped}", alarm=health.skipped > 0),
        "latency": _Reading(f"Latency: {health.latency_ms:.1f} ms", alarm=health.latency_ms > MAX_LATENCY_MS),
        "buffer": _Reading(f"Buffer: {health.ring_fill:.0%}", alarm=health.ring_fill > MAX_BUFFER_FILL),
        "disk": _read_disk(health.disk_minutes),
        "backend": _Reading(f"Backend: {report.backend}"),
    }


def _read_state(phase: SessionPhase, health: Health, is_running: bool) -> _Reading:
    if health.camera_away and is_running:
        return _Reading("CAMERA AWAY", alarm=True)
    if phase is SessionPhase.RECORDING:
        return _Reading(f"● RECORDING  {format_time(health.time_s, decimals=0)}", alarm=True)
    return _Reading(phase.value, alarm=health.camera_away)


def _read_frame_rate(health: Health, camera_fps: float, is_running: bool) -> _Reading:
    if not is_running:
        return _Reading("0.0 fps")
    is_slow = health.time_s > WARM_UP_S and health.fps < MIN_FPS_FRACTION * camera_fps
    return _Reading(f"{health.fps:.1f} fps", alarm=is_slow)


def _read_disk(minutes_left: float) -> _Reading:
    amount = "-" if math.isinf(minutes_left) else f"{max(minutes_left, 0):.0f} min"
    return _Reading(f"Disk: {amount}", alarm=60 * minutes_left < LOW_DISK_S)

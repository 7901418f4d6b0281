"""What a user asks of the camera and of the session.

One line that says whether a session is well.
"""

import math
from dataclasses import replace

from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QFrame, QLineEdit, QWidget

from fleeting.app import messages
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.widgets.common import Banner, clock_words, field, label, number, remembered, row, set_role
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.controller import LOW_DISK_S
from fleeting.app.live.remote import SessionPhase, SessionReport
from fleeting.camera.chunk import ROTATIONS
from fleeting.camera.drivers.connect import SEARCHES
from fleeting.camera.interface import ADDRESSES, CameraError, CameraRequest, parse_region
from fleeting.errors import FleetingError

REMEMBERED = "fps", "exposure", "gain", "region", "pixel_format", "trigger", "minutes", "marker_port"


def _search() -> tuple[list[str], list[str]]:
    addresses = list[str]()
    troubles = []
    for kind, search in SEARCHES.items():
        try:
            addresses += [camera.address for camera in search()]
        except CameraError as error:
            troubles.append(f"{kind}: {error}")
    return addresses, troubles


def _text(value: float | None) -> str:
    return "" if value is None else f"{value:.10g}"


class CameraForm(QWidget):
    def __init__(self, banner: Banner) -> None:
        super().__init__()
        self._banner = banner
        self._searcher = LatestOnlyLoader[tuple[list[str], list[str]]]("cameras")
        self.camera = QComboBox(editable=True)
        self.rotate = QComboBox()
        self.camera.addItems(list(SEARCHES))
        self.camera.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.camera.setToolTip(ADDRESSES)
        self.search = banner.button(
            self, "Search", "List the cameras that are connected", lambda: self._searcher.ask(_search)
        )
        self.rotate.addItems([f"turn {degrees}°" for degrees in ROTATIONS])
        self.rotate.setToolTip("Clockwise, to make the face upright")
        self.fps = field("usual", "Frames a second")
        self.trigger = field("none", "Such as Line1. Empty runs free.")
        self.exposure = field("as is", "Exposure in milliseconds")
        self.gain = field("as is", "Gain in decibels")
        self.region = field("x,y,width,height", "The part of the sensor to read")
        self.pixel_format = field("Mono8", "Such as Mono12 or BayerRG8")
        self.participant = field("code", "A participant's code")
        self.condition = field("", "The condition")
        self.minutes = field("until stopped", "The planned length. Empty goes on until you stop.")
        self.marker_port = field("off", "Take markers from programs on this computer")
        self.lsl = QCheckBox("LSL")
        self.lsl.setToolTip("Send events, and record markers, on Lab Streaming Layer")
        form = QFormLayout(self, horizontalSpacing=6, verticalSpacing=4)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Camera", row(self.camera, self.search, grows=self.camera))
        form.addRow("Rate, fps", row(self.fps, label("Trigger"), self.trigger))
        form.addRow("Exposure, ms", row(self.exposure, label("Gain, dB"), self.gain))
        form.addRow("Region", self.region)
        form.addRow("Pixels", row(self.pixel_format, self.rotate))
        form.addRow("Participant", self.participant)
        form.addRow("Condition", self.condition)
        form.addRow("Minutes", self.minutes)
        form.addRow("Marker port", row(self.marker_port, self.lsl))
        stored = remembered()
        self.camera.setCurrentText(str(stored.value("camera/address", "basler")))
        self.rotate.setCurrentText(str(stored.value("camera/rotate", "")))
        for name in REMEMBERED:
            getattr(self, name).setText(str(stored.value(f"camera/{name}", "")))

    def fill(self, plan: SessionConfig) -> None:
        request = plan.request
        self.camera.setCurrentText(plan.camera)
        self.rotate.setCurrentIndex(request.rotate // 90)
        self.lsl.setChecked(plan.lsl)
        texts: dict[QLineEdit, str | None] = {
            self.fps: _text(request.fps), self.exposure: _text(request.exposure_ms), self.gain: _text(request.gain_db),
            self.region: ",".join(map(str, request.region or ())), self.pixel_format: request.pixel_format,
            self.trigger: request.trigger, self.participant: plan.participant, self.condition: plan.condition,
            self.minutes: _text(plan.seconds and plan.seconds / 60), self.marker_port: _text(plan.marker_port),
        }  # fmt: skip
        for widget, text in texts.items():
            widget.setText(text or "")

    def plan(self, base: SessionConfig) -> SessionConfig:
        """`base` has what this form does not show."""
        request = CameraRequest(
            number(self.fps, "The rate"),
            number(self.exposure, "The exposure"),
            number(self.gain, "The gain"),
            parse_region(self.region.text()),
            self.pixel_format.text().strip() or None,
            self.trigger.text().strip() or None,
            90 * self.rotate.currentIndex(),
            base.request.features,
        )
        minutes = number(self.minutes, "The length")
        port = self.marker_port.text().strip()
        if port and not port.isdecimal():
            raise FleetingError(f"The marker port must be a number such as 5577, not {port!r}.")
        plan = replace(
            base,
            camera=self.camera.currentText().strip(),
            request=request,
            seconds=minutes and round(60 * minutes, 6),
            participant=self.participant.text().strip(),
            condition=self.condition.text().strip(),
            lsl=self.lsl.isChecked(),
            marker_port=int(port) if port else None,
        )
        stored = remembered()
        stored.setValue("camera/address", plan.camera)
        stored.setValue("camera/rotate", self.rotate.currentText())
        for name in REMEMBERED:
            stored.setValue(f"camera/{name}", getattr(self, name).text())
        return plan

    def tick(self) -> None:
        self.search.setEnabled(not self._searcher.busy)
        if answer := self._searcher.answer():
            addresses, troubles = answer
            if addresses:
                self.camera.clear()
                self.camera.addItems(addresses)
            else:
                self._banner.tell(" ".join(["No camera was found.", *troubles]))


TIPS = {
    "state": "Whether frames are being kept",
    "fps": "The rate at which frames arrive",
    "lost": "Frames that are not in the recording, by cause",
    "skipped": "Frames that were recorded, but that the live analysis passed over",
    "latency": "From a frame's arrival to the end of its processing",
    "buffer": "How much of the ring buffer is waiting for the disk",
    "disk": "How long the recording can go on",
    "backend": "Where the kernels run",
}


class HealthStrip(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "strip")
        self.cells = {name: label() for name in TIPS}
        self.setLayout(layout := row(*self.cells.values(), None))
        layout.setContentsMargins(10, 6, 10, 6)
        layout.setSpacing(14)
        for name, cell in self.cells.items():
            cell.setToolTip(TIPS[name])
            cell.setMinimumWidth(self.fontMetrics().horizontalAdvance("n" * (24 if name == "state" else 14)))
        self.cells["state"].setText("No camera is open")

    def show_report(self, report: SessionReport) -> None:
        health = report.health
        recording = report.phase is SessionPhase.RECORDING
        cells = {"state": (report.phase.value, False)}
        if health and report.setup:
            running = report.phase in (SessionPhase.RECORDING, SessionPhase.WATCHING)
            state = f"● RECORDING  {clock_words(health.time_s)[:-4]}" if recording else report.phase.value
            disk = "-" if math.isinf(health.disk_minutes) else f"{max(health.disk_minutes, 0):.0f} min"
            cells = {
                "state": ("CAMERA AWAY" if health.camera_away and running else state, recording or health.camera_away),
                "fps": (
                    f"{health.fps * running:.1f} fps",
                    running and health.time_s > 2 and health.fps < 0.9 * report.setup.fps,
                ),
                "lost": (f"Lost: {messages.causes(health.lost) or 0}", any(health.lost.values())),
                "skipped": (f"Skipped: {health.skipped}", health.skipped > 0),
                "latency": (f"Latency: {health.latency_ms:.1f} ms", health.latency_ms > 250),
                "buffer": (f"Buffer: {health.ring_fill:.0%}", health.ring_fill > 0.25),
                "disk": (f"Disk: {disk}", 60 * health.disk_minutes < LOW_DISK_S),
                "backend": (f"Backend: {report.backend}", False),
            }
        for name, cell in self.cells.items():
            words, alarming = cells.get(name, ("", False))
            cell.setText(words)
            set_role(cell, "alarm" if alarming else "")

"""One line that says whether a session is well."""

import math

from PySide6.QtWidgets import QFrame

from fleeting.app import summary
from fleeting.app.dashboard.parts import clock_words, label, row, set_role
from fleeting.app.live.conductor import LOW_DISK_S
from fleeting.app.live.remote import SessionPhase, SessionReport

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
        health, recording = report.health, report.phase is SessionPhase.RECORDING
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
                "lost": (f"Lost: {summary.causes(health.lost) or 0}", any(health.lost.values())),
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

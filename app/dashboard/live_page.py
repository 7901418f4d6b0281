"""The live page, for setting up a camera and for watching a session as it is recorded."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QLayout, QListWidget, QListWidgetItem, QWidget

from fleeting.analysis.events import Event, EventState
from fleeting.analysis.face.regions import DEFAULT_REGIONS, RegionAdjustments
from fleeting.analysis.tracking.image_quality import QualityCheck
from fleeting.app import messages
from fleeting.app.dashboard.errors import report_uncaught
from fleeting.app.dashboard.widgets.camera import CameraForm, HealthBar
from fleeting.app.dashboard.widgets.common import (
    Banner,
    column,
    field,
    format_time,
    label,
    open_preferences,
    row,
    set_role,
    three_columns,
)
from fleeting.app.dashboard.widgets.face_panel import FacePanel
from fleeting.app.dashboard.widgets.timeline_items import EventMark, format_caption
from fleeting.app.dashboard.widgets.timeline_panel import TimelinePanel
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.remote import RemoteSession, SessionPhase, SessionReport
from fleeting.app.palette import KIND_COLOURS, YELLOW
from fleeting.app.traces import SHOWN_S, LiveBuffer
from fleeting.camera.drivers.connect import misses_requested_rate
from fleeting.errors import FleetingError
from fleeting.storage.tables import MAX_MARKER_CHARACTERS

QUALITY_TOPICS = "Face", "Focus", "Exposure", "Flicker"
MAX_LOG_LINES = 500  # also limits the markers that the timeline keeps
STATUS_PERIOD_S = 0.25


class LivePage(QWidget):
    """Controls a session that runs in another process, and shows its reports.

    Nothing that happens on this page can hold up or lose a frame. `config` supplies the settings that the camera form
    does not have. `open_results` is called with the session's folder when the user asks to review it.
    """

    def __init__(self, banner: Banner, config: SessionConfig, open_results: Callable[[Path], None]) -> None:
        super().__init__()
        self.remote: RemoteSession | None = None
        self.phase = SessionPhase.ENDED
        self.folder: Path | None = None  # of the current or the last recording
        self._banner = banner
        self._config = config
        self._open_results = open_results
        self._request = config.request  # what the camera was last asked for
        self._eye_distance_mm = config.assumed_eye_distance_mm  # of the current run
        self._is_stored = False  # False if the camera is only being watched
        self._status_shown_at = 0.0
        self._buffer: LiveBuffer | None = None  # None until the camera's frame rate is known

        self.face = FacePanel(banner, self._set_regions, self._follow_face, close_up=False)
        self.timelines = TimelinePanel(banner, self.face.view, lambda: None)
        self.timelines.signals_chosen.connect(self._show_signals)
        self.form = CameraForm(banner)
        self.health = HealthBar()
        self._build_session_buttons()
        self._build_marker_controls()
        columns = three_columns("live", self._build_face_column(), column(self.timelines), self._build_control_column())
        self.setLayout(column(columns, self.health, grows=columns))
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self._show_quality_checks([])
        self._enable_controls()

    def _build_session_buttons(self) -> None:
        button = partial(self._banner.add_button, self)
        self.apply = button(
            "Apply and watch", "Open the camera with these settings, without recording", self.watch, keys="F5"
        )
        self.record = button("● Record", "Start a session", self.start_recording, keys="Ctrl+R", role="main")
        self.stop = button("■ Stop", "End the session", self.stop_recording, keys="Ctrl+.", role="main")
        self.review = button("Review it", "Open the session that just ended", self._review)

    def _build_marker_controls(self) -> None:
        shortcut = partial(self._banner.add_action, self, "")
        self.marker = field("Type a marker, then Enter", "It takes the time at which you press Enter (M)")
        self.marker.setMaxLength(MAX_MARKER_CHARACTERS)
        self.marker.returnPressed.connect(self._mark_typed_text)
        shortcut("Type a marker", self.marker.setFocus, keys="M")

        self.marker_keys = field("Keys 1 to 9: stimulus, question, …", "What the keys 1 to 9 mark, separated by commas")
        self.marker_keys.setText(str(open_preferences().value("marker_keys", "")))
        self.marker_keys.textEdited.connect(lambda text: open_preferences().setValue("marker_keys", text))
        self.marker_keys.returnPressed.connect(self.setFocus)
        for digit in range(1, 10):
            action = shortcut(f"Marker {digit}", partial(self._mark_key, digit), keys=str(digit))
            action.setAutoRepeat(False)

    def _build_face_column(self) -> QLayout:
        self._advice_heading = label("Set-up", "heading")
        self.quality_labels = {topic: label(wrap=True) for topic in QUALITY_TOPICS}
        self.status = label("Choose a camera, then Apply and watch.", "faint", wrap=True)
        self._camera_notes = label(role="warning", wrap=True)
        return column(
            self.face,
            self._advice_heading,
            *self.quality_labels.values(),
            self.status,
            self._camera_notes,
            grows=self.face,
        )

    def _build_control_column(self) -> QLayout:
        self.log = QListWidget()
        self.log.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.log.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        return column(
            self.form,
            self.apply,
            row(self.record, self.stop),
            self.review,
            label("Markers and events", "heading"),
            self.marker_keys,
            self.marker,
            self.log,
            grows=self.log,
        )

    @property
    def recording(self) -> bool:
        """True from the press of Record until everything is stored."""
        return self._is_stored and self.phase is not SessionPhase.ENDED

    def watch(self) -> None:
        """Open the camera with the form's settings, and analyze its frames without storing anything."""
        config = self.form.read_config(self._config)
        self._start(replace(config, out=None, seconds=None, marker_port=None, lsl=False))

    def start_recording(self) -> None:
        """Start a session with the form's settings."""
        self._start(self.form.read_config(self._config))
        if not self.face.close_up.isChecked():
            self.face.close_up.click()
        self.setFocus()  # so that the marker keys work

    def stop_recording(self) -> None:
        """Ask the session to end. `recording` stays true until it has."""
        if self.remote:
            self.remote.stop()

    def leave(self) -> None:
        """Let the session's process end."""
        if self.remote:
            self.remote.close()

    def tick(self) -> None:
        """Show what the session has reported since the last tick.

        Notices and the session's phase come first. Then a bug in the drawing cannot hide a lost frame, disable Stop,
        or keep the window from closing.
        """
        reports = self._receive_reports()
        if reports:
            self._show_status(reports[-1])
        for report in reports:
            self._absorb(report)
        self.form.tick()
        self.face.tick()
        frames = [report.frame for report in reports if report.frame]
        if frames:
            self._draw(*frames[-1])
        self.timelines.view.refresh()

    def _start(self, config: SessionConfig) -> None:
        face = self.face.view.face
        if self._config.face and face:  # the person may have moved since they were chosen
            config = replace(config, face=tuple(face.centres.mean(0).round(1).tolist()))
        if self.remote is None or self.remote.is_gone:
            self.remote = RemoteSession()
        self.remote.start(config)
        self._request = config.request
        self._eye_distance_mm = config.assumed_eye_distance_mm
        self._is_stored = config.out is not None
        self._buffer = None
        self.folder = None
        self.face.view.adjustments = config.settings.regions or DEFAULT_REGIONS
        self.timelines.view.marks.markers = []
        self.log.clear()
        self._show_status(SessionReport(self.remote.run, SessionPhase.STARTING, progress="Starting."))

    def _receive_reports(self) -> list[SessionReport]:
        """Return the new reports of the current run. An earlier run's are dropped, but not its notices and bugs."""
        if self.remote is None:
            return []
        reports = self.remote.take_reports()
        for report in reports:
            for notice in report.notices:
                self._banner.show_message(notice)
            for bug in report.bugs:
                if error := bug.error_with_traceback():
                    report_uncaught(error)
        return [report for report in reports if report.run == self.remote.run]

    def _absorb(self, report: SessionReport) -> None:
        """Add a report's measurements to the buffer and its events and markers to the log, and show its checks."""
        if report.camera_settings and self._buffer is None:
            self._buffer = LiveBuffer(report.camera_settings.fps, self._eye_distance_mm)
        for update in report.updates:
            assert self._buffer
            self._buffer.add(update)
            for event in update.final:
                self._add_to_log(event.onset_s, messages.describe_event(event), KIND_COLOURS[event.kind])
        marks = self.timelines.view.marks
        for marker in report.markers:
            marks.markers = [*marks.markers[-MAX_LOG_LINES:], marker]
            self._add_to_log(marker.time_s, f"marker: {marker.text}", YELLOW)
        if report.quality_checks:
            self._show_quality_checks(report.quality_checks)

    def _show_status(self, report: SessionReport) -> None:
        """Follow the session's phase at once, and its figures a few times a second."""
        phase_changed = report.phase is not self.phase
        self.phase = report.phase
        self.folder = report.folder or self.folder
        if phase_changed:
            self._enable_controls()
            self._warn_of_missed_rate(report)
        if phase_changed or time.perf_counter() > self._status_shown_at + STATUS_PERIOD_S:
            self._status_shown_at = time.perf_counter()
            self.health.show_report(report)
            self._describe_session(report)

    def _warn_of_missed_rate(self, report: SessionReport) -> None:
        settings = report.camera_settings
        if report.phase is SessionPhase.RECORDING and settings and misses_requested_rate(self._request, settings):
            self._banner.show_message(settings.notes[0])

    def _describe_session(self, report: SessionReport) -> None:
        lines = []
        if report.camera_settings:
            lines.append(messages.describe_camera(report.camera_settings))
        if report.progress:
            lines.append(report.progress)
        if self.folder:
            lines.append(self.folder.name)
        self.status.setText("\n".join(lines))
        self._camera_notes.setText("\n".join(report.camera_settings.notes) if report.camera_settings else "")

    def _draw(self, frame: int, image: NDArray[np.uint8]) -> None:
        """Show a frame with its overlay, and scroll the timelines to the newest measurement."""
        assert self._buffer
        traces = self._buffer.make_traces()
        index = int(np.searchsorted(self._buffer.rows["frame"], frame))
        self.face.view.show_frame(image, traces.read_overlay(min(index, len(traces.times_s) - 1)))

        newest_s = float(traces.times_s[-1])
        view = self.timelines.view
        view.traces = traces
        view.region = traces.read_region(self.timelines.region)
        self._show_signals()
        view.span_s = newest_s - SHOWN_S, newest_s
        view.marks.set_events([_timeline_mark(event) for event in self._buffer.events.values()])

    def _show_signals(self) -> None:
        view = self.timelines.view
        if view.traces:
            view.signals = {lane.group: view.traces.read_signals(lane.group.columns) for lane in view.signal_lanes}
        view.stale = True

    def _enable_controls(self) -> None:
        """Enable and show the controls that apply in the current phase."""
        can_start = not self.recording and self.phase is not SessionPhase.STARTING
        self.form.setEnabled(not self.recording)
        self.marker.setEnabled(self.phase is SessionPhase.RECORDING)
        for button in self.apply, self.record, self.face.adjust:
            button.defaultAction().setEnabled(can_start)
        self.stop.defaultAction().setEnabled(self.recording and self.phase is not SessionPhase.STORING)
        self.review.setVisible(self.phase is SessionPhase.ENDED and self.folder is not None)
        for widget in self._advice_heading, *self.quality_labels.values():
            widget.setVisible(self.phase is SessionPhase.WATCHING)

    def _show_quality_checks(self, checks: list[QualityCheck]) -> None:
        by_topic = {check.topic: check for check in checks}
        for topic, line in self.quality_labels.items():
            check = by_topic.get(topic)
            if check is None:
                line.setText(f"· {topic}")
                set_role(line, "faint")
            elif check.good:
                line.setText(f"✓ {topic}: {check.message}")
                set_role(line, "")
            else:
                line.setText(f"✗ {topic}: {check.message}")
                set_role(line, "warning")

    def _add_to_log(self, time_s: float, message: str, colour: str) -> None:
        one_line = " ".join(message.split())
        item = QListWidgetItem(f"{format_time(time_s)}   {one_line}")
        item.setForeground(QColor(colour))
        self.log.insertItem(0, item)
        self.log.takeItem(MAX_LOG_LINES)  # the oldest, if the log is full

    def _mark(self, text: str) -> None:
        if self.remote is None or self.phase is not SessionPhase.RECORDING:
            raise FleetingError("Markers are stored only while recording.")
        self.remote.mark(text)

    def _mark_typed_text(self) -> None:
        self._banner.guard(self._mark)(self.marker.text().strip() or "marker")
        self.marker.clear()
        self.setFocus()

    def _mark_key(self, digit: int) -> None:
        """Store the marker that the user listed for a key from 1 to 9, or else the key's name."""
        texts = self.marker_keys.text().split(",")
        text = texts[digit - 1].strip() if digit <= len(texts) else ""
        self._mark(text or f"key {digit}")

    def _follow_face(self, x: float, y: float) -> None:
        self._config = replace(self._config, face=(x, y))
        if self.remote:
            self.remote.follow(x, y)

    def _set_regions(self, regions: RegionAdjustments) -> None:
        settings = replace(self._config.settings, regions=regions)
        self._config = replace(self._config, settings=settings)
        self.watch()

    def _review(self) -> None:
        if self.folder:
            self._open_results(self.folder)


def _timeline_mark(event: Event) -> EventMark:
    name = format_caption(event.kind, event.aus, event.label)
    return EventMark(str(event.id), event.kind, name, event.boundaries_s, faded=event.state is EventState.PROVISIONAL)

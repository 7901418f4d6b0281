"""Setting up a camera, and watching a session as it is recorded."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from fleeting.analysis.events import Event, EventState
from fleeting.analysis.face.regions import DEFAULT_REGIONS, RegionAdjustments
from fleeting.analysis.tracking.image_quality import QualityCheck
from fleeting.app import messages
from fleeting.app.dashboard.widgets.camera import CameraForm, HealthStrip
from fleeting.app.dashboard.widgets.common import (
    Banner,
    clock_words,
    column,
    field,
    label,
    remembered,
    row,
    set_role,
    three_columns,
)
from fleeting.app.dashboard.widgets.face_panel import FacePanel
from fleeting.app.dashboard.widgets.timeline_items import Drawn, short_name
from fleeting.app.dashboard.widgets.timeline_panel import TimelinePanel
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.remote import RemoteSession, SessionPhase, SessionReport
from fleeting.app.palette import KIND_COLOURS, YELLOW
from fleeting.app.traces import SHOWN_S, LiveBuffer
from fleeting.camera.drivers.connect import misses_requested_rate
from fleeting.errors import FleetingError
from fleeting.storage.tables import MAX_CHARACTERS

TOPICS = "Face", "Focus", "Exposure", "Flicker"
MAX_LOGGED = 500
HEALTH_EVERY_S = 0.25


class LivePage(QWidget):
    def __init__(self, banner: Banner, plan: SessionConfig, review: Callable[[Path], None]) -> None:
        super().__init__()
        self._banner = banner
        self._plan = plan
        self._asked = plan.request
        self.remote: RemoteSession | None = None
        self.phase = SessionPhase.ENDED
        self._keeping = False
        self._health_at = 0.0
        self.folder: Path | None = None
        self._recent: LiveBuffer | None = None
        self.face = FacePanel(banner, self._set_regions, self._follow, close_up=False)
        self.timelines = TimelinePanel(banner, self.face.view, lambda: None)
        self.form = CameraForm(banner)
        self.apply = banner.button(
            self, "Apply and watch", "Open the camera with these settings, without recording", self.watch, "F5"
        )
        self.record = banner.button(self, "● Record", "Start a session", self.start_recording, "Ctrl+R", "main")
        self.stop = banner.button(self, "■ Stop", "End the session", self.stop_recording, "Ctrl+.", "main")
        self.review = banner.button(
            self, "Review it", "Open the session that just ended", lambda: review(self.folder) if self.folder else None
        )
        self.marker = field("Type a marker, then Enter", "It takes the time at which you press Enter (M)")
        self.marker.setMaxLength(MAX_CHARACTERS)
        self.marker.returnPressed.connect(self._mark_typed)
        banner.action(self, "", "Type a marker", self.marker.setFocus, "M")
        self.marker_keys = field("Keys 1 to 9: stimulus, question, …", "What the keys 1 to 9 mark, separated by commas")
        self.marker_keys.setText(str(remembered().value("marker_keys", "")))
        self.marker_keys.textEdited.connect(lambda text: remembered().setValue("marker_keys", text))
        self.marker_keys.returnPressed.connect(self.setFocus)
        for digit in range(1, 10):
            banner.action(self, "", f"Marker {digit}", partial(self._mark_key, digit), str(digit)).setAutoRepeat(False)
        self.log = QListWidget()
        self.health = HealthStrip()
        self.log.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.log.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.advice = {topic: label(wrap=True) for topic in TOPICS}
        self.words = label(role="faint", wrap=True)
        self._notes = label(role="warning", wrap=True)
        self._checks = label("Set-up", "heading")
        left = column(self.face, self._checks, *self.advice.values(), self.words, self._notes, grows=self.face)
        right = column(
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
        columns = three_columns("live", left, column(self.timelines), right)
        self.setLayout(column(columns, self.health, grows=columns))
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.words.setText("Choose a camera, then Apply and watch.")
        self._advise([])
        self._enable()

    @property
    def recording(self) -> bool:
        """From the press of Record until all is stored."""
        return self._keeping and self.phase is not SessionPhase.ENDED

    def watch(self) -> None:
        self._start(replace(self.form.plan(self._plan), out=None, seconds=None, marker_port=None, lsl=False))

    def start_recording(self) -> None:
        self._start(self.form.plan(self._plan))
        if not self.face.close_up.isChecked():
            self.face.close_up.click()
        self.setFocus()  # so that the marker keys work

    def leave(self) -> None:
        if self.remote:
            self.remote.close()

    def tick(self) -> None:
        self.form.tick()
        self.face.tick()
        reports = self.remote.reports() if self.remote else []
        for notice in (notice for report in reports for notice in report.notices):
            self._banner.tell(notice)
        if reports := [report for report in reports if self.remote and report.run == self.remote.run]:
            for report in reports:
                self._take(report)
            self._show(reports[-1])
            if shown := next((report.picture for report in reversed(reports) if report.picture), None):
                self._draw(*shown)
        self.timelines.view.refresh()

    def _start(self, plan: SessionConfig) -> None:
        if self._plan.face and (face := self.face.view.face):  # the person may have moved since they were chosen
            plan = replace(plan, face=tuple(face.centres.mean(0).round(1).tolist()))
        if self.remote is None or self.remote.gone:
            self.remote = RemoteSession()
        self.remote.start(plan)
        self._asked = plan.request
        self._keeping = plan.out is not None
        self._recent = None
        self.folder = None
        self.face.view.fits = plan.settings.regions or DEFAULT_REGIONS
        self.timelines.view.marks.markers = []
        self.log.clear()
        self._show(SessionReport(self.remote.run, SessionPhase.STARTING, progress="Starting."))

    def stop_recording(self) -> None:
        if self.remote:
            self.remote.stop()

    def _take(self, report: SessionReport) -> None:
        if report.setup and self._recent is None:
            self._recent = LiveBuffer(report.setup.fps)
        for update in report.updates:
            assert self._recent
            self._recent.add(update)
            for event in update.final:
                self._log(event.onset_s, messages.describe_event(event), KIND_COLOURS[event.kind])
        marks = self.timelines.view.marks
        for marker in report.markers:
            marks.markers = [*marks.markers[-MAX_LOGGED:], marker]
            self._log(marker.time_s, f"marker: {marker.text}", YELLOW)
        if report.advice:
            self._advise(report.advice)

    def _show(self, report: SessionReport) -> None:
        changed = report.phase is not self.phase
        self.phase = report.phase
        self.folder = report.folder or self.folder
        if changed or time.perf_counter() > self._health_at + HEALTH_EVERY_S:
            self._health_at = time.perf_counter()
            self.health.show_report(report)
            setup = messages.camera_setup(report.setup) if report.setup else ""
            self.words.setText(
                "\n".join(filter(None, [setup, report.progress, self.folder.name if self.folder else ""]))
            )
            self._notes.setText("\n".join(report.setup.notes if report.setup else ()))
        if changed:
            self._enable()
            if (
                report.phase is SessionPhase.RECORDING
                and report.setup
                and misses_requested_rate(self._asked, report.setup)
            ):
                self._banner.tell(report.setup.notes[0])

    def _draw(self, frame: int, picture: NDArray[np.uint8]) -> None:
        assert self._recent
        view = self.timelines.view
        traces = self._recent.traces()
        index = int(np.searchsorted(self._recent.rows["frame"], frame))
        self.face.view.show_frame(picture, traces.overlay(min(index, len(traces.times_s) - 1)))
        view.traces = traces
        view.region = traces.region(self.timelines.region)
        view.stale = True
        view.span_s = float(traces.times_s[-1]) - SHOWN_S, float(traces.times_s[-1])
        view.marks.set_events([_drawn(event) for event in self._recent.events.values()])

    def _enable(self) -> None:
        idle = not self.recording and self.phase is not SessionPhase.STARTING
        self.form.setEnabled(not self.recording)
        self.marker.setEnabled(self.phase is SessionPhase.RECORDING)
        for button in self.apply, self.record, self.face.adjust:
            button.defaultAction().setEnabled(idle)
        self.stop.defaultAction().setEnabled(self.recording and self.phase is not SessionPhase.STORING)
        self.review.setVisible(self.phase is SessionPhase.ENDED and self.folder is not None)
        for widget in self._checks, *self.advice.values():
            widget.setVisible(self.phase is SessionPhase.WATCHING)

    def _advise(self, advice: list[QualityCheck]) -> None:
        given = {one.topic: one for one in advice}
        for topic, line in self.advice.items():
            one = given.get(topic)
            line.setText(f"{'✓' if one.good else '✗'} {topic}: {one.words}" if one else f"· {topic}")
            set_role(line, "faint" if one is None else "" if one.good else "warning")

    def _log(self, time_s: float, words: str, colour: str) -> None:
        item = QListWidgetItem(f"{clock_words(time_s)}   {' '.join(words.split())}")
        item.setForeground(QColor(colour))
        self.log.insertItem(0, item)
        self.log.takeItem(MAX_LOGGED)

    def _mark(self, text: str) -> None:
        if not (self.remote and self.phase is SessionPhase.RECORDING):
            raise FleetingError("Markers are stored only while recording.")
        self.remote.mark(text)

    def _mark_typed(self) -> None:
        self._banner.guarded(self._mark)(self.marker.text().strip() or "marker")
        self.marker.clear()
        self.setFocus()

    def _mark_key(self, digit: int) -> None:
        self._mark("".join(self.marker_keys.text().split(",")[digit - 1 : digit]).strip() or f"key {digit}")

    def _follow(self, x: float, y: float) -> None:
        self._plan = replace(self._plan, face=(x, y))
        if self.remote:
            self.remote.follow(x, y)

    def _set_regions(self, fits: RegionAdjustments) -> None:
        self._plan = replace(self._plan, settings=replace(self._plan.settings, regions=fits))
        self.watch()


def _drawn(event: Event) -> Drawn:
    return Drawn(
        str(event.id),
        event.kind,
        short_name(event.kind, event.aus, event.label),
        event.boundaries_s,
        faded=event.state is EventState.PROVISIONAL,
    )

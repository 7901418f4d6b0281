"""Reviewing and coding a results folder, frame by frame."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PySide6.QtWidgets import QFileDialog, QWidget

from fleeting.analysis.coding import CodedEvent, ReviewStatus
from fleeting.analysis.face.regions import DEFAULT_REGIONS, REGION_NAMES, validate_regions
from fleeting.app import messages
from fleeting.app.dashboard.models.coding import CodingModel
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.widgets.coding import CodingPanel, EventTable, Line
from fleeting.app.dashboard.widgets.common import Banner, column, label, region_words, row, three_columns
from fleeting.app.dashboard.widgets.comparison import CompareDialog
from fleeting.app.dashboard.widgets.face_panel import FacePanel
from fleeting.app.dashboard.widgets.playback import KeyFrames, Transport
from fleeting.app.dashboard.widgets.timeline_items import Drawn, short_name
from fleeting.app.dashboard.widgets.timeline_panel import TimelinePanel
from fleeting.app.report.results import refresh_report
from fleeting.app.traces import Overlay, RegionTraces, traces_of
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.frame_reader import FrameReader
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import ADJUDICATED, REVIEWS, list_coders
from fleeting.storage.tables import export_events

LOOP_MARGIN_S = 0.1
_REPORTER = ThreadPoolExecutor(1, "report")  # it outlives a page, and Python waits for it at exit


class Shown(NamedTuple):
    frame: int
    picture: NDArray[np.uint8] | None
    overlay: Overlay
    trouble: str


class ReviewPage(QWidget):
    """`analyse_again` takes what is to change: `settings` or `choices`."""

    def __init__(
        self, banner: Banner, opened: ResultsFolder, analyse_again: Callable[..., None], be_coder: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._banner = banner
        self.opened = opened
        self._be_coder = be_coder
        self.traces = traces_of(opened)
        self._seeker: LatestOnlyLoader[Shown] = LatestOnlyLoader("frames")
        self._loader: LatestOnlyLoader[RegionTraces] = LatestOnlyLoader("bins")
        self._film: FrameReader | None = None
        self._reviews_at_first = self._reviews()
        self._cells: dict[str, tuple[CodedEvent, Line, Drawn]] = {}
        self.shown: Shown | None = None
        self.face = FacePanel(
            banner,
            lambda fits: analyse_again(settings={"regions": fits}),
            lambda x, y: analyse_again(choices=[FaceSelection(0, x, y)]),
            close_up=True,
        )
        self.face.view.fits = validate_regions(opened.run.settings.regions or DEFAULT_REGIONS)
        zooms = [
            banner.button(self, text, tip, partial(self._zoom, factor), keys)
            for text, tip, factor, keys in (
                ("-", "Zoom out, or turn the wheel. Drag with the right button to pan.", 2, "-"),
                ("+", "Zoom in, or turn the wheel", 0.5, "="),
                ("All", "Show the whole recording", 1e9, "0"),
            )
        ]
        self.timelines = TimelinePanel(banner, self.face.view, self._load_region, *zooms)
        self.transport = Transport(banner, self._on_frame, self.jump)
        self.key_frames = KeyFrames()
        self.table = EventTable(self.choose)
        self.coding = CodingPanel(banner, self, self.table.table.setFocus)
        self.compare = banner.button(self, "Compare coders…", "Score two reviews, and settle them", self._compare)
        self.export = banner.button(self, "Export…", "Save these events as a table", self._export, "Ctrl+E")
        self.locate = banner.button(self, "Locate video…", "Say where the video is now", self._locate)
        self.locate.setVisible(opened.video is None)
        left = column(self.face, self.locate, self.key_frames)
        left.setStretch(0, 1)
        left.setStretch(2, 1)
        middle = column(self.timelines, self.transport, grows=self.timelines)
        right = column(self.table, self.coding, row(self.compare, self.export), grows=self.table)
        notes = [messages.no_face(opened.run), *messages.warnings(opened.run)]
        notes += ["The session did not end; this is all that it stored."] * (not opened.run.complete)
        self.about = label(
            " ".join(filter(None, [messages.measured(opened.run) + ".", *notes])),
            "warning" if any(notes) else "faint",
            True,
        )
        columns = three_columns("review", left, middle, right)
        self.setLayout(column(columns, self.about, grows=columns))

        view = self.timelines.view
        view.traces = self.traces
        view.marks.markers = opened.markers
        view.sought.connect(lambda time_s: self.transport.seek(self.traces.frame_at(time_s)))
        view.event_clicked.connect(self.choose)
        view.boundary_dragged.connect(banner.guarded(self._drag_boundary))
        view.look_at(0, math.inf)
        self._load_region()
        self.set_coder("", blind=True)
        self.transport.open(self.traces)

    def set_coder(self, coder: str, blind: bool) -> None:
        self.desk = CodingModel(self.opened, coder, blind, lambda: self.transport.frame)
        self.who = coder.strip(), blind
        self.timelines.view.with_score = not self.desk.blind
        self.timelines.arrange()
        self.compare.defaultAction().setEnabled(not self.desk.blind)
        self._show_entries()

    def tick(self) -> None:
        self.transport.tick()
        self.face.tick()
        self.key_frames.tick()
        if shown := self._seeker.answer():
            self.shown = shown
            self.face.view.show_frame(shown.picture, shown.overlay, shown.trouble or f"Frame {shown.frame}")
        if (region := self._loader.answer()) and region.region == self.timelines.region:
            self.timelines.view.region = region
            self.timelines.view.stale = True
        self.timelines.view.refresh()

    def leave(self) -> None:
        self._seeker.close(lambda: self._film.close() if self._film else None)
        self._loader.close()
        if self._reviews() != self._reviews_at_first:
            _REPORTER.submit(refresh_report, self.opened.folder)

    def _reviews(self) -> dict[Path, int]:
        return {path: path.stat().st_size for path in (self.opened.folder / REVIEWS).glob("*")}

    def choose(self, key: str) -> None:
        self.desk.key = key
        self._show_chosen()
        if entry := self.desk.chosen:
            view = self.timelines.view
            (onset_s, offset_s) = self.opened.clock.seconds(entry.span)
            length_s = min(max(view.length_s, 2 * (offset_s - onset_s)), max(3, 4 * (offset_s - onset_s)))
            view.look_at((onset_s + offset_s - length_s) / 2, length_s)
            self.transport.seek(round((entry.moments[1] + entry.moments[2]) / 2))
            if entry.detected and (name := entry.detected.regions.partition("+")[0]) in REGION_NAMES:
                self.timelines.choose_region(REGION_NAMES.index(name))

    def jump(self, way: int) -> None:
        """To the next event that the table lists: after the chosen one, or else after this frame."""
        keys = [line.key for line in self.table.lines]
        now_s = self.traces.times_s[self.transport.frame]
        if self.desk.key in keys:
            later = keys[::way][keys[::way].index(self.desk.key) + 1 :]
        else:
            later = [line.key for line in sorted(self.table.lines)[::way] if way * (line.onset_s - now_s) >= 0]
        if later:
            self.choose(later[0])

    def accept(self) -> None:
        self._judge(self.desk.accept)

    def reject(self) -> None:
        self._judge(self.desk.reject)

    def add(self) -> None:
        self._edit(self.desk.add)

    def relabel(self, kind: str, aus: str, label: str) -> None:
        self._edit(self.desk.relabel, kind, aus, label)

    def set_boundary(self, boundary: int, as_span: bool) -> None:
        if as_span:
            self._edit(self.desk.span_boundary, boundary)
        else:
            self._edit(self.desk.move_boundary, boundary, self.transport.frame)

    def undo(self) -> None:
        self._edit(self.desk.undo)

    def redo(self) -> None:
        self._edit(self.desk.redo)

    def _drag_boundary(self, boundary: int, time_s: float) -> None:
        self._edit(self.desk.move_boundary, boundary, self.traces.frame_at(time_s))

    def _edit(self, edit: Callable[..., None], *arguments: Any) -> None:
        try:
            edit(*arguments)
        finally:
            self._show_entries()

    def _judge(self, edit: Callable[[], None]) -> None:
        edit()
        self.jump(1)  # while the table still lists it, whatever the filter
        self._show_entries()

    def _show_entries(self) -> None:
        known = self._cells
        clock = self.opened.clock
        self._cells = {}
        for key, entry in self.desk.entries.items():
            if key in known and known[key][0] is entry:
                self._cells[key] = known[key]
                continue
            boundaries_s = clock.seconds(entry.moments)
            was = entry.detected
            line = Line(
                boundaries_s[0],
                entry.kind,
                entry.aus,
                1000 * (boundaries_s[-1] - boundaries_s[0]),
                was.confidence if was else math.nan,
                entry.verdict,
                key,
                f"{entry.label} {was.regions if was else ''}",
                entry.label,
            )
            spans_ms = entry.spans_ms(clock) if any(entry.spans) else []
            words = short_name(entry.kind, entry.aus, entry.label)
            rejected = entry.verdict is ReviewStatus.REJECTED
            self._cells[key] = entry, line, Drawn(key, entry.kind, words, boundaries_s, spans_ms, rejected)
        self.table.show_lines([line for _, line, _ in self._cells.values()])
        self.timelines.view.marks.set_events([mark for _, _, mark in self._cells.values()])
        self._show_chosen()

    def _show_chosen(self) -> None:
        entry = self.desk.chosen
        view = self.timelines.view
        view.marks.selected = self._cells[entry.key][2] if entry else None
        view.stale = True
        self.table.choose(self.desk.key)
        self.key_frames.show_event(self.opened, entry)
        self.coding.show_event(entry, self._facts(entry))
        boundaries_s = view.marks.selected.boundaries_s if view.marks.selected else None
        self.transport.loop_s = (
            (boundaries_s[0] - LOOP_MARGIN_S, boundaries_s[-1] + LOOP_MARGIN_S) if boundaries_s else None
        )

    def _facts(self, entry: CodedEvent | None) -> str:
        if entry is None:
            blind = (
                "You are coding blind: detections, their scores and other coders are hidden. Press N to add an event."
            )
            return blind if self.desk.blind else "Choose an event, or press Down."
        event = entry.event(self.opened.clock)
        names = "onset", "apex", "offset"
        phases = ", ".join(f"{name} {getattr(event, f'{name}_phase_ms'):.0f} ms" for name in names)
        where = ", ".join(map(region_words, event.regions.split("+")[:3]))
        facts = [
            f"Phases: {phases}.",
            f"Moved {event.amplitude_px:.2f} px: {where}.",
            "Cut short by a gap or an end." * event.cut,
        ]
        return " ".join(fact for fact in facts if "nan " not in fact)

    def _on_frame(self) -> None:
        view = self.timelines.view
        frame = self.transport.frame
        view.marks.cursor_s = time_s = float(self.traces.times_s[frame])
        if not view.span_s[0] <= time_s <= view.span_s[1]:
            view.look_at(time_s - view.length_s / (2 if time_s < view.span_s[0] else 10), view.length_s)
        view.marks.update()
        self._seeker.ask(partial(self._fetch, frame))

    def _fetch(self, frame: int) -> Shown:
        overlay = self.traces.overlay(frame)
        try:
            self._film = self._film or self.opened.film()
            return Shown(frame, self._film.picture(frame), overlay, "")
        except (ValueError, OSError) as error:
            return Shown(frame, None, overlay, str(error))

    def _load_region(self) -> None:
        self._loader.ask(partial(self.traces.region, self.timelines.region))

    def _zoom(self, factor: float) -> None:
        self.timelines.view.zoom(factor, self.timelines.view.marks.cursor_s or 0)

    def _compare(self) -> None:
        if len(set(list_coders(self.opened.folder)) - {ADJUDICATED}) < 2:
            raise FleetingError("Comparing needs two coders' reviews. Each types their own name in Coder, and codes.")
        self.comparison = CompareDialog(self, self.opened, self.transport.seek, lambda: self._be_coder(ADJUDICATED))
        self.comparison.show()

    def _export(self) -> None:
        usual = self.opened.folder.parent / f"{self.opened.folder.name}-reviewed.csv"
        if name := QFileDialog.getSaveFileName(self, "Export the events", str(usual), "Table (*.csv)")[0]:
            if Path(name).exists() and Path(name).resolve().parent == self.opened.folder.resolve():
                raise FleetingError("The files of a results folder are never replaced. Choose another name.")
            coder = self.desk.review.coder if self.desk.review else ""
            export_events(Path(name), self.desk.entries.values(), self.opened.clock, coder)

    def _locate(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "The video, or a session's recording.json")[0]:
            self.opened.locate(Path(name))
            self.locate.hide()
            self._on_frame()

"""The review page, for stepping through a results folder frame by frame and coding its events."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PySide6.QtWidgets import QFileDialog, QLayout, QWidget

from fleeting.analysis.face.regions import DEFAULT_REGIONS, REGION_NAMES, validate_regions
from fleeting.app.dashboard.errors import report_uncaught
from fleeting.app.dashboard.models.coding import CodingModel
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.review_text import EventDisplay, describe_event, display_event, make_run_summary
from fleeting.app.dashboard.widgets.coding import CodingPanel, EventTable
from fleeting.app.dashboard.widgets.common import Banner, column, row, three_columns
from fleeting.app.dashboard.widgets.comparison import CompareDialog
from fleeting.app.dashboard.widgets.face_panel import FacePanel
from fleeting.app.dashboard.widgets.playback import KeyFrames, PlaybackBar
from fleeting.app.dashboard.widgets.signal_menu import SignalGroup
from fleeting.app.dashboard.widgets.timeline_panel import TimelinePanel
from fleeting.app.report.results import refresh_report
from fleeting.app.traces import Overlay, RegionTraces, Series, load_traces
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.frame_reader import FrameReader
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import ADJUDICATED, REVIEWS, list_coders
from fleeting.storage.tables import export_events

LOOP_MARGIN_S = 0.1  # played before and after an event that is looped
EVENT_VIEW_S = 3  # choosing an event zooms in until the timelines show at most this, unless the event is long
ZOOM_TO_ALL = 1e9
BLIND_HINT = "You are coding blind: detections, scores, signals and other coders are hidden. Press N to add an event."

_REPORT_THREAD = ThreadPoolExecutor(1, "report")  # it outlives a page, and Python waits for it at exit

# Takes the settings to change, and the face to follow if it is another one.
AnalyzeAgain = Callable[[dict[str, Any], list[FaceSelection] | None], None]


class LoadedFrame(NamedTuple):
    """A frame that is ready to show. If it could not be read, `image` is None and `error` says why."""

    frame: int
    image: NDArray[np.uint8] | None
    overlay: Overlay
    error: str


class ReviewPage(QWidget):
    """Shows the face, the timelines and the events of one results folder, and passes a coder's edits to the model.

    It starts blind and with no coder, so that nothing is revealed before `set_coder` is called. `switch_coder` asks the
    window to go on under another coder's name.
    """

    def __init__(
        self, banner: Banner, results: ResultsFolder, analyze_again: AnalyzeAgain, switch_coder: Callable[[str], None]
    ) -> None:
        super().__init__()
        self.results = results
        self.traces = load_traces(results)
        self.shown: LoadedFrame | None = None
        self._banner = banner
        self._switch_coder = switch_coder
        self._frame_loader = LatestOnlyLoader[LoadedFrame]("frames")
        self._region_loader = LatestOnlyLoader[RegionTraces]("bins")
        self._signal_loader = LatestOnlyLoader[dict[SignalGroup, Series]]("signals")
        self._frame_reader: FrameReader | None = None  # used only on the frame loader's thread
        self._initial_review_sizes = self._review_sizes()
        self._displays: dict[str, EventDisplay] = {}  # by the event's key

        left = self._build_face_column(analyze_again)
        middle = self._build_timeline_column()
        right = self._build_event_column()
        columns = three_columns("review", left, middle, right)
        self.footer = make_run_summary(results.run)
        self.setLayout(column(columns, self.footer, grows=columns))

        self._connect_timelines()
        self._load_region()
        self._load_signals()
        self.set_coder("", blind=True)
        self.playback.open(self.traces)

    def _build_face_column(self, analyze_again: AnalyzeAgain) -> QLayout:
        self.face = FacePanel(
            self._banner,
            lambda regions: analyze_again({"regions": regions}, None),
            lambda x, y: analyze_again({}, [FaceSelection(0, x, y)]),
            close_up=True,
        )
        self.face.view.adjustments = validate_regions(self.results.run.settings.regions or DEFAULT_REGIONS)
        self.locate = self._banner.add_button(self, "Locate video…", "Say where the video is now", self._locate_video)
        self.locate.setVisible(self.results.video is None)
        self.key_frames = KeyFrames()
        layout = column(self.face, self.locate, self.key_frames)
        layout.setStretchFactor(self.face, 1)
        layout.setStretchFactor(self.key_frames, 1)
        return layout

    def _build_timeline_column(self) -> QLayout:
        def zoom_button(text: str, tip: str, factor: float, keys: str) -> QWidget:
            return self._banner.add_button(self, text, tip, partial(self._zoom, factor), keys=keys)

        zoom_buttons = [
            zoom_button("-", "Zoom out, or turn the wheel. Drag with the right button to pan.", 2, keys="-"),
            zoom_button("+", "Zoom in, or turn the wheel", 0.5, keys="="),
            zoom_button("All", "Show the whole recording", ZOOM_TO_ALL, keys="0"),
        ]
        self.timelines = TimelinePanel(self._banner, self.face.view, self._load_region, *zoom_buttons)
        self.playback = PlaybackBar(self._banner, self._on_frame_change, self.jump)
        return column(self.timelines, self.playback, grows=self.timelines)

    def _build_event_column(self) -> QLayout:
        button = partial(self._banner.add_button, self)
        self.table = EventTable(self.select)
        self.coding = CodingPanel(self._banner, self, self.table.table.setFocus)
        self.compare = button("Compare coders…", "Score two reviews, and settle them", self._compare_coders)
        self.export = button("Export…", "Save these events as a table", self._export, keys="Ctrl+E")
        return column(self.table, self.coding, row(self.compare, self.export), grows=self.table)

    def _connect_timelines(self) -> None:
        view = self.timelines.view
        view.traces = self.traces
        view.marks.markers = self.results.markers
        view.seek_requested.connect(lambda time_s: self.playback.seek(self.traces.frame_at(time_s)))
        view.event_clicked.connect(self.select)
        view.boundary_dragged.connect(self._banner.guard(self._drag_boundary))
        view.show_span(0, math.inf)
        self.timelines.signals_chosen.connect(self._load_signals)

    def set_coder(self, coder: str, blind: bool) -> None:
        """Show the events as this coder left them, and store further edits under that name."""
        self.model = CodingModel(self.results, coder, blind, lambda: self.playback.frame)
        self.coder_and_blind = coder.strip(), blind
        self.timelines.view.with_score = not self.model.blind
        self.timelines.arrange()
        self.compare.defaultAction().setEnabled(not self.model.blind)
        self._show_events()

    def tick(self) -> None:
        """Advance playback, and show what has been loaded in the background."""
        self.playback.tick()
        self.face.tick()
        self.key_frames.tick()
        if loaded := self._frame_loader.take_result():
            self.shown = loaded
            self.face.view.show_frame(loaded.image, loaded.overlay, loaded.error or f"Frame {loaded.frame}")
        region_traces = self._region_loader.take_result()
        if region_traces and region_traces.region == self.timelines.region:
            self.timelines.view.region = region_traces
            self.timelines.view.stale = True
        if signals := self._signal_loader.take_result():
            self.timelines.view.signals = signals
            self.timelines.view.stale = True
        self.timelines.view.refresh()

    def leave(self) -> None:
        """Stop the background threads, and bring report.html up to date if any review has changed."""
        self._frame_loader.close(self._close_frame_reader)
        self._region_loader.close()
        self._signal_loader.close()
        if self._review_sizes() != self._initial_review_sizes:
            _REPORT_THREAD.submit(_refresh_report, self.results.folder)

    def select(self, key: str) -> None:
        """Select an event, and go to its apex and to the region that moved most."""
        self.model.selected_key = key
        self._show_selection()
        event = self.model.selected
        if event is None:
            return
        self._centre_timelines_on(*self.results.timebase.seconds(event.span))
        _, apex_start, apex_end, _ = event.moments
        self.playback.seek(round((apex_start + apex_end) / 2))
        if event.detected:
            main_region = event.detected.regions.partition("+")[0]
            if main_region in REGION_NAMES:
                self.timelines.choose_region(REGION_NAMES.index(main_region))

    def jump(self, direction: int) -> None:
        """Select the table's next (1) or previous (-1) event, from the selected one or else from the current frame."""
        keys = [line.key for line in self.table.rows][::direction]
        if self.model.selected_key in keys:
            ahead = keys[keys.index(self.model.selected_key) + 1 :]
        else:
            now_s = self.traces.times_s[self.playback.frame]
            by_onset = sorted(self.table.rows)[::direction]
            ahead = [line.key for line in by_onset if direction * (line.onset_s - now_s) >= 0]
        if ahead:
            self.select(ahead[0])

    def accept(self) -> None:
        """Accept the selected event, and go to the next."""
        self.model.accept()
        self._advance()

    def reject(self) -> None:
        """Reject the selected event, and go to the next."""
        self.model.reject()
        self._advance()

    def add(self) -> None:
        """Add an event that starts at the current frame."""
        self._edit(self.model.add)

    def relabel(self, kind: str, aus: str, label: str) -> None:
        """Change the selected event's kind, action units and label."""
        self._edit(self.model.relabel, kind, aus, label)

    def set_boundary(self, boundary: int, as_span: bool) -> None:
        """Move a boundary of the selected event to the current frame, or widen it into a span that ends there."""
        if as_span:
            self._edit(self.model.span_boundary, boundary)
        else:
            self._edit(self.model.move_boundary, boundary, self.playback.frame)

    def undo(self) -> None:
        """Take back the last edit."""
        self._edit(self.model.undo)

    def redo(self) -> None:
        """Repeat the edit that was last taken back."""
        self._edit(self.model.redo)

    def _drag_boundary(self, boundary: int, time_s: float) -> None:
        self._edit(self.model.move_boundary, boundary, self.traces.frame_at(time_s))

    def _edit(self, edit: Callable[..., None], *arguments: Any) -> None:
        """Make an edit and redraw. A refused edit redraws too, which puts a dragged boundary back."""
        try:
            edit(*arguments)
        finally:
            self._show_events()

    def _advance(self) -> None:
        self.jump(1)  # first, since the table's filter may no longer list the event once it is redrawn
        self._show_events()

    def _show_events(self) -> None:
        """Fill the table and the timelines. An hour has thousands of events, so unchanged ones are not rebuilt."""
        displays = {}
        for key, event in self.model.events.items():
            display = self._displays.get(key)
            if display is None or display.event is not event:
                display = display_event(event, self.results.timebase)
            displays[key] = display
        self._displays = displays
        self.table.show_rows([display.line for display in displays.values()])
        self.timelines.view.marks.set_events([display.mark for display in displays.values()])
        self._show_selection()

    def _show_selection(self) -> None:
        event = self.model.selected
        view = self.timelines.view
        if event is None:
            view.marks.selected = None
            self.playback.loop_s = None
            description = BLIND_HINT if self.model.blind else "Choose an event, or press Down."
        else:
            mark = self._displays[event.key].mark
            view.marks.selected = mark
            self.playback.loop_s = mark.boundaries_s[0] - LOOP_MARGIN_S, mark.boundaries_s[-1] + LOOP_MARGIN_S
            description = describe_event(event.to_event(self.results.timebase))
        view.stale = True
        self.table.choose(self.model.selected_key)
        self.key_frames.show_event(self.results, event)
        self.coding.show_event(event, description)

    def _centre_timelines_on(self, onset_s: float, offset_s: float) -> None:
        """Centre an event, and change the zoom only if the event would be cramped or tiny."""
        view = self.timelines.view
        duration_s = offset_s - onset_s
        min_length_s = 2 * duration_s
        max_length_s = max(EVENT_VIEW_S, 4 * duration_s)
        length_s = min(max(view.length_s, min_length_s), max_length_s)
        view.show_span((onset_s + offset_s - length_s) / 2, length_s)

    def _on_frame_change(self) -> None:
        """Move the cursor, scroll if it has left the view, and ask for the frame."""
        view = self.timelines.view
        frame = self.playback.frame
        time_s = float(self.traces.times_s[frame])
        view.marks.cursor_s = time_s
        start_s, end_s = view.span_s
        if time_s < start_s:
            view.show_span(time_s - view.length_s / 2, view.length_s)
        elif time_s > end_s:  # near the left edge, so that playback has far to go before the next scroll
            view.show_span(time_s - view.length_s / 10, view.length_s)
        view.marks.update()
        self._frame_loader.submit(partial(self._load_frame, frame))

    def _load_frame(self, frame: int) -> LoadedFrame:
        overlay = self.traces.read_overlay(frame)
        try:
            if self._frame_reader is None:
                self._frame_reader = self.results.open_frame_reader()
            return LoadedFrame(frame, self._frame_reader.read_frame(frame), overlay, "")
        except (FleetingError, OSError) as error:
            return LoadedFrame(frame, None, overlay, str(error))

    def _close_frame_reader(self) -> None:
        if self._frame_reader is not None:
            self._frame_reader.close()

    def _load_region(self) -> None:
        self._region_loader.submit(partial(self.traces.read_region, self.timelines.region))

    def _load_signals(self) -> None:
        if self.traces.has_signals:
            groups = self.timelines.signals.chosen
            self._signal_loader.submit(lambda: {group: self.traces.read_signals(group.columns) for group in groups})

    def _review_sizes(self) -> dict[Path, int]:
        """Return the size of each review file, by which an edit can be noticed."""
        return {path: path.stat().st_size for path in (self.results.folder / REVIEWS).glob("*")}

    def _zoom(self, factor: float) -> None:
        view = self.timelines.view
        view.zoom(factor, view.marks.cursor_s or 0)

    def _compare_coders(self) -> None:
        coders = set(list_coders(self.results.folder)) - {ADJUDICATED}
        if len(coders) < 2:
            raise FleetingError("Comparing needs two coders' reviews. Each types their own name in Coder, and codes.")
        on_adjudicated = partial(self._switch_coder, ADJUDICATED)
        self.comparison = CompareDialog(self, self.results, self.playback.seek, on_adjudicated)
        self.comparison.show()

    def _export(self) -> None:
        folder = self.results.folder
        default = folder.parent / f"{folder.name}-reviewed.csv"
        name, _ = QFileDialog.getSaveFileName(self, "Export the events", str(default), "Table (*.csv)")
        if not name:
            return
        path = Path(name)
        if path.exists() and path.resolve().parent == folder.resolve():
            raise FleetingError("The files of a results folder are never replaced. Choose another name.")
        coder = self.model.review.coder if self.model.review else ""
        export_events(path, self.model.events.values(), self.results.timebase, coder)

    def _locate_video(self) -> None:
        name, _ = QFileDialog.getOpenFileName(self, "The video, or a session's recording.json")
        if name:
            self.results.locate_video(Path(name))
            self.locate.hide()
            self._on_frame_change()


def _refresh_report(folder: Path) -> None:
    try:
        refresh_report(folder)
    except Exception as error:  # which the thread pool would keep to itself
        report_uncaught(error)

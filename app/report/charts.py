"""The charts of a video's report: the timelines, and a profile of the histogram bins around each event.

They are written directly as SVG, since importing a plotting library would take longer than analyzing a short clip.
Positions and sizes are in pixels of the chart.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.coding import KINDS
from fleeting.analysis.events import Event
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.settings import Status
from fleeting.app.palette import BLUE, GREEN, KIND_COLOURS, PURPLE, SKY, TOP_DOWN, VERMILION
from fleeting.app.report.html import Html, tag
from fleeting.kernels.params import DIRECTION_BINS
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.tables import BIN_NAMES

# The timelines have a lane for each kind of event and one for markers. Below those is a row for each region.
PLOT_LEFT = 120
PLOT_WIDTH = 900
LABEL_RIGHT = PLOT_LEFT - 8
LANE_HEIGHT = 15
BAR_HEIGHT = LANE_HEIGHT - 4
ROW_HEIGHT = 30
ROWS_TOP = LANE_HEIGHT * (len(KINDS) + 1)
ROWS_BOTTOM = ROWS_TOP + ROW_HEIGHT * (len(REGION_NAMES) + 1)
ROW_SPACING_EYES = 0.02  # the displacement, in eye distances, that reaches from one row to the next
MIN_BAR_WIDTH = 1.5
MAX_MARKERS = 500
MAX_TICK_INTERVALS = 12

PROFILE_WIDTH = 420
PROFILE_HEIGHT = 150
MAX_PROFILE_POINTS = 60
PROFILE_MARGIN_S = 0.1  # before the onset and after the offset
EDGE_BINS = 8  # the first bins, which count the orientation of edges. The others count motion.
DIRECTION_COLOURS = {"up": BLUE, "down": VERMILION, "left": GREEN, "right": PURPLE}


def draw_timelines(results: ResultsFolder, events: list[Event]) -> Html:
    """Draw the events, the markers and each region's displacement along one time axis."""
    chart = _Timelines(results)
    parts = [
        *chart.draw_unmeasured(),
        *chart.draw_events(events),
        *chart.draw_markers(),
        *chart.draw_lane_labels(),
        *chart.draw_displacements(),
        *chart.draw_time_axis(),
    ]
    description = "Events, and each region's displacement over time"
    return _draw_svg(PLOT_LEFT + PLOT_WIDTH + 20, ROWS_BOTTOM + 22, description, parts)


class _Timelines:
    """Draws the layers of the timelines. Frames that fall in the same column of pixels are drawn as one."""

    def __init__(self, results: ResultsFolder) -> None:
        self._results = results
        times_s = results.columns.times_s
        self._start_s = results.run.options.start
        self._end_s = float(times_s[-1])
        self._length_s = max(self._end_s - self._start_s, 1 / results.fps)
        self._frames = slice(int(np.searchsorted(times_s, self._start_s)), None)
        # The x of each column of pixels that holds a frame, and the index in `_frames` of its first frame.
        self._column_xs, self._column_starts = np.unique(self._to_x(times_s[self._frames]).round(), return_index=True)

    def _to_x(self, time_s: Any) -> Any:
        return np.round(PLOT_LEFT + PLOT_WIDTH * (time_s - self._start_s) / self._length_s, 1)

    def draw_unmeasured(self) -> Iterator[Html]:
        """Shade each column of pixels in which any frame was not measured."""
        statuses = self._results.columns.statuses[self._frames]
        is_unmeasured = np.logical_or.reduceat(statuses != Status.OK, self._column_starts)
        column_ends = np.append(self._column_xs[1:], PLOT_LEFT + PLOT_WIDTH)
        runs = np.flatnonzero(np.diff(is_unmeasured, prepend=False, append=False)).reshape(-1, 2)
        for first, stop in runs:
            left = self._column_xs[first]
            width = max(column_ends[stop - 1] - left, 1)
            yield tag("rect", x=left, y=0, width=width, height=ROWS_BOTTOM, fill="#e4e4e4")

    def draw_events(self, events: list[Event]) -> Iterator[Html]:
        """Draw a bar for each event, linked to its card. An expression also tints the regions' rows."""
        for number, event in enumerate(events, 1):
            left = self._to_x(event.onset_s)
            width = max(round(self._to_x(event.offset_s) - left, 1), MIN_BAR_WIDTH)
            attributes = {"x": left, "width": width, "fill": KIND_COLOURS[event.kind]}
            tooltip = tag("title", f"{number}. {event.kind} {event.aus}")
            bar = tag("rect", tooltip, y=LANE_HEIGHT * KINDS.index(event.kind) + 2, height=BAR_HEIGHT, **attributes)
            yield tag("a", bar, href=f"#event-{number}")
            if event.kind in ("micro", "macro"):
                yield tag("rect", y=ROWS_TOP, height=ROWS_BOTTOM - ROWS_TOP, opacity=0.15, **attributes)

    def draw_markers(self) -> Iterator[Html]:
        in_range = [marker for marker in self._results.markers if self._start_s <= marker.time_s <= self._end_s]
        for marker in in_range[:MAX_MARKERS]:
            left = self._to_x(marker.time_s) - 1
            tooltip = tag("title", marker.text)
            yield tag("rect", tooltip, x=left, y=ROWS_TOP - LANE_HEIGHT + 2, width=2, height=BAR_HEIGHT)

    def draw_lane_labels(self) -> Iterator[Html]:
        for lane, name in enumerate((*KINDS, "markers")):
            yield _draw_text(LABEL_RIGHT, LANE_HEIGHT * (lane + 0.75), name, "end")

    def draw_displacements(self) -> Iterator[Html]:
        """Draw each region's dx and dy. Each column keeps its lowest and highest value, so that no peak is lost."""
        scale = self._displacement_scale()
        for row, region in enumerate(TOP_DOWN, 1):
            name = REGION_NAMES[region]
            baseline = ROWS_TOP + ROW_HEIGHT * row
            yield _draw_text(LABEL_RIGHT, baseline + 4, name.replace("_", " "), "end")
            dx_px, dy_px = self._results.columns([f"{name}_dx_px", f"{name}_dy_px"], self._frames)
            for values, colour in (dx_px, SKY), (dy_px, "#222"):
                lows = np.fmin.reduceat(values, self._column_starts)
                highs = np.fmax.reduceat(values, self._column_starts)
                extremes = np.column_stack([lows, highs]).ravel()
                ys = baseline + (scale * extremes).clip(-ROW_HEIGHT, ROW_HEIGHT)
                yield _draw_line(self._column_xs.repeat(2), ys, colour)

    def _displacement_scale(self) -> Any:
        """Return the pixels of the chart per pixel of the video, or 0 if no frame was measured."""
        eye_px = self._results.columns(["eye_distance_px"], self._frames)[0]
        measured_eye_px = eye_px[~np.isnan(eye_px)]
        if not len(measured_eye_px):
            return 0
        return ROW_HEIGHT / ROW_SPACING_EYES / np.median(measured_eye_px)

    def draw_time_axis(self) -> Iterator[Html]:
        for tick_s in _choose_ticks(self._start_s, self._start_s + self._length_s):
            x = self._to_x(tick_s)
            yield tag("rect", x=x, y=ROWS_BOTTOM, width=1, height=4)
            yield _draw_text(x, ROWS_BOTTOM + 16, f"{tick_s:g} s")


def draw_bin_profile(results: ResultsFolder, event: Event, region: str) -> Html:
    """Draw a region's 32 histogram bins around an event. Return empty markup if the region was not measured.

    The edge bins are grey, and have their own scale. The motion bins are coloured by direction.
    """
    times_s = results.columns.times_s
    start_s = event.onset_s - PROFILE_MARGIN_S
    end_s = event.offset_s + PROFILE_MARGIN_S
    frames = slice(*np.searchsorted(times_s, (start_s, end_s)).tolist())
    bins = results.columns([f"{region}_{name}" for name in BIN_NAMES], frames)  # (32, frames)
    if np.isnan(bins).all():
        return Html()

    def to_x(time_s: Any) -> Any:
        return np.round(PROFILE_WIDTH * (time_s - start_s) / (end_s - start_s), 1)

    frame_count = bins.shape[1]
    point_starts = np.arange(0, frame_count, math.ceil(frame_count / MAX_PROFILE_POINTS))
    bins = np.fmax.reduceat(bins, point_starts, axis=1)
    xs = to_x(times_s[frames][point_starts])

    parts = [tag("rect", width=PROFILE_WIDTH, height=PROFILE_HEIGHT, fill="#fafafa", stroke="#ddd")]
    for boundary_s in event.boundaries_s:
        parts.append(tag("rect", x=to_x(boundary_s), width=1, height=PROFILE_HEIGHT, fill="#bbb"))
    parts.append(_draw_bins(xs, bins[:EDGE_BINS], np.nanmax(bins[:EDGE_BINS]), "#ccc"))
    motion_peak = np.nanmax(bins[EDGE_BINS:])
    for direction, colour in DIRECTION_COLOURS.items():
        parts.append(_draw_bins(xs, bins[DIRECTION_BINS[direction]], motion_peak, colour))
    return _draw_svg(PROFILE_WIDTH, PROFILE_HEIGHT, f"The 32 bins of the {region.replace('_', ' ')}", parts)


def _draw_bins(xs: NDArray[Any], bins: NDArray[Any], peak: np.float32, colour: str) -> Html:
    """Draw (bins, points) values as one path with a line for each bin, scaled so that `peak` is near the top."""
    ys = PROFILE_HEIGHT - (PROFILE_HEIGHT - 4) * bins / max(float(peak), 1e-12)
    # An extra point of NaN after each bin breaks the path there.
    all_ys = np.column_stack([ys, np.full(len(bins), np.nan)]).ravel()
    all_xs = np.tile(np.append(xs, 0), len(bins))
    return _draw_line(all_xs, all_ys, colour, y_step=1)


def _draw_line(xs: NDArray[Any], ys: NDArray[Any], colour: str, y_step: float = 0.5) -> Html:
    """Draw a line that breaks wherever `ys` is NaN.

    To keep the page small, `ys` are rounded to `y_step`, and the points inside a level stretch are left out.
    """
    ys = np.rint(ys / y_step) * y_step
    follows_gap = np.isnan(np.append(np.nan, ys[:-1]))
    commands = np.where(follows_gap, "M", " ")  # "M" starts a new line
    is_level = np.diff(ys, prepend=np.nan, append=np.nan) == 0
    is_drawn = ~np.isnan(ys) & ~(is_level[:-1] & is_level[1:])
    whole_xs = np.rint(xs[is_drawn]).astype(int)
    points = zip(commands[is_drawn].tolist(), whole_xs.tolist(), ys[is_drawn].tolist(), strict=True)
    path = "".join([f"{command}{x},{y:g}" for command, x, y in points])
    return tag("path", d=path, fill="none", stroke=colour, stroke_width=0.9, stroke_linejoin="round")


def _draw_text(x: float, y: float, text: str, anchor: str = "middle") -> Html:
    return tag("text", text, x=x, y=y, text_anchor=anchor)


def _choose_ticks(start_s: float, end_s: float) -> list[float]:
    """Return round times for an axis, spaced by 1, 2 or 5 times a power of ten."""
    length_s = end_s - start_s
    unit_s = 10 ** math.floor(math.log10(length_s / 10))
    steps_s = [unit_s * factor for factor in (1, 2, 5, 10)]
    step_s = next(step_s for step_s in steps_s if length_s / step_s <= MAX_TICK_INTERVALS)
    first = math.ceil(start_s / step_s)
    last = math.floor(end_s / step_s)
    return [round(index * step_s, 9) for index in range(first, last + 1)]


def _draw_svg(width: int, height: int, description: str, parts: list[Html]) -> Html:
    view_box = f"0 0 {width} {height}"
    return tag("svg", *parts, viewBox=view_box, width=width, height=height, role="img", aria_label=description)

"""The report's timelines and bin profiles, as SVG. Importing a plotting library would take longer than a short clip."""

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

LEFT = 120
WIDTH = 900
LANE = 15
ROW = 30
ROW_EYES = 0.02  # of displacement between two regions' lines
MAX_MARKERS = 500
WAYS = {"up": BLUE, "down": VERMILION, "left": GREEN, "right": PURPLE}
PROFILE = 420, 150
PROFILE_POINTS = 60
PROFILE_MARGIN_S = 0.1


def timelines(opened: ResultsFolder, events: list[Event]) -> Html:
    """Each trace keeps the lowest and the highest value of each pixel's worth of frames."""
    times_s = opened.columns.times_s
    start_s = opened.run.options.start
    length_s = max(float(times_s[-1]) - start_s, 1 / opened.fps)
    top = LANE * (len(KINDS) + 1)
    bottom = LANE * (len(KINDS) + 1) + ROW * (len(REGION_NAMES) + 1)

    def x(time_s: Any) -> Any:
        return np.round(LEFT + WIDTH * (time_s - start_s) / length_s, 1)

    frames = slice(int(np.searchsorted(times_s, start_s)), None)
    places, firsts = np.unique(x(times_s[frames]).round(), return_index=True)
    missed = np.logical_or.reduceat(opened.columns.statuses[frames] != Status.OK, firsts)
    ends = np.append(places[1:], LEFT + WIDTH)
    runs = np.flatnonzero(np.diff(missed, prepend=False, append=False)).reshape(-1, 2)
    parts = [
        tag("rect", x=places[a], y=0, width=max(ends[b - 1] - places[a], 1), height=bottom, fill="#e4e4e4")
        for a, b in runs
    ]
    for number, event in enumerate(events, 1):
        left = x(event.onset_s)
        colour = KIND_COLOURS[event.kind]
        box = {"x": left, "width": max(round(x(event.offset_s) - left, 1), 1.5), "fill": colour}
        bar = tag(
            "rect",
            tag("title", f"{number}. {event.kind} {event.aus}"),
            y=LANE * KINDS.index(event.kind) + 2,
            height=LANE - 4,
            **box,
        )
        parts.append(tag("a", bar, href=f"#event-{number}"))
        if event.kind in KINDS[:2]:
            parts.append(tag("rect", y=top, height=bottom - top, opacity=0.15, **box))
    for marker in [marker for marker in opened.markers if start_s <= marker.time_s <= times_s[-1]][:MAX_MARKERS]:
        parts.append(
            tag("rect", tag("title", marker.text), x=x(marker.time_s) - 1, y=top - LANE + 2, width=2, height=LANE - 4)
        )
    parts += [_words(LEFT - 8, LANE * (k + 0.75), name, "end") for k, name in enumerate((*KINDS, "markers"))]
    eye_px = opened.columns(["eye_distance_px"], frames)[0]
    scale = ROW / ROW_EYES / np.median(eye_px[~np.isnan(eye_px)]) if not np.isnan(eye_px).all() else 0
    for row, name in enumerate((REGION_NAMES[index] for index in TOP_DOWN), 1):
        parts.append(_words(LEFT - 8, top + ROW * row + 4, name.replace("_", " "), "end"))
        for values, colour in zip(
            opened.columns([f"{name}_dx_px", f"{name}_dy_px"], frames), (SKY, "#222"), strict=True
        ):
            both = np.column_stack([np.fmin.reduceat(values, firsts), np.fmax.reduceat(values, firsts)]).ravel()
            parts.append(_line(places.repeat(2), top + ROW * row + (scale * both).clip(-ROW, ROW), colour))
    for tick in _ticks(start_s, start_s + length_s):
        parts += [tag("rect", x=x(tick), y=bottom, width=1, height=4), _words(x(tick), bottom + 16, f"{tick:g} s")]
    return _svg(LEFT + WIDTH + 20, bottom + 22, "Events, and each region's displacement over time", parts)


def profile(opened: ResultsFolder, event: Event, region: str) -> Html:
    """The 32 bins around an event. Those of edges are grey and on a scale of their own."""
    times_s = opened.columns.times_s
    span_s = event.onset_s - PROFILE_MARGIN_S, event.offset_s + PROFILE_MARGIN_S
    frames = slice(*np.searchsorted(times_s, span_s).tolist())
    bins = opened.columns([f"{region}_{name}" for name in BIN_NAMES], frames)
    (width, height) = PROFILE
    if np.isnan(bins).all():
        return Html()

    def x(time_s: Any) -> Any:
        return np.round(width * (time_s - span_s[0]) / (span_s[1] - span_s[0]), 1)

    starts = np.arange(0, bins.shape[1], math.ceil(bins.shape[1] / PROFILE_POINTS))
    bins = np.fmax.reduceat(bins, starts, axis=1)
    xs = x(times_s[frames][starts])
    parts = [tag("rect", width=width, height=height, fill="#fafafa", stroke="#ddd")]
    parts += [tag("rect", x=x(time_s), width=1, height=height, fill="#bbb") for time_s in event.boundaries_s]
    for colour, members in ("#ccc", list(range(8))), *((colour, DIRECTION_BINS[way]) for way, colour in WAYS.items()):
        most = max(float(np.nanmax(bins[:8] if members[0] == 0 else bins[8:])), 1e-12)
        lines = np.column_stack([height - (height - 4) * bins[members] / most, np.full(len(members), np.nan)])
        parts.append(_line(np.tile(np.append(xs, 0), len(members)), lines.ravel(), colour, 1))
    return _svg(width, height, f"The 32 bins of the {region.replace('_', ' ')}", parts)


def _line(xs: NDArray[Any], ys: NDArray[Any], colour: str, step: float = 0.5) -> Html:
    """It breaks where a value is NaN. Heights go in steps, and a point within a level stretch is left out."""
    ys = np.rint(ys / step) * step
    moves = np.where(np.isnan(np.append(np.nan, ys[:-1])), "M", " ")
    level = np.diff(ys, prepend=np.nan, append=np.nan) == 0
    drawn = ~np.isnan(ys) & ~(level[:-1] & level[1:])
    points = zip(moves[drawn].tolist(), np.rint(xs[drawn]).astype(int).tolist(), ys[drawn].tolist(), strict=True)
    path = "".join([f"{move}{x},{y:g}" for move, x, y in points])
    return tag("path", d=path, fill="none", stroke=colour, stroke_width=0.9, stroke_linejoin="round")


def _words(x: float, y: float, words: str, anchor: str = "middle") -> Html:
    return tag("text", words, x=x, y=y, text_anchor=anchor)


def _ticks(start_s: float, end_s: float) -> Iterator[float]:
    unit = 10 ** math.floor(math.log10((end_s - start_s) / 10))
    step = next(unit * k for k in (1, 2, 5, 10) if (end_s - start_s) / (unit * k) <= 12)
    return (round(k * step, 9) for k in range(math.ceil(start_s / step), math.floor(end_s / step) + 1))


def _svg(width: int, height: int, words: str, parts: list[Html]) -> Html:
    return tag("svg", *parts, viewBox=f"0 0 {width} {height}", width=width, height=height, role="img", aria_label=words)

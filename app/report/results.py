"""A video's report.html: the counts, the timelines, a paragraph for a methods section, and a card for each event."""

import base64
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import MAX_MICRO_S
from fleeting.analysis.coding import CodedEvent, ReviewStatus, count_events
from fleeting.analysis.events import Event
from fleeting.analysis.face.geometry import HEAD_COLUMNS
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.app import messages
from fleeting.app.report import charts
from fleeting.app.report.html import Html, image, table, tag, write_page
from fleeting.app.report.thumbnails import Thumbnails, make_thumbnail, thumbnail_frames
from fleeting.camera.chunk import SourceError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import REPORT, RunInfo, SignalsInfo

METHOD_DESCRIPTIONS = {
    "window": "histograms of 3D gradient orientation (Polikovsky, Kameda & Ohta, 2013) and the skin's displacement "
    "were measured in 12 regions, and a sliding-window classifier marked the movements",
    "polikovsky": "histograms of 3D gradient orientation were measured in 12 regions, and each frame's phase was "
    "classified as by Polikovsky, Kameda & Ohta (2013)",
    "pfister": "windows of it were interpolated in time, described by LBP-TOP and classified as by Pfister, Li, Zhao & "
    "Pietikäinen (2011)",
}
# The region whose bins are shown for an event that names none. Other kinds of event show the nose.
FALLBACK_REGIONS = {"blink": "eye_left", "speech": "mouth"}
THUMBNAIL_NAMES = "onset", "apex", "offset"
REGIONS_PER_TABLE = 4
# Matches what `_render_thumbnail` writes, and captures the JPEG in base64 and its frame number.
_EMBEDDED_THUMBNAIL = re.compile(r'base64,([\w+/=]+)" alt="[\w ]+"><figcaption>\w+ (\d+)<')


class FrameProvider(Protocol):
    """Gives any frame by its number, as an upright, grey, 8-bit image."""

    def read_frame(self, frame: int) -> NDArray[np.uint8]: ...


def write_report(
    results: ResultsFolder,
    path: Path | None = None,
    coder: str | None = None,
    pictures: bool | None = None,
    thumbnails_made: Thumbnails | None = None,
    reader: FrameProvider | None = None,
) -> Path:
    """Write the report of a results folder, by default into that folder, and return its path.

    `pictures` says whether to show the face, and defaults to what the analysis chose. Thumbnails that are not in
    `thumbnails_made` are read from `reader`, which defaults to the video that was analyzed.
    """
    if path is None:
        path = results.folder / REPORT
    if pictures is None:
        pictures = results.run.pictures
    with ExitStack() as stack:
        thumbnails = None
        if pictures:
            if reader is None and results.video:
                with suppress(SourceError):  # a session that kept no video
                    reader = stack.enter_context(closing(results.open_frame_reader(cache_bytes=0)))
            thumbnails = _ThumbnailSource(results, thumbnails_made or {}, reader)
        write_page(path, f"{results.folder.name}: facial movements", _Report(results, coder, thumbnails).render())
    return path


def refresh_report(folder: Path) -> None:
    """Bring a folder's report, if it has one, up to date with the reviews.

    The thumbnails in the old report are used again, so that few have to be read from the video.
    """
    path = folder / REPORT
    if not path.exists():
        return
    thumbnails = {}
    for encoded, frame in _EMBEDDED_THUMBNAIL.findall(path.read_text("utf-8", "replace")):
        with suppress(ValueError):  # a damaged thumbnail is read from the video again
            thumbnails[int(frame)] = base64.b64decode(encoded)
    write_report(ResultsFolder.open(folder), thumbnails_made=thumbnails)


class _ThumbnailSource:
    """Supplies each event's thumbnails: from those that are already made, or else from the video."""

    def __init__(self, results: ResultsFolder, made: Thumbnails, reader: FrameProvider | None) -> None:
        self._results = results
        self._made = made
        self._reader = reader

    @property
    def is_empty(self) -> bool:
        return self._reader is None and not self._made

    def read(self, event: Event) -> list[bytes]:
        """Return JPEGs of the onset, apex and offset, or none at all if one of them is not available."""
        frames = thumbnail_frames(event)
        if all(frame in self._made for frame in frames):
            return [self._made[frame] for frame in frames]
        if self._reader is None:
            return []
        heads = self._results.columns(HEAD_COLUMNS, slice(event.onset_frame, event.offset_frame + 1)).T
        heads = heads[~np.isnan(heads[:, 0])]
        if not len(heads):
            return []
        jpegs = []
        for frame in frames:
            if frame in self._made:
                jpegs.append(self._made[frame])
                continue
            head = heads[min(frame - event.onset_frame, len(heads) - 1)]
            try:
                jpegs.append(make_thumbnail(self._reader.read_frame(frame), head))
            except SourceError:
                return []
        return jpegs


class _Report:
    """Renders the sections of a report. With no `thumbnails`, the face is left out."""

    def __init__(self, results: ResultsFolder, coder: str | None, thumbnails: _ThumbnailSource | None) -> None:
        self._results = results
        self._run = results.run
        self._thumbnails = thumbnails
        self._measured_s = results.coverage.seconds()
        self._analyzed_s = self._run.duration_s - self._run.options.start
        coded_events, self._coder, self._review_warning = results.events_to_count(coder)
        self._counts = count_events(coded_events)
        self._coded_events = [coded for coded in coded_events if coded.verdict is not ReviewStatus.REJECTED]
        self._events = [coded.to_event(results.timebase) for coded in self._coded_events]

    def render(self) -> Iterator[Html]:
        """Yield the body of the page, a part at a time."""
        yield from self._render_heading()
        yield from self._render_counts()
        yield from self._render_timelines()
        yield from self._render_coverage()
        yield from self._render_methods()
        yield from self._render_events()
        yield from self._render_markers()

    def _render_heading(self) -> Iterator[Html]:
        run = self._run
        facts = [Path(run.input).name]
        if run.participant:
            facts.append(f"participant {run.participant}")
        if run.condition:
            facts.append(f"condition {run.condition}")
        facts.append(messages.describe_rate(run))
        facts.append(f"made {datetime.now():%Y-%m-%d %H:%M}")
        yield tag("h1", self._results.folder.name)
        yield tag("p", " · ".join(facts), class_="faint")
        warnings = [
            messages.explain_no_face(run),
            *messages.list_warnings(run),
            *messages.list_hidden_region_warnings(run),
            self._review_warning,
        ]
        for warning in warnings:
            if warning:
                yield tag("p", warning, class_="note")

    def _render_counts(self) -> Iterator[Html]:
        header = "kind", "reviewed", "unreviewed", "rejected", "reviewed a minute", "unreviewed a minute"
        rows = []
        for kind, counts in self._counts.items():
            per_minute = [_format_number(rate) for rate in counts.per_minute(self._measured_s)]
            rows.append([kind, *counts, *per_minute])
        caveat = " fleeting reports facial movement, and says nothing about lies."
        yield tag("h2", "What was found")
        yield table(header, rows)
        yield tag("p", messages.describe_false_alarms(self._run), caveat)

    def _render_timelines(self) -> Iterator[Html]:
        caption = (
            "Displacement on the stabilized face: black is up and down, and blue is across. "
            f"Rows are {charts.ROW_SPACING_EYES:.0%} of the eye distance apart. "
            "Grey stretches were not measured. Click an event to see it."
        )
        yield tag("h2", "Timelines")
        yield tag("figure", charts.draw_timelines(self._results, self._events), tag("figcaption", caption))

    def _render_coverage(self) -> Iterator[Html]:
        fractions = self._run.measured_share_by_region
        rows = [(name.replace("_", " "), f"{fraction:.0%}") for name, fraction in fractions.items()]
        tables = [
            table(("region", "measured"), rows[first : first + REGIONS_PER_TABLE])
            for first in range(0, len(rows), REGIONS_PER_TABLE)
        ]
        yield tag("h2", "How much could be measured")
        yield tag(
            "p", f"{self._measured_s:.2f} s of {self._analyzed_s:.2f} s: {messages.describe_coverage(self._run)}."
        )
        yield tag("div", *tables, class_="row")

    def _render_methods(self) -> Iterator[Html]:
        """Yield a paragraph that can be pasted into the methods section of a paper."""
        run = self._run
        method = METHOD_DESCRIPTIONS.get(run.model.method, run.model.method)
        sentences = [
            _describe_video(run),
            f"The face was located with BlazeFace and Face Mesh and stabilized; {method}.",
            _describe_model_and_settings(run),
            f"An expression of at most {1000 * MAX_MICRO_S:.0f} ms from onset to offset counted as a micro-expression.",
            f"Of the {self._analyzed_s:.2f} s from {run.options.start:g} s on, {self._measured_s:.2f} s could be "
            "measured, and rates are over that time.",
            messages.describe_false_alarms(run),
            self._describe_review(),
        ]
        if run.signals is not None:
            sentences.append(_describe_signals(run.signals))
        yield tag("h2", "Methods")
        yield tag("blockquote", " ".join(sentences))

    def _describe_review(self) -> str:
        if not self._coder:
            return "No event was reviewed by a person."
        reviewed = sum(counts.reviewed for counts in self._counts.values())
        unreviewed = sum(counts.unreviewed for counts in self._counts.values())
        return f"A coder confirmed or added {reviewed} events, and {unreviewed} were not reviewed."

    def _render_events(self) -> Iterator[Html]:
        yield tag("h2", "Events")
        yield self._render_card_legend()
        for number, (coded, event) in enumerate(zip(self._coded_events, self._events, strict=True), 1):
            yield self._render_card(number, coded, event)
        if not self._events:
            yield tag("p", "None." if self._measured_s else "None could be looked for.")

    def _render_card_legend(self) -> Html:
        parts = [
            "Pictures have their frame numbers. A profile has the 32 bins of the region that moved most. "
            "Edges are grey, and motion in the picture is"
        ]
        for direction, colour in charts.DIRECTION_COLOURS.items():
            parts.append(tag("b", f" {direction}", style=f"color: {colour}"))
        parts.append(". Upright lines part the rise, the hold and the fall.")
        if self._thumbnails is None:
            parts.append(" Face pictures were left out.")
        elif self._thumbnails.is_empty:
            parts.append(" There is no video to take pictures from.")
        return tag("p", *parts, class_="faint")

    def _render_card(self, number: int, coded: CodedEvent, event: Event) -> Html:
        """Return one event's title, measurements, thumbnails and bin profile."""
        units = f"AU {event.aus}" if event.aus else ""
        title = f"{number}. {event.kind} {units} {event.label}".rstrip()
        review = f"{coded.verdict} by {self._coder}" if coded.is_confirmed else "unreviewed"
        facts = [*_list_measurements(event), review]

        jpegs = [] if self._thumbnails is None else self._thumbnails.read(event)
        figures = [
            _render_thumbnail(jpeg, name, frame)
            for jpeg, name, frame in zip(jpegs, THUMBNAIL_NAMES, thumbnail_frames(event), strict=False)
        ]
        region = _choose_profile_region(event)
        profile = charts.draw_bin_profile(self._results, event, region)
        if profile:
            figures.append(tag("figure", profile, tag("figcaption", f"bins of the {region.replace('_', ' ')}")))
        return tag(
            "div",
            tag("h3", title),
            tag("p", " · ".join(facts), class_="faint"),
            tag("div", *figures, class_="row tight"),
            class_="card",
            id=f"event-{number}",
        )

    def _render_markers(self) -> Iterator[Html]:
        markers = self._results.markers
        if markers:
            yield tag("h2", "Markers")
            yield table(("text", "seconds"), ((marker.text, _format_number(marker.time_s, 3)) for marker in markers))


def _describe_video(run: RunInfo) -> str:
    rates = messages.describe_rate(run)
    if run.fps_analysed and run.fps_analysed != run.fps:
        rates += f", and analysed at {run.fps_analysed:g} fps"
    return f"Facial movements were detected with fleeting {run.versions.fleeting} in video captured at {rates}."


def _describe_signals(signals: SignalsInfo) -> str:
    neutral = signals.neutral
    origin = "the face's resting level over the recording"
    if neutral.kind != "resting":
        origin = f"the neutral face between {neutral.start_s:g} and {neutral.end_s:g} s"
    return (
        f"Each action unit's signal was the skin's displacement in millimetres from {origin}, taking "
        f"{signals.eye_distance_mm:g} mm between the eyes."
    )


def _describe_model_and_settings(run: RunInfo) -> str:
    model = "a custom one" if run.model_file else "the default"
    numbers = {name: value for name, value in asdict(run.settings).items() if isinstance(value, int | float)}
    settings = ", ".join(f"{name} = {value:g}" for name, value in numbers.items())
    if run.settings.regions:
        settings += ", with adjusted regions"
    return f"The model was {model} (SHA-256 {run.model_sha256[:12]}), and the settings were {settings}."


def _list_measurements(event: Event) -> list[str]:
    """Return a phrase for each measurement that an event has. One that a coder added has few."""
    phrases = [
        f"{event.onset_s:.3f} to {event.offset_s:.3f} s",
        f"{1000 * (event.offset_s - event.onset_s):.0f} ms",
    ]
    if not math.isnan(event.onset_phase_ms):
        phrases.append(
            f"rise {event.onset_phase_ms:.0f}, hold {event.apex_phase_ms:.0f}, fall {event.offset_phase_ms:.0f} ms"
        )
    if not math.isnan(event.amplitude_px):
        phrases.append(f"moved {event.amplitude_px:.2f} px")
    if not math.isnan(event.confidence):
        phrases.append(f"confidence {event.confidence:.2f}")
    if event.cut:
        phrases.append("cut short")
    return phrases


def _choose_profile_region(event: Event) -> str:
    """Return the region that moved most, which an event names first, or else one that suits its kind."""
    region = event.regions.partition("+")[0]
    if region in REGION_NAMES:
        return region
    return FALLBACK_REGIONS.get(event.kind, "nose")


def _render_thumbnail(jpeg: bytes, name: str, frame: int) -> Html:
    return tag("figure", image(jpeg, "jpeg", f"The face at the {name}"), tag("figcaption", f"{name} {frame}"))


def _format_number(value: float, decimals: int = 2) -> str:
    return "" if math.isnan(value) else f"{value:.{decimals}f}"

"""report.html.

The paragraph that a paper's methods section needs.
"""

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
from fleeting.app.report.thumbnails import Kept, crop, jpeg, key_frames
from fleeting.camera.chunk import SourceError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import REPORT, RunInfo

METHODS = {
    "window": "histograms of 3D gradient orientation (Polikovsky, Kameda & Ohta, 2013) and the skin's displacement "
    "were measured in 12 regions, and a sliding-window classifier marked the movements",
    "polikovsky": "histograms of 3D gradient orientation were measured in 12 regions, and each frame's phase was "
    "classified as by Polikovsky, Kameda & Ohta (2013)",
    "pfister": "windows of it were interpolated in time, described by LBP-TOP and classified as by Pfister, Li, Zhao & "
    "Pietikäinen (2011)",
}


def methods_paragraph(run: RunInfo, measured_s: float, span_s: tuple[float, float], reviewed: str) -> str:
    settings = asdict(run.settings)
    method = run.model.method
    named = ", ".join(f"{name} = {value:g}" for name, value in settings.items() if isinstance(value, int | float))
    analysed = run.fps_analysed or run.fps
    sentences = [
        f"Facial movements were detected with fleeting {run.versions.fleeting} in video captured at "
        f"{messages.rate(run)}{f', and analysed at {analysed:g} fps' * (analysed != run.fps)}.",
        f"The face was located with BlazeFace and Face Mesh and steadied; {METHODS.get(method, method)}.",
        f"The model was {'a custom one' if run.model_file else 'the default'} (SHA-256 {run.model_sha256[:12]}), "
        f"and the settings were {named}{', with adjusted regions' * bool(run.settings.regions)}.",
        f"An expression of at most {1000 * MAX_MICRO_S:.0f} ms from onset to offset counted as a micro-expression.",
        f"Of the {span_s[1] - span_s[0]:.2f} s from {span_s[0]:g} s on, {measured_s:.2f} s could be measured, and "
        "rates are over that time.",
        messages.false_alarms(run),
        reviewed,
    ]
    return " ".join(sentences)


DEFAULT_REGIONS = {"blink": "eye_left", "speech": "mouth"}  # for an event that names none; the nose, for the rest
MOMENTS = "onset", "apex", "offset"
_STILL = re.compile(r'base64,([\w+/=]+)" alt="[\w ]+"><figcaption>\w+ (\d+)<')


class Pictured(Protocol):
    def picture(self, frame: int) -> NDArray[np.uint8]: ...


def write_report(
    opened: ResultsFolder,
    path: Path | None = None,
    coder: str | None = None,
    pictures: bool | None = None,
    kept: Kept | None = None,
    film: Pictured | None = None,
) -> Path:
    """`pictures` is as the analysis had it, unless given. Those that were not `kept` are read from the video."""
    path = path or opened.folder / REPORT
    pictures = opened.run.pictures if pictures is None else pictures
    with ExitStack() as stack:
        if pictures and film is None and opened.video:
            with suppress(SourceError):  # a session that kept no video
                film = stack.enter_context(closing(opened.film(kept_bytes=0)))
        body = _body(opened, coder, (kept or {}) if pictures else {}, film if pictures else None, pictures)
        write_page(path, f"{opened.folder.name}: facial movements", body)
    return path


def refresh_report(folder: Path) -> None:
    """After reviewing. The pictures that the report has are used again, so few are sought in the video."""
    if (path := folder / REPORT).exists():
        stills = _STILL.findall(path.read_text("utf-8", "replace"))
        write_report(ResultsFolder.open(folder), kept={int(frame): base64.b64decode(still) for still, frame in stills})


def _body(
    opened: ResultsFolder, coder: str | None, kept: Kept, film: Pictured | None, pictures: bool
) -> Iterator[Html]:
    run = opened.run
    measured_s = opened.coverage.seconds()
    entries, coder, unsettled = opened.counted(coder)
    standing = [entry for entry in entries if entry.verdict is not ReviewStatus.REJECTED]
    events = [entry.event(opened.clock) for entry in standing]
    counts = count_events(entries)
    labels = {"participant": run.participant, "condition": run.condition}
    who = [f"{name} {value}" for name, value in labels.items() if value]
    yield tag("h1", opened.folder.name)
    made = f"made {datetime.now():%Y-%m-%d %H:%M}"
    yield tag("p", " · ".join([Path(run.input).name, *who, messages.rate(run), made]), class_="faint")
    notes = [messages.no_face(run), *messages.warnings(run), *messages.hidden_regions(run), unsettled]
    yield from (tag("p", note, class_="note") for note in notes if note)

    yield tag("h2", "What was found")
    header = "kind", "reviewed", "unreviewed", "rejected", "reviewed a minute", "unreviewed a minute"
    yield table(header, ([kind, *three, *map(_number, three.rates(measured_s))] for kind, three in counts.items()))
    yield tag("p", messages.false_alarms(run), " fleeting reports facial movement, and says nothing about lies.")

    yield tag("h2", "Timelines")
    key = (
        "Displacement on the steadied face: black is up and down, and blue is across. Rows are "
        f"{charts.ROW_EYES:.0%} of the eye distance apart. Grey stretches were not measured. Click an event to see it."
    )
    yield tag("figure", charts.timelines(opened, events), tag("figcaption", key))

    yield tag("h2", "How much could be measured")
    span_s = opened.run.options.start, run.duration_s
    yield tag("p", f"{measured_s:.2f} s of {span_s[1] - span_s[0]:.2f} s: {messages.measured(run)}.")
    shares = [(name.replace("_", " "), f"{share:.0%}") for name, share in run.measured_share_by_region.items()]
    yield tag(
        "div", *(table(("region", "measured"), shares[k : k + 4]) for k in range(0, len(shares), 4)), class_="row"
    )

    yield tag("h2", "Methods")
    checked, unchecked = (sum(three[k] for three in counts.values()) for k in (0, 1))
    reviewed = f"A coder confirmed or added {checked} events, and {unchecked} were not reviewed."
    yield tag(
        "blockquote",
        methods_paragraph(run, measured_s, span_s, reviewed if coder else "No event was reviewed by a person."),
    )

    yield tag("h2", "Events")
    ways = (tag("b", f" {way}", style=f"color: {colour}") for way, colour in charts.WAYS.items())
    absent = (
        " Face pictures were left out."
        if not pictures
        else ""
        if film or kept
        else " There is no video to take pictures from."
    )
    words = (
        "Pictures have their frame numbers. A profile has the 32 bins of the region that moved most. Edges are grey, "
        "and motion in the picture is"
    )
    yield tag("p", words, *ways, ". Upright lines part the rise, the hold and the fall.", absent, class_="faint")
    for number, (entry, event) in enumerate(zip(standing, events, strict=True), 1):
        yield _card(opened, number, entry, event, coder, _stills(opened, event, kept, film))
    if not events:
        yield tag("p", "None." if measured_s else "None could be looked for.")
    if opened.markers:
        yield tag("h2", "Markers")
        yield table(("text", "seconds"), ((marker.text, _number(marker.time_s, 3)) for marker in opened.markers))


def _stills(opened: ResultsFolder, event: Event, kept: Kept, film: Pictured | None) -> list[bytes]:
    frames = key_frames(event)
    if all(frame in kept for frame in frames):
        return [kept[frame] for frame in frames]
    if film is None:
        return []
    heads = opened.columns(HEAD_COLUMNS, slice(frames[0], frames[-1] + 1)).T
    heads = heads[~np.isnan(heads[:, 0])]
    try:
        return [
            kept.get(frame) or jpeg(crop(film.picture(frame), heads[min(frame - frames[0], len(heads) - 1)]))
            for frame in frames * bool(len(heads))
        ]
    except SourceError:
        return []


def _card(opened: ResultsFolder, number: int, entry: CodedEvent, event: Event, coder: str, stills: list[bytes]) -> Html:
    region = event.regions.partition("+")[0]
    region = region if region in REGION_NAMES else DEFAULT_REGIONS.get(event.kind, "nose")
    units = f"AU {event.aus}" * bool(event.aus)
    title = f"{number}. {event.kind} {units} {event.label}".rstrip()
    phases = f"rise {event.onset_phase_ms:.0f}, hold {event.apex_phase_ms:.0f}, fall {event.offset_phase_ms:.0f} ms"
    facts = {
        f"{event.onset_s:.3f} to {event.offset_s:.3f} s": True,
        f"{1000 * (event.offset_s - event.onset_s):.0f} ms": True,
        phases: not math.isnan(event.onset_phase_ms),
        f"moved {event.amplitude_px:.2f} px": not math.isnan(event.amplitude_px),
        f"confidence {event.confidence:.2f}": not math.isnan(event.confidence),
        "cut short": event.cut,
        f"{entry.verdict} by {coder}" if entry.vouched_for else "unreviewed": True,
    }
    figures = [
        tag("figure", image(still, "jpeg", f"The face at the {name}"), tag("figcaption", f"{name} {frame}"))
        for still, name, frame in zip(stills, MOMENTS, key_frames(event), strict=False)
    ]
    if profile := charts.profile(opened, event, region):
        figures.append(tag("figure", profile, tag("figcaption", f"bins of the {region.replace('_', ' ')}")))
    line = tag("p", " · ".join(fact for fact, known in facts.items() if known), class_="faint")
    return tag(
        "div", tag("h3", title), line, tag("div", *figures, class_="row tight"), class_="card", id=f"event-{number}"
    )


def _number(value: float, digits: int = 2) -> str:
    return "" if math.isnan(value) else f"{value:.{digits}f}"

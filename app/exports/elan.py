"""Writes results as an ELAN file, and reads an ELAN file back as a coder's review.

An exported file is in capture time, as is the copy of the video that it opens. Each kind of event has a tier, such as
`micro`, and further ones such as `micro 2` where events overlap. Each of those comes with an apex and a review tier.
"""

import math
import re
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pympi.Elan import Eaf

from fleeting.analysis.action_units import MAX_MICRO_S, normalize_facs_code
from fleeting.analysis.coding import KINDS, CodedEvent, ReviewStatus, Timebase
from fleeting.analysis.events import Event, match_by_overlap
from fleeting.app.exports.events import (
    Interval,
    ReviewedEvent,
    ReviewedEvents,
    make_interval,
    split_into_lanes,
    timeline_id,
)
from fleeting.app.report.results import refresh_report
from fleeting.app.traces import load_traces
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import Review

TIMELINE_PROPERTY = "fleeting.timeline"  # holds the `timeline_id` of the results that a file was exported from
APEX_SUFFIX = " apex"
REVIEW_SUFFIX = " review"
EXPRESSION_KINDS = "micro", "macro"
MAX_FILE_MB = 64
ROUNDING_S = 0.0016  # a boundary that has moved less than this was only rounded to milliseconds

_ILLEGAL_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_EVENT_TIER = re.compile(rf"(?P<kind>{'|'.join(KINDS)})( \d+)?", re.IGNORECASE)


def write_eaf(path: Path, reviewed: ReviewedEvents, video: Path | None) -> None:
    """Write the events, the markers and the unmeasured stretches. The file opens `video`, if there is one."""
    results = reviewed.results
    participant = results.run.participant
    eaf = Eaf(author="fleeting")
    eaf.remove_tier("default")
    eaf.header["TIME_UNITS"] = "milliseconds"
    eaf.properties = [(TIMELINE_PROPERTY, timeline_id(results))]
    eaf.add_linguistic_type("note", "Symbolic_Association", timealignable=False)
    if video:
        eaf.add_linked_file(video.resolve().as_uri(), f"./{video.name}", "video/mp4")

    for kind in KINDS:
        for tier, intervals in reviewed.lanes(kind).items():
            _add_event_tiers(eaf, tier, participant, intervals)
    markers = [
        make_interval(marker.time_s, marker.time_s + 1 / results.fps, marker.text)
        for marker in results.markers
        if not math.isnan(marker.time_s)
    ]
    unmeasured = [
        make_interval(start_s, end_s, "not measured") for start_s, end_s in load_traces(results).unmeasured_s.tolist()
    ]
    other_tiers = split_into_lanes("markers", markers) | split_into_lanes("not measured", unmeasured)
    for tier, annotations in other_tiers.items():
        _add_tier(eaf, tier, participant, annotations)

    eaf.properties.append(("lastUsedAnnotationId", eaf.maxaid))
    eaf.to_file(str(path))


def _add_event_tiers(eaf: Eaf, tier: str, participant: str, intervals: list[Interval[ReviewedEvent]]) -> None:
    """Add a tier of events, a tier of their apexes, and a dependent tier of their review statuses."""
    events = []
    apexes = []
    statuses = []
    for start_ms, end_ms, (event, status) in intervals:
        _, apex_start_s, apex_end_s, _ = event.boundaries_s
        events.append(Interval(start_ms, end_ms, _format_annotation(event)))
        apexes.append(make_interval(apex_start_s, apex_end_s, "apex"))
        statuses.append(status.value)
    _add_tier(eaf, tier, participant, events)
    _add_tier(eaf, tier + APEX_SUFFIX, participant, apexes)

    # Fill pympi's tables directly, since its add_ref_annotation searches the whole tier at every call. A tier is a
    # tuple that starts with its aligned annotations and its reference annotations, each a dict by id.
    review_tier = tier + REVIEW_SUFFIX
    eaf.add_tier(review_tier, "note", tier)
    event_ids = eaf.tiers[tier][0]
    references = eaf.tiers[review_tier][1]
    for event_id, text in zip(event_ids, statuses, strict=True):
        annotation_id = eaf.generate_annotation_id()
        eaf.annotations[annotation_id] = review_tier
        references[annotation_id] = (event_id, text, None, None)


def _add_tier(eaf: Eaf, tier: str, participant: str, annotations: list[Interval[str]]) -> None:
    eaf.add_tier(tier, part=_ILLEGAL_IN_XML.sub(" ", participant) or None)
    for start_ms, end_ms, text in annotations:
        eaf.add_annotation(tier, start_ms, end_ms, _ILLEGAL_IN_XML.sub(" ", text))


def _format_annotation(event: Event) -> str:
    """Return text such as `AU 4+L12: label`, or the event's kind if it has neither action units nor a label."""
    text = ""
    if event.aus:
        text += f"AU {event.aus}"
    if event.label:
        text += f": {event.label}"
    return text or event.kind


def _parse_annotation(text: str, kind: str) -> tuple[str, str]:
    """Return the action units and the label in an annotation's text.

    Text that does not start with action units is all label, unless it only names the kind of event.
    """
    text = text.strip()
    units, _, label = text.partition(":")
    try:
        return normalize_facs_code(units), label.strip()
    except FleetingError:
        if text.casefold() in (kind, *EXPRESSION_KINDS):
            return "", ""
        return "", text


def import_eaf(folder: Path, path: Path, coder: str, tiers: list[str], overwrite: bool = False) -> list[CodedEvent]:
    """Store the ELAN file at `path` as a coder's finished review of a results folder, and return its events.

    A detection that no annotation matches is rejected. If `tiers` are named, they are read as expressions, and the
    other kinds of event stay unreviewed. Nothing is stored unless the whole file can be read.
    """
    results = ResultsFolder.open(folder)
    review = Review(results.folder, coder)
    if not review.coder:
        raise StorageError("Give the coder's name as --coder.")
    if review.events and not overwrite:
        raise StorageError(f"{folder} has a review by {review.coder}. Name another --coder, or add --overwrite.")
    annotated = list(_ElanReader(path, results).read_events(tiers))

    # Micro and macro are matched together, since moving a boundary can turn one into the other.
    kind_groups: list[tuple[str, ...]] = [EXPRESSION_KINDS]
    if not tiers:
        kind_groups += [(kind,) for kind in KINDS if kind not in EXPRESSION_KINDS]
    coded_events = []
    for kinds in kind_groups:
        annotations = [coded for coded in annotated if coded.kind in kinds]
        detections = [coded for coded in results.detections if coded.kind in kinds]
        coded_events += _review_detections(annotations, detections, results.timebase)
    review.replace_all(coded_events)
    refresh_report(results.folder)
    return coded_events


def _review_detections(
    annotations: list[CodedEvent], detections: list[CodedEvent], timebase: Timebase
) -> list[CodedEvent]:
    """Confirm each detection that an annotation matches, add the other annotations, and reject the other detections."""
    matches = match_by_overlap([coded.span for coded in annotations], [coded.span for coded in detections])
    coded_events = []
    for index, annotation in enumerate(annotations):
        if index in matches:
            coded_events.append(_apply_annotation(annotation, detections[matches[index]], timebase))
        else:
            coded_events.append(annotation)
    matched = set(matches.values())
    for index, detection in enumerate(detections):
        if index not in matched:
            coded_events.append(replace(detection, verdict=ReviewStatus.REJECTED))
    return coded_events


def _apply_annotation(annotation: CodedEvent, detection: CodedEvent, timebase: Timebase) -> CodedEvent:
    """Return a detection confirmed with an annotation's labels, and with those boundaries that the coder moved."""
    shifts_s = np.subtract(timebase.seconds(annotation.moments), timebase.seconds(detection.moments))
    is_moved = np.abs(shifts_s) > ROUNDING_S
    boundaries = np.where(is_moved, annotation.moments, detection.moments).tolist()
    edited = replace(
        detection,
        kind=annotation.kind if is_moved.any() else detection.kind,
        aus=annotation.aus,
        label=annotation.label,
        moments=tuple(sorted(boundaries)),
    )
    return edited.accepted(timebase)


class _ElanReader:
    """Reads the annotations of an ELAN file as events in the frames of a results folder."""

    def __init__(self, path: Path, results: ResultsFolder) -> None:
        self._path = path
        self._results = results
        if path.stat().st_size > MAX_FILE_MB * 2**20:
            raise StorageError(f"{path} is over {MAX_FILE_MB} MB.")
        try:
            self._eaf = Eaf(str(path.absolute()), suppress_version_warning=True)
            origins = (media["TIME_ORIGIN"] for media in self._eaf.media_descriptors if media.get("TIME_ORIGIN"))
            self._origin_ms = int(next(origins, 0))
        except Exception as error:  # pympi raises a bare Exception for a file that it cannot parse
            raise self._damage_error() from error
        self._tiers = list(self._eaf.get_tier_names())
        self._timebase = self._choose_timebase()

    def _damage_error(self) -> StorageError:
        return StorageError(f"{self._path} is not an ELAN file, or is damaged. Save it again from ELAN.")

    def _choose_timebase(self) -> Timebase:
        """Return the conversion from the file's times to frames.

        A file that fleeting did not write was coded on the original video, which may play in slow motion.
        """
        results = self._results
        exported_id = dict(self._eaf.properties).get(TIMELINE_PROPERTY)
        if exported_id:
            if exported_id != timeline_id(results):
                raise StorageError(
                    f"{self._path} was exported from another video than {results.folder}'s, or at other times."
                )
            return results.timebase
        video_s = results.columns.video_s
        if len(video_s) and (np.diff(video_s) > 0).all():
            return Timebase(video_s - video_s[0])
        return results.timebase

    def read_events(self, expression_tiers: list[str]) -> Iterator[CodedEvent]:
        """Yield an added event for each annotation in the given tiers, or in fleeting's own if none is given."""
        for tier, kind in self._choose_tiers(expression_tiers).items():
            apex_annotations = self._read_tier(tier + APEX_SUFFIX)
            apexes_s = np.array([(start_s, end_s) for start_s, end_s, _ in apex_annotations]).reshape(-1, 2)
            for onset_s, offset_s, text in self._read_tier(tier):
                if onset_s > self._timebase.times_s[-1] + ROUNDING_S:
                    raise StorageError(
                        f"{self._path}: {text!r} at {onset_s:.3f} s lies past the end of what was analysed."
                    )
                overlapping = apexes_s[(apexes_s[:, 1] >= onset_s) & (apexes_s[:, 0] <= offset_s)]
                if len(overlapping):
                    apex_start_s, apex_end_s = overlapping[0].clip(onset_s, offset_s)
                else:
                    apex_start_s = (onset_s + offset_s) / 2
                    apex_end_s = apex_start_s
                yield self._make_event(kind, text, (onset_s, apex_start_s, apex_end_s, offset_s))

    def _make_event(self, kind: str, text: str, boundaries_s: tuple[float, ...]) -> CodedEvent:
        """Return an added event. An expression is micro or macro by its length, whichever tier it is in."""
        aus, label = _parse_annotation(text, kind)
        coded = CodedEvent(
            key=uuid.uuid4().hex,
            verdict=ReviewStatus.ADDED,
            kind=kind,
            aus=aus,
            label=label,
            moments=self._timebase.frames(boundaries_s),
        )
        if kind not in EXPRESSION_KINDS:
            return coded
        is_long = coded.length_s(self._results.timebase) > MAX_MICRO_S
        return replace(coded, kind="macro" if is_long else "micro")

    def _choose_tiers(self, expression_tiers: list[str]) -> dict[str, str]:
        """Return the kind of event in each tier that is to be read."""
        available = ", ".join(self._tiers)
        for tier in expression_tiers:
            if tier not in self._tiers:
                raise StorageError(f"{self._path} has no tier {tier!r}. It has: {available}.")
        if expression_tiers:
            return dict.fromkeys(expression_tiers, "micro")
        kinds = {}
        for tier in self._tiers:
            match = _EVENT_TIER.fullmatch(tier)
            if match:
                kinds[tier] = match["kind"].lower()
        if not kinds:
            raise StorageError(f"{self._path} has none of fleeting's tiers. Name one as --tier: {available}.")
        return kinds

    def _read_tier(self, tier: str) -> list[tuple[float, float, str]]:
        """Return the start and end in seconds and the text of each annotation, in order. An absent tier has none."""
        if tier not in self._tiers:
            return []
        try:
            stored = self._eaf.get_annotation_data_for_tier(tier)
        except KeyError as error:  # an annotation refers to a time slot or a parent that is not in the file
            raise self._damage_error() from error
        annotations = []
        for start_ms, end_ms, text, *_ in stored:
            if start_ms is None or end_ms is None:
                raise StorageError(f"{self._path}: tier {tier!r} has annotations with no times of their own.")
            start_s = (start_ms + self._origin_ms) / 1000
            end_s = (end_ms + self._origin_ms) / 1000
            annotations.append((start_s, end_s, text or ""))
        return sorted(annotations)

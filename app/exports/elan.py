"""An ELAN file as a coder's review.

An ELAN file. Its times are capture times, as are those of the copy of the video that it opens.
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
from fleeting.app.exports.events import ReviewedEvents, lanes, milliseconds, timeline_id
from fleeting.app.report.results import refresh_report
from fleeting.app.traces import traces_of
from fleeting.storage.files import StorageError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import Review

TIMELINE = "fleeting.timeline"
APEX = " apex"
REVIEW = " review"
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def words(event: Event) -> str:
    """Such as `AU 4+L12: label`."""
    return f"{f'AU {event.aus}' * bool(event.aus)}{f': {event.label}' * bool(event.label)}" or event.kind


def write_eaf(path: Path, coded: ReviewedEvents, video: Path | None) -> None:
    opened = coded.opened
    eaf = Eaf(author="fleeting")
    eaf.remove_tier("default")
    eaf.header["TIME_UNITS"] = "milliseconds"
    eaf.properties = [(TIMELINE, timeline_id(opened))]
    eaf.add_linguistic_type("note", "Symbolic_Association", timealignable=False)
    if video:
        eaf.add_linked_file(video.resolve().as_uri(), f"./{video.name}", "video/mp4")

    def add(tier: str, spans: list[tuple[int, int, str]]) -> None:
        eaf.add_tier(tier, part=_NOT_XML.sub(" ", opened.run.participant) or None)
        for start, end, text in spans:
            eaf.add_annotation(tier, start, end, _NOT_XML.sub(" ", text))

    for kind in KINDS:
        ours = [(*milliseconds(e.onset_s, e.offset_s), (entry, e)) for entry, e in coded.standing if e.kind == kind]
        for tier, spans in lanes(kind, ours).items():
            add(tier, [(start, end, words(event)) for start, end, (_, event) in spans])
            add(tier + APEX, [(*milliseconds(*event.boundaries_s[1:3]), "apex") for _, _, (_, event) in spans])
            eaf.add_tier(tier + REVIEW, "note", tier)
            # add_ref_annotation searches the whole tier each time.
            for parent, (_, _, (entry, _)) in zip(eaf.tiers[tier][0], spans, strict=True):
                eaf.annotations[number := eaf.generate_annotation_id()] = tier + REVIEW
                eaf.tiers[tier + REVIEW][1][number] = parent, entry.verdict.value, None, None
    marks = [
        (*milliseconds(m.time_s, m.time_s + 1 / opened.fps), m.text) for m in opened.markers if not math.isnan(m.time_s)
    ]
    missed = [
        (*milliseconds(start_s, end_s), "not measured") for start_s, end_s in traces_of(opened).unmeasured_s.tolist()
    ]
    for tier, texts in (lanes("markers", marks) | lanes("not measured", missed)).items():
        add(tier, texts)
    eaf.properties.append(("lastUsedAnnotationId", eaf.maxaid))
    eaf.to_file(str(path))


MAX_BYTES = 64 << 20
ROUNDING_S = 0.0016  # a boundary that has moved less than this was only written in milliseconds


def import_eaf(results: Path, path: Path, coder: str, tiers: list[str], overwrite: bool = False) -> list[CodedEvent]:
    """With `tiers`, only expressions are spoken for. Nothing is stored unless the whole file can be read."""
    opened = ResultsFolder.open(results)
    review = Review(opened.folder, coder)
    if not review.coder:
        raise StorageError("Give the coder's name as --coder.")
    if review.entries and not overwrite:
        raise StorageError(f"{results} has a review by {review.coder}. Name another --coder, or add --overwrite.")
    found = list(_annotations(path, opened, tiers))
    entries = []
    for kinds in (KINDS[:2], *((kind,) for kind in KINDS[2:] if not tiers)):
        coded, detected = ([entry for entry in group if entry.kind in kinds] for group in (found, opened.detections))
        pairs = match_by_overlap([entry.span for entry in coded], [entry.span for entry in detected])
        for index, entry in enumerate(coded):
            entries.append(_as_edit(entry, detected[pairs[index]], opened.clock) if index in pairs else entry)
        kept = set(pairs.values())
        entries += [replace(entry, verdict=ReviewStatus.REJECTED) for j, entry in enumerate(detected) if j not in kept]
    review.replace_all(entries)
    refresh_report(opened.folder)
    return entries


def _as_edit(coded: CodedEvent, detected: CodedEvent, clock: Timebase) -> CodedEvent:
    moved = np.abs(np.subtract(clock.seconds(coded.moments), clock.seconds(detected.moments))) > ROUNDING_S
    moments = tuple(sorted(np.where(moved, coded.moments, detected.moments).tolist()))
    kind = coded.kind if moved.any() else detected.kind
    return replace(detected, kind=kind, aus=coded.aus, label=coded.label, moments=moments).accepted(clock)


def _annotations(path: Path, opened: ResultsFolder, tiers: list[str]) -> Iterator[CodedEvent]:
    if path.stat().st_size > MAX_BYTES:
        raise StorageError(f"{path} is over {MAX_BYTES >> 20} MB.")
    try:
        eaf = Eaf(str(path.absolute()), suppress_version_warning=True)
    except Exception as error:  # which is all that pympi raises
        raise StorageError(f"{path} is not an ELAN file, or is damaged. Save it again from ELAN.") from error
    clock = _clock(path, eaf, opened)
    names = list(eaf.get_tier_names())
    if missing := [name for name in tiers if name not in names]:
        raise StorageError(f"{path} has no tier {missing[0]!r}. It has: {', '.join(names)}.")
    own = {name: word[1].lower() for name in names if (word := re.fullmatch(rf"(?i)({'|'.join(KINDS)})( \d+)?", name))}
    if not (kinds := dict.fromkeys(tiers, "micro") or own):
        raise StorageError(f"{path} has none of fleeting's tiers. Name one as --tier: {', '.join(names)}.")
    origin_ms = int(next((m["TIME_ORIGIN"] for m in eaf.media_descriptors if m.get("TIME_ORIGIN")), 0))

    def spans(tier: str) -> list[tuple[float, float, str]]:
        notes = eaf.get_annotation_data_for_tier(tier) if tier in names else []
        if any(note[0] is None or note[1] is None for note in notes):
            raise StorageError(f"{path}: tier {tier!r} has annotations with no times of their own.")
        return sorted(((note[0] + origin_ms) / 1000, (note[1] + origin_ms) / 1000, note[2] or "") for note in notes)

    for tier, kind in kinds.items():
        apexes = np.array([span[:2] for span in spans(tier + APEX)]).reshape(-1, 2)
        for onset_s, offset_s, text in spans(tier):
            if onset_s > clock.times_s[-1] + ROUNDING_S:
                raise StorageError(f"{path}: {text!r} at {onset_s:.3f} s lies past the end of what was analysed.")
            inside = apexes[(apexes[:, 1] >= onset_s) & (apexes[:, 0] <= offset_s)].clip(onset_s, offset_s)
            apex_s = inside[0] if len(inside) else [(onset_s + offset_s) / 2] * 2
            moments = clock.frames((onset_s, *apex_s, offset_s))
            entry = CodedEvent(uuid.uuid4().hex, ReviewStatus.ADDED, kind, *_meaning(text, kind), moments)
            yield replace(entry, kind=KINDS[entry.length_s(opened.clock) > MAX_MICRO_S]) if kind in KINDS[:2] else entry


def _clock(path: Path, eaf: Eaf, opened: ResultsFolder) -> Timebase:
    """A file that fleeting did not write was coded on the original video, which may play slowed."""
    if ours := dict(eaf.properties).get(TIMELINE):
        if ours != timeline_id(opened):
            raise StorageError(f"{path} was exported from another video than {opened.folder}'s, or at other times.")
        return opened.clock
    video_s = opened.columns.video_s
    return Timebase(video_s - video_s[0]) if len(video_s) and (np.diff(video_s) > 0).all() else opened.clock


def _meaning(text: str, kind: str) -> tuple[str, str]:
    """The action units and the label. Text that names no units is all label."""
    units, _, label = text.strip().partition(":")
    try:
        return normalize_facs_code(units), label.strip()
    except ValueError:
        return "", text.strip() * (text.strip().casefold() not in (kind, *KINDS[:2]))

"""An ELAN file. Its times are capture times, as are those of the copy of the video that it opens."""

import math
import re
from pathlib import Path

from pympi.Elan import Eaf

from fleeting.analysis.coding import KINDS
from fleeting.analysis.events import Event
from fleeting.app.exports.coded import ReviewedEvents, lanes, milliseconds, timeline_id

TIMELINE = "fleeting.timeline"
APEX, REVIEW = " apex", " review"
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def words(event: Event) -> str:
    """Such as `AU 4+L12: label`."""
    return f"{f'AU {event.aus}' * bool(event.aus)}{f': {event.label}' * bool(event.label)}" or event.kind


def write_eaf(path: Path, coded: ReviewedEvents, video: Path | None) -> None:
    opened, eaf = coded.opened, Eaf(author="fleeting")
    eaf.remove_tier("default")
    eaf.header["TIME_UNITS"] = "milliseconds"
    eaf.properties = [(TIMELINE, timeline_id(opened))]
    eaf.add_linguistic_type("note", "Symbolic_Association", timealignable=False)
    if video:
        eaf.add_linked_file(video.resolve().as_uri(), f"./{video.name}", "video/mp4")

    def add(tier: str, spans: list[tuple[int, int, str]]) -> None:
        eaf.add_tier(tier, part=_NOT_XML.sub(" ", opened.run.get("participant") or "") or None)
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
    missed = [(*milliseconds(start_s, end_s), "not measured") for start_s, end_s in opened.traces.unmeasured_s.tolist()]
    for tier, texts in (lanes("markers", marks) | lanes("not measured", missed)).items():
        add(tier, texts)
    eaf.properties.append(("lastUsedAnnotationId", eaf.maxaid))
    eaf.to_file(str(path))

"""A BORIS project, of format 7.0, with one observation."""

import json
import math
from datetime import datetime
from pathlib import Path
from typing import Any

from fleeting.analysis.coding import KINDS
from fleeting.app import messages
from fleeting.app.exports.events import ReviewedEvents, lanes, milliseconds


def write_boris(path: Path, coded: ReviewedEvents, video: Path) -> None:
    """BORIS pairs a behaviour's rows in turn, so events that overlap get behaviours of their own, as `micro 2`."""
    opened = coded.opened
    now = datetime.now().isoformat(timespec="seconds")
    rows = []
    ethogram = []
    subject = opened.run.participant or "participant"

    def behaviour(code: str, kind: str, values: list[str]) -> dict[str, Any]:
        modifiers = {"0": {"name": "action units", "type": 0, "values": values}} if values else {}
        blank = dict.fromkeys(("key", "description", "category", "excluded", "coding map"), "")
        return {"type": f"{kind} event", "code": code, "modifiers": modifiers, **blank}

    for kind in KINDS:
        ours = [(*milliseconds(e.onset_s, e.offset_s), (entry, e)) for entry, e in coded.standing if e.kind == kind]
        for code, spans in lanes(kind, ours).items():
            ethogram.append(behaviour(code, "State", sorted({event.aus for _, _, (_, event) in spans} - {""})))
            for start, end, (entry, event) in spans:
                comment = f"{entry.verdict} {event.label}".strip()
                rows += [[start / 1000, subject, code, event.aus, comment], [end / 1000, subject, code, event.aus, ""]]
                rows.append([round(event.apex_s, 3), subject, "apex", "", code])
    ethogram += [behaviour(code, "Point", []) for code in ("apex", "marker")]
    rows += [
        [max(0, round(m.time_s, 3)), subject, "marker", "", m.text] for m in opened.markers if not math.isnan(m.time_s)
    ]
    media = {"length": round(opened.run.duration_s, 3), "fps": opened.fps, "hasVideo": True, "hasAudio": False}
    observation = {
        "type": "MEDIA",
        "file": {str(player): [video.name] * (player == 1) for player in range(1, 9)},
        "media_info": {name: {video.name: value} for name, value in media.items()} | {"offset": {"1": 0.0}},
        "date": now,
        "description": "",
        "time offset": 0.0,
        "independent_variables": {},
        "visualize_spectrogram": False,
        "close_behaviors_between_videos": False,
        "events": sorted(rows),
    }
    project = {
        "project_format_version": "7.0",
        "project_name": coded.name,
        "project_date": now,
        "project_description": f"Facial movements that fleeting found. {messages.false_alarms(opened.run)}",
        "time_format": "s",
        "subjects_conf": {"0": {"key": "", "name": subject, "description": ""}},
        "behaviors_conf": dict(enumerate(ethogram)),
        "observations": {coded.name: observation},
        "behavioral_categories": [],
        "behaviors_coding_map": [],
        **{name: {} for name in ("independent_variables", "coding_map", "converters")},
    }
    path.write_text(json.dumps(project, indent=1) + "\n")

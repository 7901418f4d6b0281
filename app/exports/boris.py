"""Writes a BORIS project, in format 7.0, with one observation."""

import json
import math
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from fleeting.analysis.coding import KINDS
from fleeting.app import messages
from fleeting.app.exports.events import ReviewedEvents
from fleeting.storage.results_reader import ResultsFolder

PLAYERS = 8  # an observation lists the files of each of BORIS's media players


class _Row(NamedTuple):
    """One row of an observation, in the order of BORIS's columns."""

    time_s: float
    subject: str
    code: str
    modifier: str = ""
    comment: str = ""


def write_boris(path: Path, reviewed: ReviewedEvents, video: Path) -> None:
    """Write a project that opens `video` from its own folder.

    BORIS pairs the rows of a behaviour in turn, as a start and a stop. So events that overlap cannot share a
    behaviour, and get further ones such as `micro 2`.
    """
    results = reviewed.results
    name = results.folder.name
    now = datetime.now().isoformat(timespec="seconds")
    subject = results.run.participant or "participant"
    rows = _list_event_rows(reviewed, subject) + _list_marker_rows(results, subject)
    project = {
        "project_format_version": "7.0",
        "project_name": name,
        "project_date": now,
        "project_description": f"Facial movements that fleeting found. {messages.describe_false_alarms(results.run)}",
        "time_format": "s",
        "subjects_conf": {"0": {"key": "", "name": subject, "description": ""}},
        "behaviors_conf": dict(enumerate(_make_ethogram(reviewed))),
        "observations": {name: _make_observation(results, video, now, rows)},
        "behavioral_categories": [],
        "behaviors_coding_map": [],
        "independent_variables": {},
        "coding_map": {},
        "converters": {},
    }
    path.write_text(json.dumps(project, indent=1) + "\n")


def _make_ethogram(reviewed: ReviewedEvents) -> list[dict[str, Any]]:
    """Return the behaviours: a state for each lane of events, and a point each for apexes and markers."""
    behaviours = []
    for kind in KINDS:
        for code, intervals in reviewed.lanes(kind).items():
            action_units = {event.aus for _, _, (event, _) in intervals if event.aus}
            behaviours.append(_make_behaviour(code, "State event", sorted(action_units)))
    behaviours.append(_make_behaviour("apex", "Point event", []))
    behaviours.append(_make_behaviour("marker", "Point event", []))
    return behaviours


def _make_behaviour(code: str, behaviour_type: str, action_units: list[str]) -> dict[str, Any]:
    modifiers = {}
    if action_units:
        modifiers["0"] = {"name": "action units", "type": 0, "values": action_units}
    blank_fields = dict.fromkeys(("key", "description", "category", "excluded", "coding map"), "")
    return {"type": behaviour_type, "code": code, "modifiers": modifiers, **blank_fields}


def _list_event_rows(reviewed: ReviewedEvents, subject: str) -> list[_Row]:
    """Return three rows for each event: its start, its stop and its apex."""
    rows = []
    for kind in KINDS:
        for code, intervals in reviewed.lanes(kind).items():
            for start_ms, end_ms, (event, status) in intervals:
                comment = f"{status} {event.label}".strip()
                rows.append(_Row(start_ms / 1000, subject, code, modifier=event.aus, comment=comment))
                rows.append(_Row(end_ms / 1000, subject, code, modifier=event.aus))
                rows.append(_Row(round(event.apex_s, 3), subject, "apex", comment=code))
    return rows


def _list_marker_rows(results: ResultsFolder, subject: str) -> list[_Row]:
    return [
        _Row(max(0, round(marker.time_s, 3)), subject, "marker", comment=marker.text)
        for marker in results.markers
        if not math.isnan(marker.time_s)
    ]


def _make_observation(results: ResultsFolder, video: Path, date: str, rows: list[_Row]) -> dict[str, Any]:
    files: dict[str, list[str]] = {str(player): [] for player in range(1, PLAYERS + 1)}
    files["1"] = [video.name]
    return {
        "type": "MEDIA",
        "file": files,
        "media_info": {
            "length": {video.name: round(results.run.duration_s, 3)},
            "fps": {video.name: results.fps},
            "hasVideo": {video.name: True},
            "hasAudio": {video.name: False},
            "offset": {"1": 0.0},
        },
        "date": date,
        "description": "",
        "time offset": 0.0,
        "independent_variables": {},
        "visualize_spectrogram": False,
        "close_behaviors_between_videos": False,
        "events": sorted(rows),
    }

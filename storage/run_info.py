"""Checks a run.json once, so that whatever reads it may trust it."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from fleeting.analysis.settings import Settings, Status
from fleeting.camera.chunk import FaceSelection, Losses
from fleeting.camera.files.options import InputOptions

FORMAT_VERSION = 1
RUN = "run.json"
EVENTS = "events.csv"
FRAMES = "frames.parquet"
REPORT = "report.html"
PARTIAL_EVENTS = "events.partial"
PARTIAL_FRAMES = "frames.partial"
ROWS_PER_GROUP = 8192

Check = Callable[[Any], object]  # which may also raise


def _amount(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e15


def _text(value: Any) -> bool:
    return isinstance(value, str) and "\0" not in value


def _amounts(value: Any) -> bool:
    return all(map(_amount, value.values()))


def _model(model: Any) -> bool:
    rate = model["false_alarms_a_minute"]
    return _text(model["method"]) and _text(model["measured_on"]) and (rate is None or _amount(rate))


NEEDED: dict[str, Check] = {
    **dict.fromkeys(("input", "fps_from", "model_sha256"), _text),
    **dict.fromkeys(("frames", "duration_s", "measured_share", *(field.name for field in fields(Losses))), _amount),
    **dict.fromkeys(("measured_share_by_region", "events_by_kind"), _amounts),
    "fps": lambda fps: _amount(fps) and fps >= 1,
    "frames_by_status": lambda counts: _amounts(counts) and Status.OK.label in counts,
    "settings": lambda settings: (
        Settings(**settings) and {"sensitivity", "min_eye_px", "max_turn_deg"} <= set(settings)
    ),
    "choices": lambda choices: all(_amount(FaceSelection(**choice).frame) for choice in choices),
    "model_file": lambda name: name is None or _text(name),
    "versions": lambda versions: _text(versions["fleeting"]),
}
OPTIONAL: dict[str, Check] = {
    **dict.fromkeys(("input_path", "input_relative", "participant", "condition", "retimed"), _text),
    **dict.fromkeys(("fps_analysed", "frames_repeated", "frames_identical", "scene_cuts", "first_number"), _amount),
    "saved_every": lambda every: _amount(every) and every >= 1,
    "frames_lost_by_cause": _amounts,
    "options": lambda options: InputOptions(**options),
    "model": _model,
    "pictures": lambda pictures: isinstance(pictures, bool),
}


def spoiled_key(run: dict[str, Any]) -> str | None:
    """The first that is missing, or holds what it cannot."""
    for key, check in (NEEDED | OPTIONAL).items():
        try:
            if (key in run or key in NEEDED) and not check(run[key]):
                return key
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            return key
    return None

"""A run's account, in words."""

from typing import Any

from fleeting.analysis.events import Event
from fleeting.camera.drivers.interface import Setup

_WHY_NOT = {
    "too_small": "the face is too small. Its eyes must be {min_eye_px:g} px apart, so film closer",
    "turned_away": "the face is turned by more than {max_turn_deg:g} degrees. Film it from the front",
    "no_face": "no face was found. Check that one is in view, upright and lit",
    "skipped": "no frame was analysed",
}
NOTABLE_SHARE = 0.05


def no_face(run: dict[str, Any]) -> str | None:
    """Why nothing could be measured, if so."""
    if run["measured_share"]:
        return None
    cause = next(text for status, text in _WHY_NOT.items() if run["frames_by_status"][status] or status == "skipped")
    cause = cause.format(**run["settings"])
    return f"No face could be measured in {run['input']}, so nothing is known of its expressions: {cause}."


def measured(run: dict[str, Any]) -> str:
    missed = [f"{count} {status}" for status, count in run["frames_by_status"].items() if count and status != "ok"]
    why = f" ({', '.join(missed)})" * bool(missed)
    return f"{run['frames_by_status']['ok']} of {run['frames']} frames measured{why} at {run['fps']:.5g} fps"


def findings(run: dict[str, Any]) -> str:
    kinds = {"micro": 0, **run["events_by_kind"]}
    return f"{', '.join(f'{count} {kind}' for kind, count in kinds.items())}; {measured(run)}"


def event_words(event: Event) -> str:
    units = f"AU {event.aus}" if event.aus and event.kind != "blink" else ""
    return f"{event.kind:6} {units:12} {1000 * (event.offset_s - event.onset_s):5.0f} ms"


def camera_setup(setup: Setup) -> str:
    parts = {
        f"{setup.shape[1]}x{setup.shape[0]} {setup.pixel_format} at {setup.fps:.5g} fps": True,
        f"triggered by {setup.trigger}": setup.trigger,
        f"exposure {setup.exposure_ms or 0:.3g} ms": setup.exposure_ms,
        f"gain {setup.gain_db or 0:.3g} dB": setup.gain_db is not None,
    }
    return ", ".join(words for words, known in parts.items() if known)


def causes(lost: dict[str, int]) -> str:
    return ", ".join(f"{frames} {cause.replace('_', ' ')}" for cause, frames in lost.items() if frames)


def losses(run: dict[str, Any]) -> list[str]:
    """What the source failed to deliver."""
    notes = {
        "truncated": "The file is truncated. It was analysed as far as it goes, {duration_s:.2f} s.",
        "frames_lost": "{frames_lost} frames are missing or would not decode. No event spans a gap.",
        "missing_pictures": "{missing_pictures} frames were skipped: their video files are gone or damaged.",
        "damaged_frames": "{damaged_frames} frames are damaged. No event spans one.",
        "uneven_intervals": "{uneven_intervals} frames came late: the rate varies, or single frames were dropped.",
    }
    if by_cause := run.get("frames_lost_by_cause"):
        notes["frames_lost"] = f"{{frames_lost}} frames were lost ({causes(by_cause)}). losses.csv says where."
    return [note.format(**run) for key, note in notes.items() if run[key]]


def hidden_regions(run: dict[str, Any]) -> list[str]:
    shares = run["measured_share_by_region"].items()
    hidden = [
        f"{name} {run['measured_share'] - share:.0%}"
        for name, share in shares
        if run["measured_share"] - share > NOTABLE_SHARE
    ]
    return [f"Covered or out of the frame, so not measured: {', '.join(hidden)}."] * bool(hidden)

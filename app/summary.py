"""A run's account, in words."""

from typing import Any

_WHY_NOT = {
    "too_small": "the face is too small. Its eyes must be {min_eye_px:g} px apart, so film closer",
    "turned_away": "the face is turned by more than {max_turn_deg:g} degrees. Film it from the front",
    "no_face": "no face was found. Check that one is in view, upright and lit",
}
NOTABLE_SHARE = 0.05


def no_face(run: dict[str, Any]) -> str | None:
    """Why nothing could be measured, if so."""
    if run["measured_share"]:
        return None
    cause = next(text for status, text in _WHY_NOT.items() if run["frames_by_status"][status] or status == "no_face")
    cause = cause.format(**run["settings"])
    return f"No face could be measured in {run['input']}, so nothing is known of its expressions: {cause}."


def findings(run: dict[str, Any]) -> str:
    kinds = {"micro": 0, **run["events_by_kind"]}
    events = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    missed = [f"{count} {status}" for status, count in run["frames_by_status"].items() if count and status != "ok"]
    measured = f"{run['frames_by_status']['ok']} of {run['frames']} frames measured" + f" ({', '.join(missed)})" * bool(
        missed
    )
    return f"{events}; {measured} at {run['fps']:.5g} fps"


def losses(run: dict[str, Any]) -> list[str]:
    """What the source failed to deliver."""
    notes = {
        "truncated": "The file is truncated. It was analysed as far as it goes, {duration_s:.2f} s.",
        "frames_lost": "{frames_lost} frames are missing or would not decode. No event spans a gap.",
        "damaged_frames": "{damaged_frames} frames are damaged. No event spans one.",
        "uneven_intervals": "{uneven_intervals} frames came late: the rate varies, or single frames were dropped.",
    }
    return [note.format(**run) for key, note in notes.items() if run[key]]


def hidden_regions(run: dict[str, Any]) -> list[str]:
    shares = run["measured_share_by_region"].items()
    hidden = [
        f"{name} {run['measured_share'] - share:.0%}"
        for name, share in shares
        if run["measured_share"] - share > NOTABLE_SHARE
    ]
    return [f"Covered or out of the frame, so not measured: {', '.join(hidden)}."] * bool(hidden)

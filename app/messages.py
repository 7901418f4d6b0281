"""A run's account, in words."""

from typing import Any

from fleeting.analysis.events import Event
from fleeting.camera.interface import CameraSettings

_WHY_NOT = {
    "too_small": "the face is too small. Its eyes must be {min_eye_px:g} px apart, so film closer",
    "turned_away": "the face is turned by more than {max_turn_deg:g} degrees. Film it from the front",
    "other_person": "the face that was chosen is never in view. Check --face: left and right need two people",
    "no_face": "no face was found. Check that one is in view, upright and lit. --rotate turns a sideways clip",
    "frozen": "the picture is frozen",
    "skipped": "no frame was analysed",
}
NOTABLE_SHARE = 0.05
RATES_FROM = {
    "timestamps": "its timestamps",
    "header": "its header",
    "given": "the rate that was given",
    "camera": "the camera's clock",
}
GET_THE_ORIGINAL = (
    "If it is slow motion, durations are wrong. --fps mends a clip that is slow throughout, but not a speed ramp. Get "
    "the original: on an iPhone, Share > Options > All Photos Data, or File > Export > Export Unmodified Original in "
    "a Mac's Photos; on Android, copy it from DCIM/Camera by cable."
)


def no_face(run: dict[str, Any]) -> str | None:
    """Why nothing could be measured, if so."""
    if run["measured_share"]:
        return None
    cause = next(
        text for status, text in _WHY_NOT.items() if run["frames_by_status"].get(status) or status == "skipped"
    )
    cause = cause.format(**run["settings"])
    return f"No face could be measured in {run['input']}, so nothing is known of its expressions: {cause}."


def measured(run: dict[str, Any]) -> str:
    missed = [f"{count} {status}" for status, count in run["frames_by_status"].items() if count and status != "ok"]
    why = f" ({', '.join(missed)})" * bool(missed)
    return f"{run['frames_by_status']['ok']} of {run['frames']} frames measured{why} at {run['fps']:.5g} fps"


def findings(run: dict[str, Any]) -> str:
    kinds = {"micro": 0, **run["events_by_kind"]}
    return f"{', '.join(f'{count} {kind}' for kind, count in kinds.items())}; {measured(run)}"


def describe_event(event: Event) -> str:
    units = f"AU {event.aus}" if event.aus and event.kind != "blink" else ""
    units = f"{units} {event.label * (event.label != event.aus)}".strip()
    return f"{event.kind:6} {units:12} {1000 * (event.offset_s - event.onset_s):5.0f} ms"


def camera_setup(setup: CameraSettings) -> str:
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
        "frames_lost": "Frames that are missing or would not decode: {frames_lost}. No event spans a gap.",
        "missing_pictures": "Frames that were skipped, since their pictures are gone or damaged: {missing_pictures}.",
        "damaged_frames": "Frames that are damaged: {damaged_frames}. No event spans one.",
        "uneven_intervals": "Frames that came late: {uneven_intervals}. The rate varies, or some were dropped.",
    }
    if by_cause := run.get("frames_lost_by_cause"):
        notes["frames_lost"] = f"{{frames_lost}} frames were lost ({causes(by_cause)}). losses.csv says where."
    return [note.format(**run) for key, note in notes.items() if run[key]]


def rate(run: dict[str, Any]) -> str:
    saved = f", of which 1 frame in {run.get('saved_every')} was saved" * ("saved_every" in run)
    return f"{run['fps']:.6g} fps{saved}, from {RATES_FROM.get(run['fps_from'], 'its tag ' + run['fps_from'])}"


def retimed(run: dict[str, Any]) -> list[str]:
    return [f"This clip looks retimed: {run.get('retimed')}. {GET_THE_ORIGINAL}"] * bool(run.get("retimed"))


def timing(run: dict[str, Any]) -> list[str]:
    phone = f"A phone saved this at {run['fps']:.3g} fps, as it does ordinary video, but also shared slow motion."
    return retimed(run) or [f"{phone} {GET_THE_ORIGINAL}"] * bool(run.get("from_phone"))


def warnings(run: dict[str, Any]) -> list[str]:
    """All that the reader of a result should know of its input."""
    run = {"frames_repeated": 0, "frames_identical": 0, "scene_cuts": 0, "fps_analysed": run["fps"]} | run
    notes = {
        "{frames_repeated} frames only repeat the one before, and were not taken for stillness. "
        "Fresh ones come at {fps_analysed:.4g} fps.": run["frames_repeated"],
        "{frames_identical} frames are exact copies of the one before. With no noise in the picture to tell a frozen "
        "video from a still face, they were taken for stillness.": run["frames_identical"] > run["frames"] / 2,
        "Scene cuts: {scene_cuts}. The face was sought anew after each.": run["scene_cuts"],
    }
    return [*losses(run), *timing(run), *(note.format(**run) for note, told in notes.items() if told)]


def false_alarms(run: dict[str, Any]) -> str:
    model = run.get("model", {})
    if (rate := model.get("false_alarms_a_minute")) is None:
        return "This model's false-alarm rate was not measured."
    other = " That was at a sensitivity of 0.5, not this run's." * (run["settings"]["sensitivity"] != 0.5)
    on = model["measured_on"].rstrip(".")
    return f"The model raised {rate:.3g} false micro-expressions a minute, measured on {on}.{other}"


def hidden_regions(run: dict[str, Any]) -> list[str]:
    shares = run["measured_share_by_region"].items()
    hidden = [
        f"{name} {run['measured_share'] - share:.0%}"
        for name, share in shares
        if run["measured_share"] - share > NOTABLE_SHARE
    ]
    return [f"Covered or out of the frame, so not measured: {', '.join(hidden)}."] * bool(hidden)


def error_message(error: Exception | str) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'Writing failed'}: {error.strerror}. Check the path, rights and free space."
    return str(error)

"""A run's account, in words."""

from dataclasses import asdict

from fleeting.analysis.events import Event
from fleeting.camera.interface import CameraSettings
from fleeting.storage.run_info import InputInfo, RunInfo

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


def no_face(run: RunInfo) -> str | None:
    """Why nothing could be measured, if so."""
    if run.measured_share:
        return None
    cause = next(text for status, text in _WHY_NOT.items() if run.frames_by_status.get(status) or status == "skipped")
    cause = cause.format(**asdict(run.settings))
    return f"No face could be measured in {run.input}, so nothing is known of its expressions: {cause}."


def measured(run: RunInfo) -> str:
    missed = [f"{count} {status}" for status, count in run.frames_by_status.items() if count and status != "ok"]
    why = f" ({', '.join(missed)})" * bool(missed)
    return f"{run.frames_by_status['ok']} of {run.frames} frames measured{why} at {run.fps:.5g} fps"


def findings(run: RunInfo) -> str:
    kinds = {"micro": 0, **run.events_by_kind}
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


def losses(run: RunInfo) -> list[str]:
    """What the source failed to deliver."""
    notes = []
    if run.truncated:
        notes.append(f"The file is truncated. It was analysed as far as it goes, {run.duration_s:.2f} s.")
    if run.frames_lost and run.frames_lost_by_cause:
        notes.append(f"{run.frames_lost} frames were lost ({causes(run.frames_lost_by_cause)}). losses.csv says where.")
    elif run.frames_lost:
        notes.append(f"Frames that are missing or would not decode: {run.frames_lost}. No event spans a gap.")
    if run.missing_pictures:
        notes.append(f"Frames that were skipped, since their pictures are gone or damaged: {run.missing_pictures}.")
    if run.damaged_frames:
        notes.append(f"Frames that are damaged: {run.damaged_frames}. No event spans one.")
    if run.uneven_intervals:
        notes.append(f"Frames that came late: {run.uneven_intervals}. The rate varies, or some were dropped.")
    return notes


def rate(run: InputInfo) -> str:
    saved = f", of which 1 frame in {run.saved_every} was saved" if run.saved_every > 1 else ""
    return f"{run.fps:.6g} fps{saved}, from {RATES_FROM.get(run.fps_from, 'its tag ' + run.fps_from)}"


def retimed(run: InputInfo) -> list[str]:
    return [f"This clip looks retimed: {run.retimed}. {GET_THE_ORIGINAL}"] * bool(run.retimed)


def timing(run: InputInfo) -> list[str]:
    phone = f"A phone saved this at {run.fps:.3g} fps, as it does ordinary video, but also shared slow motion."
    return retimed(run) or [f"{phone} {GET_THE_ORIGINAL}"] * bool(run.from_phone)


def warnings(run: RunInfo) -> list[str]:
    """All that the reader of a result should know of its input."""
    notes = losses(run) + timing(run)
    if run.frames_repeated:
        notes.append(
            f"{run.frames_repeated} frames only repeat the one before, and were not taken for stillness. "
            f"Fresh ones come at {run.fps_analysed or run.fps:.4g} fps."
        )
    if run.frames_identical > run.frames / 2:
        notes.append(
            f"{run.frames_identical} frames are exact copies of the one before. With no noise in the picture to tell "
            "a frozen video from a still face, they were taken for stillness."
        )
    if run.scene_cuts:
        notes.append(f"Scene cuts: {run.scene_cuts}. The face was sought anew after each.")
    return notes


def false_alarms(run: RunInfo) -> str:
    rate = run.model.false_alarms_a_minute
    if rate is None:
        return "This model's false-alarm rate was not measured."
    measured_on = run.model.measured_on.rstrip(".")
    message = f"The model raised {rate:.3g} false micro-expressions a minute, measured on {measured_on}."
    if run.settings.sensitivity != 0.5:
        message += " That was at a sensitivity of 0.5, not this run's."
    return message


def hidden_regions(run: RunInfo) -> list[str]:
    shares = run.measured_share_by_region.items()
    hidden = [
        f"{name} {run.measured_share - share:.0%}"
        for name, share in shares
        if run.measured_share - share > NOTABLE_SHARE
    ]
    return [f"Covered or out of the frame, so not measured: {', '.join(hidden)}."] * bool(hidden)


def error_message(error: Exception | str) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'Writing failed'}: {error.strerror}. Check the path, rights and free space."
    return str(error)

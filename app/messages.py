"""The messages about a run, a camera or an error that the command line, the dashboard and the reports share."""

from dataclasses import asdict

from fleeting.analysis.events import Event
from fleeting.camera.interface import CameraSettings
from fleeting.storage.run_info import InputInfo, RunInfo

# Why nothing was measured, by frame status. The first status that any frame has is the one that is reported.
_NO_FACE_CAUSES = {
    "too_small": "the face is too small. Its eyes must be {min_eye_px:g} px apart, so film closer",
    "turned_away": "the face is turned by more than {max_turn_deg:g} degrees. Film it from the front",
    "other_person": "the face that was chosen is never in view. Check --face: left and right need two people",
    "no_face": "no face was found. Check that one is in view, upright and lit. --rotate turns a sideways clip",
    "frozen": "the picture is frozen",
}
_RATE_SOURCES = {
    "timestamps": "its timestamps",
    "header": "its header",
    "given": "the rate that was given",
    "camera": "the camera's clock",
}
_SLOW_MOTION_ADVICE = (
    "If it is slow motion, durations are wrong. --fps mends a clip that is slow throughout, but not a speed ramp. Get "
    "the original: on an iPhone, Share > Options > All Photos Data, or File > Export > Export Unmodified Original in "
    "a Mac's Photos; on Android, copy it from DCIM/Camera by cable."
)
MIN_HIDDEN_FRACTION = 0.05  # of all frames: a region that was hidden for longer is mentioned
FALSE_ALARM_SENSITIVITY = 0.5  # the sensitivity at which a model's false-alarm rate is measured


def explain_no_face(run: RunInfo) -> str | None:
    """Explain why no frame could be measured. Return None if any was."""
    if run.measured_share:
        return None
    causes = (cause for status, cause in _NO_FACE_CAUSES.items() if run.frames_by_status.get(status))
    cause = next(causes, "no frame was analysed").format(**asdict(run.settings))
    return f"No face could be measured in {run.input}, so nothing is known of its expressions: {cause}."


def describe_coverage(run: RunInfo) -> str:
    """Say how many frames were measured, such as "590 of 600 frames measured (10 no_face) at 200 fps"."""
    message = f"{run.frames_by_status['ok']} of {run.frames} frames measured"
    missed = [f"{count} {status}" for status, count in run.frames_by_status.items() if count and status != "ok"]
    if missed:
        message += f" ({', '.join(missed)})"
    return f"{message} at {run.fps:.5g} fps"


def describe_findings(run: RunInfo) -> str:
    """Summarize the events and the frames in one line. Micro-expressions come first, even if there are none."""
    counts = {"micro": 0, **run.events_by_kind}
    events = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    return f"{events}; {describe_coverage(run)}"


def describe_event(event: Event) -> str:
    """Return an event's kind, action units, label and duration, in columns of fixed width."""
    units = f"AU {event.aus}" if event.aus and event.kind != "blink" else ""
    label = event.label if event.label != event.aus else ""
    name = f"{units} {label}".strip()
    duration_ms = 1000 * (event.offset_s - event.onset_s)
    return f"{event.kind:6} {name:12} {duration_ms:5.0f} ms"


def describe_camera(settings: CameraSettings) -> str:
    """Describe what a camera is set to, leaving out what it does not report."""
    height, width = settings.shape[:2]
    parts = [f"{width}x{height} {settings.pixel_format} at {settings.fps:.5g} fps"]
    if settings.trigger:
        parts.append(f"triggered by {settings.trigger}")
    if settings.exposure_ms:
        parts.append(f"exposure {settings.exposure_ms:.3g} ms")
    if settings.gain_db is not None:
        parts.append(f"gain {settings.gain_db:.3g} dB")
    return ", ".join(parts)


def describe_loss_causes(frames_by_cause: dict[str, int]) -> str:
    """List how many frames were lost to each cause."""
    return ", ".join(f"{frames} {cause.replace('_', ' ')}" for cause, frames in frames_by_cause.items() if frames)


def list_loss_warnings(run: RunInfo) -> list[str]:
    """Return a warning for each way in which the source failed to deliver frames."""
    notes = []
    if run.truncated:
        notes.append(f"The file is truncated. It was analysed as far as it goes, {run.duration_s:.2f} s.")
    if run.frames_lost and run.frames_lost_by_cause:
        causes = describe_loss_causes(run.frames_lost_by_cause)
        notes.append(f"{run.frames_lost} frames were lost ({causes}). losses.csv says where.")
    elif run.frames_lost:
        notes.append(f"Frames that are missing or would not decode: {run.frames_lost}. No event spans a gap.")
    if run.missing_pictures:
        notes.append(f"Frames that were skipped, since their pictures are gone or damaged: {run.missing_pictures}.")
    if run.damaged_frames:
        notes.append(f"Frames that are damaged: {run.damaged_frames}. No event spans one.")
    if run.uneven_intervals:
        notes.append(f"Frames that came late: {run.uneven_intervals}. The rate varies, or some were dropped.")
    return notes


def describe_rate(info: InputInfo) -> str:
    """Give the capture rate and where it came from, such as "200 fps, from its header"."""
    message = f"{info.fps:.6g} fps"
    if info.saved_every > 1:
        message += f", of which 1 frame in {info.saved_every} was saved"
    source = _RATE_SOURCES.get(info.fps_from, f"its tag {info.fps_from}")
    return f"{message}, from {source}"


def list_retiming_warnings(info: InputInfo) -> list[str]:
    """Return a warning if the clip looks like slow motion that was saved at its playback rate, or else none."""
    if not info.retimed:
        return []
    return [f"This clip looks retimed: {info.retimed}. {_SLOW_MOTION_ADVICE}"]


def list_timing_warnings(info: InputInfo) -> list[str]:
    """Return a warning if the clip looks retimed or a phone may have retimed it, or else none."""
    if info.retimed:
        return list_retiming_warnings(info)
    if info.from_phone:
        doubt = f"A phone saved this at {info.fps:.3g} fps, as it does ordinary video, but also shared slow motion."
        return [f"{doubt} {_SLOW_MOTION_ADVICE}"]
    return []


def list_neutral_warnings(run: RunInfo) -> list[str]:
    """Return a warning if the neutral face that the user named could not be used, or else none."""
    if run.signals is None or not run.signals.neutral.problem:
        return []
    return [f"{run.signals.neutral.problem} The signals are measured from the resting level instead."]


def list_warnings(run: RunInfo) -> list[str]:
    """Return every warning about the input that the reader of a result should see."""
    notes = list_loss_warnings(run) + list_timing_warnings(run) + list_neutral_warnings(run)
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


def describe_false_alarms(run: RunInfo) -> str:
    """Give the model's rate of false micro-expressions, and say how it was measured."""
    per_minute = run.model.false_alarms_a_minute
    if per_minute is None:
        return "This model's false-alarm rate was not measured."
    measured_on = run.model.measured_on.rstrip(".")
    message = f"The model raised {per_minute:.3g} false micro-expressions a minute, measured on {measured_on}."
    if run.settings.sensitivity != FALSE_ALARM_SENSITIVITY:
        message += f" That was at a sensitivity of {FALSE_ALARM_SENSITIVITY}, not this run's."
    return message


def list_hidden_region_warnings(run: RunInfo) -> list[str]:
    """Return a warning that names the regions that were often hidden while the face was measured, or else none."""
    hidden = []
    for name, measured_fraction in run.measured_share_by_region.items():
        hidden_fraction = run.measured_share - measured_fraction
        if hidden_fraction > MIN_HIDDEN_FRACTION:
            hidden.append(f"{name} {hidden_fraction:.0%}")
    if not hidden:
        return []
    return [f"Covered or out of the frame, so not measured: {', '.join(hidden)}."]


def describe_error(error: Exception | str) -> str:
    """Return an error as one line for the user. An error from the operating system gets advice on what to check."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'Writing failed'}: {error.strerror}. Check the path, rights and free space."
    return str(error)

"""Detects signs that a clip's timestamps are those of slow-motion playback, and not those of its capture."""

from collections.abc import Mapping

CAPTURE_TAG = "com.android.capture.fps"  # the true rate of Android's slow motion, whose timestamps are for playback
MAX_PHONE_EXPORT_FPS = 61  # phones export slow motion at 30 or 60 fps, so never faster than this

# A speed ramp is a change of frame rate by at least this factor, for this many frames in a row. A webcam in poor light
# only halves its rate, while slow motion is 4 or 8 times slower.
RAMP_FACTOR = 3
RAMP_FRAMES = 12


def may_be_phone_slow_motion(tags: Mapping[str, str], fps: float, fps_from: str) -> bool:
    """Return whether a clip could be slow motion that a phone exported.

    Such a clip has an even rate and no tag of its own, so it cannot be told from the phone's ordinary video.
    """
    has_phone_tag = any(name.startswith(("com.apple.quicktime", "com.android")) for name in tags)
    from_phone = has_phone_tag or tags.get("handler_name", "").startswith("Core Media")
    return from_phone and fps_from == "timestamps" and fps <= MAX_PHONE_EXPORT_FPS and CAPTURE_TAG not in tags


class RampDetector:
    """Detects a speed ramp: a run of frames at a very different rate from that of the video's start."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._frames_off_rate = 0
        self._reported = False

    def update(self, step_s: float, time_s: float) -> str:
        """Take the next frame's interval and time. Return a description when the first ramp is found, or else ""."""
        if 1 / RAMP_FACTOR < step_s / self._period_s < RAMP_FACTOR:
            self._frames_off_rate = 0
        else:
            self._frames_off_rate += 1
        if self._frames_off_rate < RAMP_FRAMES or self._reported:
            return ""
        self._reported = True
        start_s = time_s - RAMP_FRAMES * step_s
        return f"its rate goes from {1 / self._period_s:.3g} to {1 / step_s:.3g} fps near {start_s:.1f} s"

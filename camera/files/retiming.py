"""Signs that a clip's timestamps are not those of its capture."""

from collections.abc import Mapping

CAPTURE_TAG = "com.android.capture.fps"  # on slow motion, whose timestamps are for playback
SHARED_FPS = 61  # phones share slow motion at 30 or 60
RAMP_FACTOR, RAMP_FRAMES = 3, 12  # a webcam in poor light halves its rate; slow motion is 4 or 8 times slower


def phone_copy(tags: Mapping[str, str], fps: float, fps_from: str) -> bool:
    """Whether it could be shared slow motion, which has an even rate and no tag of its own, as ordinary video has."""
    by_phone = any(name.startswith(("com.apple.quicktime", "com.android")) for name in tags)
    by_phone |= tags.get("handler_name", "").startswith("Core Media")
    return by_phone and fps_from == "timestamps" and fps <= SHARED_FPS and CAPTURE_TAG not in tags


class Ramp:
    def __init__(self, period: float) -> None:
        self._period = period
        self._run = 0
        self._told = False

    def step(self, step: float, time_s: float) -> str:
        """Words, once, when frames have kept to a far different rate for a while."""
        self._run = 0 if 1 / RAMP_FACTOR < step / self._period < RAMP_FACTOR else self._run + 1
        if self._run < RAMP_FRAMES or self._told:
            return ""
        self._told = True
        return (
            f"its rate goes from {1 / self._period:.3g} to {1 / step:.3g} fps near {time_s - RAMP_FRAMES * step:.1f} s"
        )

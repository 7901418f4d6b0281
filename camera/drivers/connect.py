"""Opens a camera by the address that a user types, and tries it out before a session.

The trial is needed because what a camera reports is not always what it delivers.
"""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import check_rate, check_size
from fleeting.camera.drivers import basler, gentl, replay, webcam
from fleeting.camera.interface import (
    ADDRESSES,
    PIXEL_FORMAT,
    Camera,
    CameraError,
    CameraRequest,
    CameraSettings,
    DeviceInfo,
)

# By the part of an address before the colon. A driver is given the part after it.
DRIVERS: dict[str, Callable[[str], Camera]] = {
    "basler": basler.Basler,
    "genicam": gentl.GenTL,
    "webcam": webcam.Webcam,
    "replay": replay.Replay,
    "emulator": basler.Emulator,
}
SEARCHES: dict[str, Callable[[], list[DeviceInfo]]] = {
    "basler": basler.list_cameras,
    "genicam": gentl.list_cameras,
    "webcam": webcam.list_cameras,
}

FIRST_FRAME_S = 5.0  # how long the trial waits for a frame,
PROBE_S = 0.5  # and how long it then runs
RATE_TOLERANCE = 0.03  # frame rates that are within this fraction of each other count as the same


def open_camera(address: str) -> Camera:
    """Open the camera at an address such as "basler", "webcam:1" or "replay:FILE"."""
    kind, _, device = address.partition(":")
    if kind.casefold() not in DRIVERS:
        raise CameraError(f"{address!r} is no camera. Use {ADDRESSES}.")
    return DRIVERS[kind.casefold()](device)


def misses_requested_rate(request: CameraRequest, settings: CameraSettings) -> bool:
    """Return whether the camera's frame rate is not the one requested. If so, `probe_camera`'s first note says it."""
    return request.fps is not None and abs(settings.fps / request.fps - 1) > RATE_TOLERANCE


def probe_camera(camera: Camera, request: CameraRequest) -> tuple[CameraSettings, NDArray[Any] | None]:
    """Configure a camera and run it briefly.

    Return its settings, with the frame rate that it really gives, and one of its frames. A triggered camera is not
    run, and its frame is None.
    """
    settings = camera.configure(request)
    if not PIXEL_FORMAT.fullmatch(settings.pixel_format):
        raise CameraError(f"{settings.pixel_format} pixels cannot be used. Choose others with --pixel-format.")
    check_size(camera.device_info.address, *settings.shape)
    if settings.trigger:
        return settings, None

    times_s, frame = _capture_trial(camera)
    if frame.shape != settings.shape:
        raise CameraError(f"The camera sends {frame.shape[1]}x{frame.shape[0]} pixels, which is not its region.")
    measured_fps = _measure_rate(times_s)
    if abs(measured_fps / settings.fps - 1) > RATE_TOLERANCE:
        settings = replace(settings, fps=round(measured_fps, 2))
    if request.fps and misses_requested_rate(request, settings):
        note = f"The camera gives {settings.fps:.4g} fps, not the {request.fps:g} that were asked for."
        if settings.fps < request.fps:
            note += " Shorten the exposure, or choose a smaller region or 8-bit pixels."
        settings = replace(settings, notes=(note, *settings.notes))
    check_rate(camera.device_info.address, settings.fps)
    return settings, frame


def _capture_trial(camera: Camera) -> tuple[list[float], NDArray[Any]]:
    """Grab frames for `PROBE_S`. Return their times, and the last of them."""
    times_s: list[float] = []
    frame = None
    failed_grabs = 0
    deadline_s = time.perf_counter() + FIRST_FRAME_S
    with closing(camera.frames()) as grabs:
        for grab in grabs:
            now_s = time.perf_counter()
            if grab is not None and grab.pixels is not None:
                if frame is None:
                    deadline_s = now_s + PROBE_S
                frame = grab.pixels.copy()
                times_s.append(now_s if grab.device_s is None else grab.device_s)
            elif grab is not None:
                failed_grabs += 1
            if now_s > deadline_s:
                break
    if frame is None or failed_grabs > len(times_s):
        fault = "mostly broken" if failed_grabs else "no"
        cure = "Run `fleeting doctor` for USB; for GigE, lower the packet size or raise the delay between packets."
        raise CameraError(f"The camera sends {fault} frames. {cure}")
    return times_s, frame


def _measure_rate(times_s: list[float]) -> float:
    """Return the frame rate that these frame times show.

    It is measured over runs of frames, since one frame's time is coarse. It is their median, since some runs hold a
    loss or a stall.
    """
    run_frames = max(1, len(times_s) // 8)
    spans_s = np.subtract(times_s[run_frames:], times_s[:-run_frames])
    if (spans_s > 0).sum() <= len(spans_s) / 2:  # a single frame came, or the clock stands still
        return 1 / PROBE_S
    return run_frames / float(np.median(spans_s))

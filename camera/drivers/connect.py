"""Tries a camera before a session: what it reports is not always what it delivers.

From what a user types to a camera.
"""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import check_rate, check_size
from fleeting.camera.drivers import basler, gentl, webcam
from fleeting.camera.drivers.basler import Emulator
from fleeting.camera.drivers.replay import Replay
from fleeting.camera.interface import (
    ADDRESSES,
    PIXEL_FORMAT,
    Camera,
    CameraError,
    CameraRequest,
    CameraSettings,
    DeviceInfo,
)

DRIVERS: dict[str, Callable[[str], Camera]] = {
    "basler": basler.Basler,
    "genicam": gentl.GenTL,
    "webcam": webcam.Webcam,
    "replay": Replay,
    "emulator": Emulator,
}
SEARCHES: dict[str, Callable[[], list[DeviceInfo]]] = {
    "basler": basler.connected,
    "genicam": gentl.connected,
    "webcam": webcam.connected,
}


def open_camera(address: str) -> Camera:
    kind, _, which = address.partition(":")
    if kind.casefold() not in DRIVERS:
        raise CameraError(f"{address!r} is no camera. Use {ADDRESSES}.")
    return DRIVERS[kind.casefold()](which)


PROBE_S = 0.5
FIRST_FRAME_S = 5.0
TOLERANCE = 0.03  # of the frame rate


def misses_requested_rate(request: CameraRequest, setup: CameraSettings) -> bool:
    """If so, the first of the notes that `try_out` gives says it in words."""
    return request.fps is not None and abs(setup.fps / request.fps - 1) > TOLERANCE


def probe_camera(camera: Camera, request: CameraRequest) -> tuple[CameraSettings, NDArray[Any] | None]:
    """The camera's setup, with the rate that it really gives, and one of its pictures unless it awaits a trigger."""
    setup = camera.configure(request)
    if not PIXEL_FORMAT.fullmatch(setup.pixel_format):
        raise CameraError(f"{setup.pixel_format} pixels cannot be used. Choose others with --pixel-format.")
    check_size(camera.listed.address, *setup.shape)
    if setup.trigger:
        return setup, None
    rate, picture = _sample(camera)
    if picture.shape != setup.shape:
        raise CameraError(f"The camera sends {picture.shape[1]}x{picture.shape[0]} pixels, which is not its region.")
    if abs(rate / setup.fps - 1) > TOLERANCE:
        setup = replace(setup, fps=round(rate, 2))
    if request.fps and misses_requested_rate(request, setup):
        cure = " Shorten the exposure, or choose a smaller region or 8-bit pixels." * (setup.fps < request.fps)
        note = f"The camera gives {setup.fps:.4g} fps, not the {request.fps:g} that were asked for.{cure}"
        setup = replace(setup, notes=(note, *setup.notes))
    check_rate(camera.listed.address, setup.fps)
    return setup, picture


def _sample(camera: Camera) -> tuple[float, NDArray[Any]]:
    times: list[float] = []
    picture = None
    failed = 0
    until = time.perf_counter() + FIRST_FRAME_S
    with closing(camera.frames()) as frames:
        for grab in frames:
            now = time.perf_counter()
            if grab and grab.pixels is not None:
                if picture is None:
                    until = now + PROBE_S
                picture = grab.pixels.copy()
                times.append(now if grab.device_s is None else grab.device_s)
            elif grab:
                failed += 1
            if now > until:
                break
    if picture is None or failed > len(times):
        cure = "Run `fleeting doctor` for USB; for GigE, lower the packet size or raise the delay between packets."
        raise CameraError(f"The camera sends {'mostly broken' if failed else 'no'} frames. {cure}")
    # Over runs of frames, since one frame's time is coarse; the median, since some runs hold a loss or a stall.
    run = max(1, len(times) // 8)
    spans_s = np.subtract(times[run:], times[:-run])
    return run / float(np.median(spans_s)) if (spans_s > 0).sum() > len(spans_s) / 2 else 1 / PROBE_S, picture

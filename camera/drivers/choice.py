"""From what a user types to a camera."""

from collections.abc import Callable

from fleeting.camera.drivers import basler, gentl, webcam
from fleeting.camera.drivers.emulator import Emulator
from fleeting.camera.drivers.interface import ADDRESSES, Camera, CameraError, DeviceInfo
from fleeting.camera.drivers.replay import Replay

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

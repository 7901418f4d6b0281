"""`fleeting doctor` and `fleeting cameras`: what this computer has, and how to mend what it lacks."""

import os
import platform
import shutil
import time
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fleeting import __version__
from fleeting.app.cli.terminal import say
from fleeting.app.live.config import check_writable, trial_file
from fleeting.app.workers import usable_cores
from fleeting.camera.drivers import gentl
from fleeting.camera.drivers.connect import SEARCHES
from fleeting.camera.interface import CameraError, import_sdk
from fleeting.kernels.selection import choose_backend
from fleeting.storage import face_models
from fleeting.storage.files import StorageError

OK, ABSENT, FAULT = "ok", "absent", "FAULT"  # what is absent is needed only by some
USB_MEMORY = Path("/sys/module/usbcore/parameters/usbfs_memory_mb")
ENOUGH_USB_MB = 1000
RECORDING_MB_S = 40  # 640x480 at 200 fps
TRIAL_MB = 256


class Finding(NamedTuple):
    verdict: str
    words: str


def check_gpu() -> Finding:
    backend, reason = choose_backend("auto")
    if backend.name == "cuda":
        return Finding(OK, reason)
    cure = "" if find_spec("cupy") else ' For an NVIDIA GPU: pip install ".[cuda13]" or ".[cuda12]"'
    return Finding(ABSENT, f"{reason}. The CPU will be used.{cure}")


def check_sdk(module: str, extra: str, more: Callable[[], object] = str) -> Finding:
    try:
        import_sdk(module, extra)
        return Finding(OK, f"{(package := module.partition('.')[0])} {version(package)} {more()}")
    except CameraError as error:
        return Finding(ABSENT, str(error))


def check_models() -> Finding:
    if face_models.stored():
        return Finding(OK, f"in {face_models.folder()}")
    return Finding(FAULT, f"Not in {face_models.folder()}. While there is a network, run: fleeting models")


def check_usb() -> Finding:
    if not USB_MEMORY.exists():
        return Finding(OK, "This system sets no limit.")
    megabytes = int(USB_MEMORY.read_text())
    if megabytes == 0 or megabytes >= ENOUGH_USB_MB:
        return Finding(OK, f"{megabytes or 'unlimited'} MB")
    return Finding(
        FAULT,
        f"{megabytes} MB is too little for a USB camera. Run: echo {ENOUGH_USB_MB} | sudo tee {USB_MEMORY} "
        f"(to keep it, boot with usbcore.usbfs_memory_mb={ENOUGH_USB_MB})",
    )


def check_disk(out: Path) -> Finding:
    try:
        check_writable(out)
    except StorageError as error:
        return Finding(FAULT, str(error))
    minutes = shutil.disk_usage(out).free / 1e6 / RECORDING_MB_S / 60
    room = f"{out} has room for {minutes:.0f} minutes of 640x480 at 200 fps"
    if minutes < 1:
        return Finding(FAULT, f"{room}. Free some space, or choose another --out.")
    block, start = os.urandom(1_000_000), time.perf_counter()  # random, since some disks compress
    with trial_file(out) as trial:
        trial.writelines([block] * TRIAL_MB)
        os.fsync(trial.fileno())
    speed = TRIAL_MB / (time.perf_counter() - start)
    if speed < 2 * RECORDING_MB_S:
        return Finding(
            FAULT, f"{room}, but writes {speed:.0f} MB/s of the {2 * RECORDING_MB_S} that are safe. Use an SSD."
        )
    return Finding(OK, f"{room}, and writes {speed:.0f} MB/s.")


def run_doctor(out: Path) -> bool:
    checks: dict[str, Callable[[], Finding]] = {
        "GPU": check_gpu,
        "Basler": lambda: check_sdk("pypylon.pylon", "basler"),
        "GenICam": lambda: check_sdk(
            "harvesters.core", "genicam", lambda: ", ".join(map(str, gentl.loadable_producers()))
        ),
        "LSL": lambda: check_sdk("pylsl", "lsl"),
        "Face models": check_models,
        "USB memory": check_usb,
        "Disk": lambda: check_disk(out),
    }
    system = f"{platform.platform()}, {usable_cores()} cores"
    say(f"fleeting {__version__}, Python {platform.python_version()}, {system}")
    verdicts = []
    for name, check in checks.items():
        verdict, words = check()
        say(f"{name:12} {verdict:7}{words}".rstrip())
        verdicts.append(verdict)
    say("No camera was looked for. `fleeting cameras` does that.")
    return FAULT not in verdicts


def list_cameras() -> None:
    for kind, search in SEARCHES.items():
        try:
            lines = [f"{camera.address:28} {camera.model}" for camera in search()] or [f"{kind}: none found"]
        except CameraError as error:
            lines = [f"{kind}: not searched. {error}"]
        for line in lines:
            say(line)

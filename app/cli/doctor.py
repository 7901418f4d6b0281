"""`fleeting doctor` and `fleeting cameras`: what this computer has, and how to get what it lacks."""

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
from fleeting.app.cli.terminal import print_info
from fleeting.app.live.config import check_writable, trial_file
from fleeting.app.workers import usable_cores
from fleeting.camera.drivers import gentl
from fleeting.camera.drivers.connect import SEARCHES
from fleeting.camera.interface import CameraError, import_sdk
from fleeting.kernels.selection import run_gpu_self_test
from fleeting.storage import face_models
from fleeting.storage.files import StorageError

OK = "ok"
ABSENT = "absent"  # missing, but only some users need it
FAULT = "FAULT"

SELF_TEST_FAILED = "did not pass its self-test"  # is in the message only if there was a GPU to test
USB_MEMORY = Path("/sys/module/usbcore/parameters/usbfs_memory_mb")  # Linux's limit on USB buffers; 0 means none
MIN_USB_MB = 1000
RECORDING_MB_S = 40  # 640x480 at 200 fps
DISK_SPEED_MARGIN = 2  # a disk must write this many times as fast as a recording grows
TRIAL_MB = 256  # written to measure the disk's speed


class Finding(NamedTuple):
    """The result of one check. `status` is OK, ABSENT or FAULT."""

    status: str
    message: str


def run_doctor(out: Path) -> bool:
    """Print one line for each check, and return whether none found a fault. Sessions are to be recorded in `out`."""
    checks: dict[str, Callable[[], Finding]] = {
        "GPU": check_gpu,
        "Basler": lambda: check_sdk("pypylon.pylon", extra="basler"),
        "GenICam": lambda: check_sdk("harvesters.core", extra="genicam", details=_list_producers),
        "LSL": lambda: check_sdk("pylsl", extra="lsl"),
        "Face models": check_models,
        "USB memory": check_usb,
        "Disk": lambda: check_disk(out),
    }
    print_info(
        f"fleeting {__version__}, Python {platform.python_version()}, {platform.platform()}, {usable_cores()} cores"
    )
    statuses = []
    for name, check in checks.items():
        finding = check()
        print_info(f"{name:12} {finding.status:7}{finding.message}".rstrip())
        statuses.append(finding.status)
    print_info("No camera was looked for. `fleeting cameras` does that.")
    return FAULT not in statuses


def check_gpu() -> Finding:
    """Run the GPU's self-test afresh. A GPU that fails it is a fault, but having no GPU or no CuPy is not."""
    passed, reason = run_gpu_self_test(print_info)
    if passed:
        return Finding(OK, reason)
    message = f"{reason.rstrip('.')}. The CPU will be used."
    if SELF_TEST_FAILED in reason:
        return Finding(FAULT, message)
    if find_spec("cupy") is None:
        message += ' For an NVIDIA GPU: pip install ".[cuda13]" or ".[cuda12]"'
    return Finding(ABSENT, message)


def check_sdk(module: str, extra: str, details: Callable[[], str] = lambda: "") -> Finding:
    """Check that a vendor's module imports. `extra` installs it, and `details` gives text to follow its version."""
    package = module.partition(".")[0]
    try:
        import_sdk(module, extra)
        return Finding(OK, f"{package} {version(package)} {details()}")
    except CameraError as error:
        return Finding(ABSENT, str(error))


def _list_producers() -> str:
    return ", ".join(str(producer) for producer in gentl.check_producers())


def check_models() -> Finding:
    """Check that the face models have been fetched."""
    if face_models.read_cached():
        return Finding(OK, f"in {face_models.models_folder()}")
    return Finding(FAULT, f"Not in {face_models.models_folder()}. While there is a network, run: fleeting models")


def check_usb() -> Finding:
    """Check that the system allows a USB camera enough memory for its buffers."""
    if not USB_MEMORY.exists():
        return Finding(OK, "This system sets no limit.")
    megabytes = int(USB_MEMORY.read_text())
    if megabytes == 0:
        return Finding(OK, "unlimited MB")
    if megabytes >= MIN_USB_MB:
        return Finding(OK, f"{megabytes} MB")
    return Finding(
        FAULT,
        f"{megabytes} MB is too little for a USB camera. Run: echo {MIN_USB_MB} | sudo tee {USB_MEMORY} "
        f"(to keep it, boot with usbcore.usbfs_memory_mb={MIN_USB_MB})",
    )


def check_disk(out: Path) -> Finding:
    """Check that the folder is writable, and that its disk is large and fast enough for a recording."""
    try:
        check_writable(out)
    except StorageError as error:
        return Finding(FAULT, str(error))
    minutes = shutil.disk_usage(out).free / 1e6 / RECORDING_MB_S / 60
    capacity = f"{out} has room for {minutes:.0f} minutes of 640x480 at 200 fps"
    if minutes < 1:
        return Finding(FAULT, f"{capacity}. Free some space, or choose another --out.")
    speed_mb_s = _measure_write_speed(out)
    safe_mb_s = DISK_SPEED_MARGIN * RECORDING_MB_S
    if speed_mb_s < safe_mb_s:
        too_slow = f"writes {speed_mb_s:.0f} MB/s of the {safe_mb_s} that are safe"
        return Finding(FAULT, f"{capacity}, but {too_slow}. Use an SSD.")
    return Finding(OK, f"{capacity}, and writes {speed_mb_s:.0f} MB/s.")


def _measure_write_speed(folder: Path) -> float:
    """Return how many MB per second reach the disk of this folder."""
    megabyte = os.urandom(1_000_000)  # random, since some disks compress
    started = time.perf_counter()
    with trial_file(folder) as file:
        file.writelines([megabyte] * TRIAL_MB)
        os.fsync(file.fileno())
    return TRIAL_MB / (time.perf_counter() - started)


def list_cameras() -> None:
    """Search with each driver, and print the address and model of each camera that it finds."""
    for driver, search in SEARCHES.items():
        try:
            cameras = list(search())
        except CameraError as error:
            print_info(f"{driver}: not searched. {error}")
            continue
        if not cameras:
            print_info(f"{driver}: none found")
        for camera in cameras:
            print_info(f"{camera.address:28} {camera.model}")

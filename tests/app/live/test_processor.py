"""The warm-up before a session. It runs as this module, since only a new process has no kernel loaded."""

import gc
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from numba.core.dispatcher import Dispatcher

import fleeting
from fleeting.app.live import controller
from fleeting.app.live.processor import warm_up
from fleeting.camera.drivers.connect import DRIVERS
from tests.simulated_rig import SimulatedRig


def test_no_kernel_is_compiled_while_frames_come(video, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", __name__, video, tmp_path], capture_output=True, text=True, cwd=Path(__file__).parents[3]
    )
    assert done.returncode == 0, done.stderr
    fast, before, after = json.loads(done.stdout)
    of_signals = {signature for signature in after if "analysis.signals" in signature}
    assert of_signals and of_signals <= set(fast)
    assert after == before


def list_signatures():
    kernels = [item for item in gc.get_objects() if issubclass(type(item), Dispatcher)]
    return sorted(f"{kernel.__module__}.{kernel.__name__}{types}" for kernel in kernels for types in kernel.signatures)


def main(video, out):
    with av.open(video) as container:
        frames = np.array([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])
    frames[300:320] = 128  # the face is lost, and found again
    DRIVERS["sim"] = SimulatedRig(frames).open
    fast = []
    before = []

    def warm_up_and_list(engine, camera_settings):
        # A fast camera's frames make the fewest steps, so its warm-up must load every kernel of the signals too.
        warm_up(engine, replace(camera_settings, fps=1000))
        fast.extend(list_signatures())
        warm_up(engine, camera_settings)
        before.extend(list_signatures())

    controller.warm_up = warm_up_and_list
    with fleeting.Session("sim", out=out, backend="cpu", record=False) as session:
        assert "micro" in [event.kind for event in session]
        after = list_signatures()
    print(json.dumps([fast, before, after]))


if __name__ == "__main__":
    main(*sys.argv[1:])

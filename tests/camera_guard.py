"""Keeps a test away from real cameras and from LSL, whose searches broadcast on the network.

A child process imports a copy of this file as its `sitecustomize`. So it imports only the standard library, and guards
each of fleeting's modules when that is imported.
"""

import os
import shutil
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

ATTEMPTS_VARIABLE = "FLEETING_TEST_CAMERA_ATTEMPTS"  # names the file that lists what was refused
HARMLESS_DRIVERS = ("replay", "emulator")  # any other is refused, so a new driver needs no entry here


class Refusal:
    """Stands in for a driver or a search. It notes each call in a file, since the caller may swallow the error."""

    def __init__(self, name):
        self.name = name

    def __call__(self, *_):
        with Path(os.environ[ATTEMPTS_VARIABLE]).open("a", encoding="utf-8") as file:
            file.write(f"{self.name}\n")
        raise AssertionError(f"This test may not use {self.name}. Give it a stand-in.")


def guard_cameras(connect, set_item):
    for name in connect.DRIVERS:
        if name not in HARMLESS_DRIVERS:
            set_item(connect.DRIVERS, name, Refusal(f"the {name} driver"))
    for name in connect.SEARCHES:
        set_item(connect.SEARCHES, name, Refusal(f"the {name} search"))


def guard_lsl(markers, set_item):
    set_item(vars(markers), "import_sdk", Refusal("LSL"))


GUARDS = {"fleeting.camera.drivers.connect": guard_cameras, "fleeting.app.live.markers": guard_lsl}


def install(monkeypatch, folder):
    """Guard this process and the Python processes that it starts. Return the file that lists what was refused."""
    attempts = folder / "attempts.txt"
    attempts.touch()
    shutil.copy(__file__, folder / "sitecustomize.py")
    monkeypatch.setenv(ATTEMPTS_VARIABLE, str(attempts))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    for name, guard in GUARDS.items():
        guard(import_module(name), monkeypatch.setitem)
    return attempts


class GuardingFinder:
    """An import hook that guards each module in `GUARDS` as soon as it has been loaded."""

    def find_spec(self, name, path, target=None):
        if name not in GUARDS:
            return None
        spec = PathFinder.find_spec(name, path, target)
        load = spec.loader.exec_module

        def load_and_guard(module):
            load(module)
            GUARDS[name](module, dict.__setitem__)

        spec.loader.exec_module = load_and_guard
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, GuardingFinder())

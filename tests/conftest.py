import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.app.demo import astronaut
from fleeting.app.engine import Engine
from fleeting.camera.drivers.connect import DRIVERS
from fleeting.camera.files.video_writer import write_video
from fleeting.storage import face_models
from tests.acts import FPS, SCRIPT, SECONDS
from tests.simulated_rig import SimulatedRig

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
try:
    import PySide6.QtWidgets  # noqa: F401

    pytest_plugins = ["pytestqt.plugin"]
except ImportError:  # a server with none of Qt's system libraries
    collect_ignore = ["app/dashboard"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def engine():
    if not face_models.read_cached():
        face_models.fetch("pip")
    return Engine("cpu")


@pytest.fixture(scope="session")
def portrait(engine):
    return astronaut(engine.landmarker)


@pytest.fixture(scope="session")
def film(portrait):
    """Renders a script on the astronaut."""

    def render(script, seconds, seed=0, **rig):
        scene = Scene(np.random.default_rng(seed), portrait, script, Rig(**{"fps": FPS, "eye_px": 80} | rig), seconds)
        return np.array(list(scene.frames()))

    return render


@pytest.fixture(scope="session")
def frames(film):
    pixels = film(SCRIPT, SECONDS)
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def video(frames, tmp_path_factory):
    path = tmp_path_factory.mktemp("vidéos du labo") / "sitting [1].avi"
    write_video(path, frames, FPS)
    return path


@pytest.fixture
def rig(monkeypatch, frames):
    """A camera at the address `sim`, with faults to order."""
    simulated = SimulatedRig(frames)
    monkeypatch.setitem(DRIVERS, "sim", simulated.open)
    yield simulated
    simulated.hung.set()


@pytest.fixture(scope="session")
def samples():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real sample faces are not beside this checkout; their licences keep them out of it")
    return folder

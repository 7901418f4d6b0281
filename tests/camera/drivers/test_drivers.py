"""One contract for every driver, then what is particular to each. No search here reaches a network."""

import os
import sys
import time
from contextlib import closing
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from fleeting.camera.chunk import SourceError
from fleeting.camera.drivers import gentl, webcam
from fleeting.camera.drivers.connect import SEARCHES, open_camera, probe_camera
from fleeting.camera.drivers.genicam import GenICamFeatures, NodeMap
from fleeting.camera.files.video_writer import write_video
from fleeting.camera.interface import CameraError, CameraRequest, import_sdk
from tests.references import count_lost_references, skip_if_immortal

REGION = (0, 0, 160, 120)


class StandInWebcam:
    """What OpenCV gives for a V4L2 device."""

    def __init__(self, index):
        self.index = index
        self.properties = {cv2.CAP_PROP_FPS: 30.0, cv2.CAP_PROP_EXPOSURE: 100}

    def isOpened(self):
        return self.index == 0

    def set(self, name, value):
        self.properties[name] = min(value, 100) if name == cv2.CAP_PROP_FPS else value
        return True

    def get(self, name):
        return self.properties.get(name, 0.0)

    def read(self):
        time.sleep(1 / self.get(cv2.CAP_PROP_FPS))
        self.properties[cv2.CAP_PROP_POS_MSEC] = self.get(cv2.CAP_PROP_POS_MSEC) + 1000 / self.get(cv2.CAP_PROP_FPS)
        return self.index == 0, np.full((240, 320, 3), 90, np.uint8)

    def release(self):
        self.index = None


@pytest.fixture(autouse=True)
def simulators(monkeypatch):
    monkeypatch.setenv("PYLON_CAMEMU", "2")
    monkeypatch.setenv(gentl.PRODUCER_PATH, str(Path(find_spec("genicam").origin).parent))
    monkeypatch.setattr(cv2, "VideoCapture", StandInWebcam)


@pytest.fixture(params=["basler", "genicam", "webcam", "replay:{}"])
def camera(request, video):
    with closing(open_camera(request.param.format(video))) as camera:
        yield camera


def grab_frames(camera, count):
    """Stream `count` frames, and copy their pixels before the SDK takes them back."""
    with closing(camera.frames()) as frames:
        return [grab._replace(pixels=np.array(grab.pixels)) for grab in islice(filter(None, frames), count)]


def make_node_map(nodes, writable=True):
    return NodeMap(find=nodes.get, is_readable=bool, is_writable=lambda _: writable, member_name=str, errors=())


def test_frames_come_in_order_as_they_were_set_up(camera):
    settings = camera.configure(CameraRequest(fps=50, region=REGION))
    assert (settings.fps, settings.shape, settings.dtype) == (pytest.approx(50, rel=0.01), (120, 160), "uint8")
    for _ in range(2):  # it streams again after a stop
        started = time.perf_counter()
        taken = grab_frames(camera, 8)
        assert time.perf_counter() - started > 5 / 50
        assert {(grab.pixels.shape, grab.pixels.dtype.name) for grab in taken} == {(settings.shape, settings.dtype)}
        assert taken[0].id is None or set(np.diff([grab.id for grab in taken])) == {1}
        assert taken[0].device_s is None or np.diff([g.device_s for g in taken]) == pytest.approx(0.02, rel=0.1)


@skip_if_immortal
def test_grabbing_loses_no_references(camera):
    camera.configure(CameraRequest(fps=100, region=REGION))
    assert count_lost_references(lambda: grab_frames(camera, 100)) < 50


def test_a_setting_is_taken_or_else_named(camera):
    settings = camera.configure(CameraRequest(fps=50, exposure_ms=3, gain_db=6, region=REGION))
    for name, wanted in ("exposure_ms", 3), ("gain_db", 6):
        was_taken = getattr(settings, name) == pytest.approx(wanted, rel=0.02)
        was_noted = any(name in note for note in settings.notes)
        assert was_taken != was_noted


def test_a_trigger_that_it_lacks_is_refused(camera):
    with pytest.raises(CameraError, match="triggered"):
        camera.configure(CameraRequest(fps=50, trigger="Line9"))


def test_it_opens_again_by_its_own_address(camera):
    camera.close()
    with closing(open_camera(camera.device_info.address)) as again:
        again.configure(CameraRequest(fps=100, region=REGION))
        assert (again.device_info, len(grab_frames(again, 2))) == (camera.device_info, 2)


@pytest.mark.parametrize(
    "address",
    ["basler:404", "genicam:404", "webcam:7", "webcam:x", "replay:", "replay:no", "emulator:", "emulator:no", "eye"],
)
def test_a_camera_that_is_not_there_is_named_with_a_cure(address):
    with (
        pytest.raises(SourceError, match=r"See: |Plug |such as|Name the|Check the|Use "),
        closing(open_camera(address)) as camera,
    ):
        camera.configure(CameraRequest())


@pytest.mark.parametrize(("kind", "count"), [("basler", 2), ("genicam", 3), ("webcam", 1)])
def test_what_is_listed_opens(kind, count):
    found = SEARCHES[kind]()
    with closing(open_camera(found[-1].address)) as last:
        assert (len(found), last.device_info) == (count, found[-1])


@pytest.mark.parametrize(("address", "module"), [("basler", "pypylon.pylon"), ("genicam", "harvesters.core")])
def test_a_missing_sdk_names_its_extra(monkeypatch, address, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(CameraError, match=rf'pip install ".\[{address}\]"'):
        open_camera(address)


def test_a_missing_producer_names_spinnaker(monkeypatch):
    monkeypatch.delenv(gentl.PRODUCER_PATH)
    with pytest.raises(CameraError, match="Spinnaker"):
        open_camera("genicam")


def test_a_busy_camera_says_what_to_close(monkeypatch):
    first = open_camera("genicam:0")
    monkeypatch.setattr(gentl, "_create_harvester", lambda: first._harvester)  # the simulator lives in one process
    with pytest.raises(CameraError, match=r"busy.*Close any program"):
        open_camera("genicam:0")


def test_a_producer_that_will_not_load_is_named(monkeypatch, tmp_path):
    assert [path.name for path in gentl.check_producers()] == [path.name for path in gentl.find_producers()]
    (tmp_path / "broken.cti").write_text("no library")
    monkeypatch.setenv(gentl.PRODUCER_PATH, str(tmp_path))
    with pytest.raises(CameraError, match=r"broken\.cti cannot be loaded"):
        gentl.check_producers()


@pytest.fixture
def genicam():
    with closing(open_camera("genicam")) as camera:
        camera.configure(CameraRequest(fps=50, region=REGION))
        yield camera


def test_genicam_does_not_wait_on_the_wall_clock(genicam, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 0.0)  # as between two of Windows' ticks
    with closing(genicam.frames()) as frames:
        next(frames)
        fetched = [genicam._stream.try_fetch(timeout=1e-5) for _ in range(30)]
    assert None in fetched


def test_a_quiet_genicam_camera_is_asked_if_it_is_there_while_it_streams(genicam, monkeypatch):
    with closing(genicam.frames()) as frames:
        next(frames)
        monkeypatch.setattr(genicam._stream, "try_fetch", lambda timeout: None)
        assert next(frames) is None

        def unplugged(*_):
            raise genicam._sdk_errors[0]("no device")

        locked = SimpleNamespace(get_value=unplugged)
        monkeypatch.setattr(genicam, "_nodes", make_node_map({"Width": locked}, writable=False))
        with pytest.raises(CameraError, match="stopped"):
            next(frames)


def test_genicam_takes_ticks_padded_rows_and_an_empty_buffer(genicam):
    class Ticking(SimpleNamespace):
        @property
        def timestamp_ns(self):
            raise genicam._sdk_errors[0]("not implemented")

    genicam._features.tick_s = 8e-9
    image = SimpleNamespace(data=np.arange(8, dtype=np.uint8), height=2, width=3)
    buffer = SimpleNamespace(module=Ticking(timestamp=250e6, frame_id=7), payload=SimpleNamespace(components=[image]))
    grab = genicam._to_grab_result(buffer)
    assert (grab.pixels.tolist(), grab.id, grab.device_s) == ([[0, 1, 2], [4, 5, 6]], 7, pytest.approx(2))
    buffer.payload.components = []
    assert genicam._to_grab_result(buffer).pixels is None


def test_a_rate_out_of_reach_is_said():
    with closing(open_camera("webcam")) as camera:
        settings, _ = probe_camera(camera, CameraRequest(fps=200))
        assert "gives 100 fps, not the 200" in settings.notes[0]
        assert camera._capture.get(cv2.CAP_PROP_AUTO_EXPOSURE) == webcam.MANUAL_EXPOSURE
    with closing(open_camera("basler")) as camera:
        settings, _ = probe_camera(camera, CameraRequest(fps=200, exposure_ms=20, region=REGION))
        assert settings.fps < 52
        assert "Shorten the exposure" in settings.notes[0]


def test_a_camera_that_cannot_reach_the_usual_rate_says_so_unasked():
    values = {"PixelFormat": "Mono8", "Width": 1920, "Height": 1200, "ResultingFrameRate": 41.0}
    nodes = {name: SimpleNamespace(value=value, symbolics=("Mono8",)) for name, value in values.items()}
    settings = GenICamFeatures(make_node_map(nodes)).configure(CameraRequest())
    assert "gives 41 fps, not the usual 200" in settings.notes[-1]


@pytest.fixture
def basler():
    with closing(open_camera("basler")) as camera:
        yield camera


def test_the_emulator_loops_a_video_bit_for_bit_and_leaves_nothing(frames, tmp_path, monkeypatch):
    monkeypatch.delenv("PYLON_CAMEMU")
    write_video(tmp_path / "é.avi", frames[:10], 100)
    with closing(open_camera(f"emulator:{tmp_path / 'é.avi'}")) as camera:
        assert camera.configure(CameraRequest()).fps == pytest.approx(100)
        assert np.array_equal([grab.pixels for grab in grab_frames(camera, 20)], [*frames[:10]] * 2)
    assert not camera._image_folder.exists()
    assert "PYLON_CAMEMU" not in os.environ


@pytest.mark.parametrize(("kind", "number"), [("BaslerGigE", None), ("BaslerUsb", 0)])
def test_block_0_is_no_id_on_gige_only(monkeypatch, kind, number):
    monkeypatch.setattr(import_sdk("pypylon.pylon", "basler").DeviceInfo, "GetDeviceClass", lambda _: kind)
    with closing(open_camera("basler")) as camera:
        result = SimpleNamespace(GrabSucceeded=lambda: True, TimeStamp=0, BlockID=0, Array=0)
        assert camera._to_grab_result(result).id == number


def test_basler_locks_what_is_automatic(basler):
    nodes = basler._nodes
    assert nodes.choose("GainAuto", "Continuous")
    assert nodes.choose("ExposureAuto", "Continuous")
    assert nodes.call("ReverseX", "set_value", True)
    settings = basler.configure(CameraRequest(region=(16, 8, 320, 240)))
    assert [nodes.get(name) for name in ("GainAuto", "ExposureAuto", "ReverseX")] == ["Off", "Off", False]
    assert (settings.fps, settings.exposure_ms, settings.region) == (200, 4.5, (16, 8, 320, 240))


@pytest.mark.parametrize(("name", "depth", "mosaic"), [("mono12", 12, ""), ("Mono16", 16, ""), ("BayerGB8", 8, "GB")])
def test_basler_gives_deep_and_bayer_pixels(basler, name, depth, mosaic):
    settings = basler.configure(CameraRequest(region=REGION, pixel_format=name))
    (grab,) = grab_frames(basler, 1)
    assert (settings.bit_depth, settings.mosaic) == (depth, mosaic)
    assert (grab.pixels.shape, grab.pixels.dtype) == ((120, 160), settings.dtype)


@pytest.mark.parametrize(
    "wrong", [{"pixel_format": "RGB8Packed"}, {"features": {"Nope": "1"}}, {"features": {"Width": "x"}}]
)
def test_basler_refuses_what_it_cannot_do(basler, wrong):
    with pytest.raises(CameraError, match=r"Mono12|Nope|Width = x"):
        basler.configure(CameraRequest(**wrong))


def test_basler_waits_for_its_trigger(basler):
    assert basler.configure(CameraRequest(fps=100, region=REGION, trigger="software")).trigger
    with closing(basler.frames()) as frames:
        assert [next(frames) for _ in range(3)] == [None] * 3
        basler._nodes.call("TriggerSoftware", "execute")
        assert sum(grab is not None for grab in islice(frames, 8)) == 1


def test_basler_reports_failed_grabs(basler):
    basler.configure(CameraRequest(region=REGION, features={"ForceFailedBufferCount": "5"}))
    with closing(basler.frames()) as frames:
        next(filter(None, frames))
        basler._nodes.call("ForceFailedBuffer", "execute")
        taken = [(grab.id, grab.pixels is None) for grab in islice(filter(None, frames), 100)]
    good = [number for number, failed in taken if not failed]
    assert len(good) == 95
    assert good[-1] - good[0] < 100


def test_basler_notices_its_removal(basler):
    basler.configure(CameraRequest(region=REGION))
    with closing(basler.frames()) as frames, pytest.raises(CameraError, match="unplugged"):
        next(frames)
        basler._camera.FirePnPCallback.Execute()
        list(islice(frames, 400))


def test_an_older_camera_is_set_by_its_own_names_and_stamps_lines_and_ages():
    values = {
        "PixelFormat": "BayerRG8", "Width": 640, "Height": 480, "AcquisitionFrameRateEnabled": False,
        "AcquisitionFrameRateAuto": "Continuous", "AcquisitionFrameRateAbs": 30.0, "ExposureTimeAbs": 3e4,
        "ChunkModeActive": False, "ChunkSelector": "Gain", "ChunkEnable": False, "GevTimestampTickFrequency": 125e6,
        "GevTimestampControlLatch": None, "GevTimestampValue": 125_000_000,
    }  # fmt: skip
    symbolics = ("BayerRG12Packed", "BayerRG8", "Off", "LineStatusAll")
    nodes = {name: SimpleNamespace(value=v, symbolics=symbolics, min=1.0, max=1e5) for name, v in values.items()}
    for node in nodes.values():
        node.set_value = lambda value, node=node: setattr(node, "value", value)
        node.execute = int
    features = GenICamFeatures(make_node_map(nodes))
    settings = features.configure(CameraRequest(fps=120))
    assert (settings.fps, settings.exposure_ms, settings.pixel_format, settings.notes) == (120, 7.5, "BayerRG8", ())
    assert [nodes[name].value for name in ("AcquisitionFrameRateEnabled", "AcquisitionFrameRateAuto")] == [True, "Off"]
    assert (features.line_node, nodes["ChunkEnable"].value) == ("ChunkLineStatusAll", True)
    assert [features.measure_age_s(0.99), features.measure_age_s(0.99)] == [pytest.approx(0.01), 0]

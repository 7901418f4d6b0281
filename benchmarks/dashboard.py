"""Times the window on a real or virtual screen: xvfb-run -s "-screen 0 1920x1080x24" python -m benchmarks.dashboard

It records from Basler's emulator with the window open, then opens an hour that is made by repeating 10 s of that.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PySide6.QtCore import QEvent, QEventLoop, QObject, QSettings, QTimer
from PySide6.QtWidgets import QApplication

import fleeting
from benchmarks.harness import FPS, print_row, render_face_frames
from benchmarks.live import ASKED_FPS, set_up_emulator
from benchmarks.speed import H264
from fleeting.analysis.pipeline import ROW, Update
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.window import Window
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.remote import SessionPhase
from fleeting.camera.files.recording import Recording
from fleeting.camera.files.video_writer import write_video
from fleeting.camera.interface import CameraRequest
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.results_writer import ResultsWriter
from fleeting.storage.study import StudyFolder

SESSION_S = 10
REPEATS = 360  # of that session, which make an hour
SENSOR_REGION = 0, 0, 640, 480
SEEKS = 100
# Runs `fleeting view PATH`, and exits as soon as everything is drawn.
OPEN_AND_EXIT = """
import os, sys
from fleeting.app.cli.main import cli
from fleeting.app.dashboard.review_page import ReviewPage
tick = ReviewPage.tick
def leave_when_ready(page):
    tick(page)
    if page.shown and page.timelines.view.region and page.timelines.view.signals:
        page.repaint()
        os._exit(0)
ReviewPage.tick = leave_when_ready
cli(["view", sys.argv[1]])
"""


class PaintLog(QObject):
    """Notes the time at which a widget is painted, each time."""

    def __init__(self, widget):
        super().__init__()
        self.times = []
        widget.installEventFilter(self)

    def eventFilter(self, _, event):
        if event.type() == QEvent.Type.Paint:
            self.times.append(time.perf_counter())
        return False


def until(condition, every_ms=1):
    """Run the event loop until `condition` holds, and return the seconds that it took."""
    start = time.perf_counter()
    loop = QEventLoop()
    timer = QTimer(interval=every_ms)

    def check():
        if condition():
            loop.quit()

    timer.timeout.connect(check)
    timer.start()
    loop.exec()
    return time.perf_counter() - start


def record(window, features, seconds):
    """Record from the emulator in the window, print its losses and redraw rates, and return the session's folder."""
    request = CameraRequest(ASKED_FPS, region=SENSOR_REGION, features=features)
    config = SessionConfig("basler", request, out=window.study.sessions, seconds=seconds, backend="cpu")
    page = window.open_camera(config)
    page.start_recording()
    until(lambda: page.face.view.image is not None or page.phase is SessionPhase.ENDED, 50)
    paints = {"face": PaintLog(page.face.view), "timelines": PaintLog(page.timelines.view.viewport())}
    wall_s = until(lambda: page.phase is not SessionPhase.RECORDING, 50)
    until(lambda: page.phase is SessionPhase.ENDED, 50)
    run = fleeting.load(page.folder).run
    print_row("frames; lost; skipped", f"{run['frames']:,}; {run['frames_lost']}; {run['frames_by_status']['skipped']}")
    print_row("rate", f"{run['frames'] / run['duration_s']:.1f} fps")
    print_row("latency p99", f"{run['timings']['latency_p99_ms']} ms")
    for name, painted in paints.items():
        elapsed_s = np.array(painted.times) - painted.times[0]
        paints_per_second = np.bincount(elapsed_s.astype(int))
        worst = paints_per_second[: int(wall_s)].min()
        print_row(
            f"redraws of the {name}", f"{len(painted.times) / wall_s:.1f} a second", f"{worst} in the worst second"
        )
    return page.folder


def shift_event(event, seconds, frames):
    """Return a copy of an event that happens that much later."""
    changes = {}
    for boundary in "onset", "apex", "offset":
        changes[f"{boundary}_s"] = getattr(event, f"{boundary}_s") + seconds
        changes[f"{boundary}_frame"] = getattr(event, f"{boundary}_frame") + frames
    return replace(event, **changes)


def repeat_for_an_hour(session, folder):
    """Fill `folder` with a short session, repeated. Its video files are links, so the disk's cache will hold them."""
    short = Recording(session)
    updates = list(AnalysisJob(Engine("cpu"), short).updates())
    count = len(short.records)
    length_s = count / FPS
    (video,) = session.glob("video/*")
    (folder / "video").mkdir(parents=True)
    for name in "recording.json", "losses.csv", "choices.csv", "markers.csv":
        (folder / name).write_bytes((session / name).read_bytes())
    stamps = np.tile(short.records, REPEATS)
    period_s = float(np.ceil(short.records["time_s"][-1] * 128 + 0.5)) / 128
    stamps["time_s"] += period_s * (np.arange(len(stamps)) // count)
    stamps.tofile(folder / "times.bin")
    run = ResultsFolder(session).run
    whole = Update.join(updates)
    with ResultsWriter(folder, run) as writer:
        for n in range(REPEATS):
            os.link(video, folder / "video" / f"{n * count:09}.nut")
            rows = np.array(whole.rows[0], ROW)
            rows["frame"] += n * count
            rows["time_s"] += n * period_s
            events = [shift_event(event, n * period_s, n * count) for event in whole.final]
            writer.append(Update([rows], events))
        writer.complete(run.updated(frames=len(stamps), duration_s=REPEATS * length_s), Recording(folder))
    return folder


def is_drawn(page):
    """Return whether a review page shows its frame, its bins and any signals."""
    view = page.timelines.view
    return page.shown and view.region and (view.signals or not page.traces.has_signals) and not view.stale


def time_seeks(page, name, check):
    """Print the time to show a random frame. `check(frame, image)` says whether it is the right one."""
    times = []
    for frame in np.random.default_rng(0).integers(len(page.traces.times_s), size=SEEKS).tolist():
        start = time.perf_counter()
        page.playback.seek(frame)
        until(lambda frame=frame: page.shown.frame == frame)
        page.face.view.repaint()
        times.append(1000 * (time.perf_counter() - start))
        if not check(frame, page.face.view.image):
            raise SystemExit(f"Frame {frame} is wrong.")
    print_row(f"seek, {name}", f"{np.median(times):.0f} ms", f"at most {max(times):.0f} ms")


def time_review(window, hour, frames):
    """Print the times to open an hour, zoom, change region and seek. `frames` are the images that it repeats."""
    start = time.perf_counter()
    window.open_results(hour)
    until(lambda: is_drawn(window.page))
    page = window.page
    view = window.page.timelines.view
    print_row(f"open an hour ({len(page.model.events):,} events)", f"{time.perf_counter() - start:.2f} s")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", OPEN_AND_EXIT, hour], check=True)
    print_row("the same from the command, with Python's start", f"{time.perf_counter() - start:.2f} s")
    steps = []
    while view.length_s > 0.05:
        start = time.perf_counter()
        view.zoom(0.8, 1801.1)
        view.refresh()
        view.viewport().repaint()
        steps.append(1000 * (time.perf_counter() - start))
    print_row("a step of zoom, from the hour to 8 frames", f"{np.median(steps):.0f} ms", f"at most {max(steps):.0f} ms")
    start = time.perf_counter()
    page.timelines.choose_region(3)
    until(lambda: is_drawn(page))
    print_row("another region's bins", f"{time.perf_counter() - start:.2f} s")
    count = len(page.traces.times_s) // REPEATS
    time_seeks(page, "a session", lambda frame, image: np.array_equal(image, frames[frame % count % len(frames)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    frames = render_face_frames((640, 480), 112, SESSION_S)
    with tempfile.TemporaryDirectory(dir=arguments.out) as name:
        place = Path(name)
        application = QApplication([])
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, name)
        theme.apply(application)
        window = Window(StudyFolder(place))
        features = set_up_emulator(place, frames)
        window.setGeometry(application.primaryScreen().geometry())
        window.show()
        print(f"Recording, in a window of {window.width()}x{window.height()}")
        record(window, features, 60 * arguments.minutes)
        window.go_home()
        with fleeting.Session(
            "basler", seconds=SESSION_S, out=place, region=SENSOR_REGION, features=features
        ) as session:
            list(session)
        print("Reviewing")
        recorded = [pixels.copy() for _, pixels in Recording(session.folder).read_frames()]
        time_review(window, repeat_for_an_hour(session.folder, place / "hour"), recorded)
        write_video(place / "h264.mp4", frames, FPS, H264)
        fleeting.analyze(place / "h264.mp4", out=place)
        window.open_results(place / "h264")
        until(lambda: is_drawn(window.page))
        time_seeks(window.page, "H.264 with 250 frames to a key frame", lambda _, image: image is not None)
        window.close()


if __name__ == "__main__":
    main()

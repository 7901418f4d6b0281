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
from benchmarks.harness import FPS, face_frames, row
from benchmarks.live import ASKED_FPS, emulated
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

REPEATS = 360
# `fleeting view PATH`, which leaves as soon as all is drawn.
OPENING = """
import os, sys
from fleeting.app.cli import cli
from fleeting.app.dashboard.review_page import ReviewPage
tick = ReviewPage.tick
def leave_when_ready(page):
    tick(page)
    if page.shown and page.timelines.view.region:
        page.repaint()
        os._exit(0)
ReviewPage.tick = leave_when_ready
cli(["view", sys.argv[1]])
"""


class Paints(QObject):
    def __init__(self, widget):
        super().__init__()
        self.times = []
        widget.installEventFilter(self)

    def eventFilter(self, _, event):
        if event.type() == QEvent.Type.Paint:
            self.times.append(time.perf_counter())
        return False


def until(condition, every_ms=1):
    """Runs the window until then, and returns how long that took."""
    start = time.perf_counter()
    loop = QEventLoop()
    timer = QTimer(interval=every_ms)
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start()
    loop.exec()
    return time.perf_counter() - start


def record(window, features, seconds):
    request = CameraRequest(ASKED_FPS, region=(0, 0, 640, 480), features=features)
    page = window.open_camera(SessionConfig("basler", request, window.study.sessions, seconds, backend="cpu"))
    page.start_recording()
    until(lambda: page.face.view.picture is not None or page.phase is SessionPhase.ENDED, 50)
    paints = Paints(page.face.view), Paints(page.timelines.view.viewport())
    wall_s = until(lambda: page.phase is not SessionPhase.RECORDING, 50)
    until(lambda: page.phase is SessionPhase.ENDED, 50)
    run = fleeting.load(page.folder).run
    row("frames; lost; skipped", f"{run['frames']:,}; {run['frames_lost']}; {run['frames_by_status']['skipped']}")
    row("rate", f"{run['frames'] / run['duration_s']:.1f} fps")
    row("latency p99", f"{run['timings']['latency_p99_ms']} ms")
    for name, painted in zip(("face", "timelines"), paints, strict=True):
        worst = np.bincount((np.array(painted.times) - painted.times[0]).astype(int))[: int(wall_s)].min()
        row(f"redraws of the {name}", f"{len(painted.times) / wall_s:.1f} a second", f"{worst} in the worst second")
    return page.folder


def an_hour(session, folder):
    """A session of 10 s, repeated. Its video files are links, so the disk's cache will hold them."""
    short = Recording(session)
    updates = list(AnalysisJob(Engine("cpu"), short).updates())
    count = len(short.stamps)
    length_s = count / FPS
    (video,) = session.glob("video/*")
    (folder / "video").mkdir(parents=True)
    for name in "recording.json", "losses.csv", "choices.csv", "markers.csv":
        (folder / name).write_bytes((session / name).read_bytes())
    stamps = np.tile(short.stamps, REPEATS)
    period_s = float(np.ceil(short.stamps["time_s"][-1] * 128 + 0.5)) / 128
    stamps["time_s"] += period_s * (np.arange(len(stamps)) // count)
    stamps.tofile(folder / "times.bin")
    run = ResultsFolder(session).run
    whole = Update.joined(updates)
    with ResultsWriter(folder, run) as writer:
        for n in range(REPEATS):
            os.link(video, folder / "video" / f"{n * count:09}.nut")
            rows = np.array(whole.rows[0], ROW)
            rows["frame"] += n * count
            rows["time_s"] += n * period_s
            steps = {"s": n * period_s, "frame": n * count}
            names = [
                (f"{moment}_{unit}", step) for moment in ("onset", "apex", "offset") for unit, step in steps.items()
            ]
            writer.append(
                Update([rows], [replace(e, **{k: getattr(e, k) + step for k, step in names}) for e in whole.final])
            )
        writer.complete(run.updated(frames=len(stamps), duration_s=REPEATS * length_s), Recording(folder))
    return folder


def ready(page):
    return page.shown and page.timelines.view.region and not page.timelines.view.stale


def seeks(page, name, check):
    times = []
    for frame in np.random.default_rng(0).integers(len(page.traces.times_s), size=100).tolist():
        start = time.perf_counter()
        page.transport.seek(frame)
        until(lambda frame=frame: page.shown.frame == frame)
        page.face.view.repaint()
        times.append(1000 * (time.perf_counter() - start))
        if not check(frame, page.face.view.picture):
            raise SystemExit(f"Frame {frame} is wrong.")
    row(f"seek, {name}", f"{np.median(times):.0f} ms", f"at most {max(times):.0f} ms")


def review(window, hour, frames):
    start = time.perf_counter()
    window.open_results(hour)
    until(lambda: ready(window.page))
    page = window.page
    view = window.page.timelines.view
    row(f"open an hour ({len(page.desk.entries):,} events)", f"{time.perf_counter() - start:.2f} s")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", OPENING, hour], check=True)
    row("the same from the command, with Python's start", f"{time.perf_counter() - start:.2f} s")
    steps = []
    while view.length_s > 0.05:
        start = time.perf_counter()
        view.zoom(0.8, 1801.1)
        view.refresh()
        view.viewport().repaint()
        steps.append(1000 * (time.perf_counter() - start))
    row("a step of zoom, from the hour to 8 frames", f"{np.median(steps):.0f} ms", f"at most {max(steps):.0f} ms")
    start = time.perf_counter()
    page.timelines.choose_region(3)
    until(lambda: ready(page))
    row("another region's bins", f"{time.perf_counter() - start:.2f} s")
    count = len(page.traces.times_s) // REPEATS
    seeks(page, "a session", lambda frame, picture: np.array_equal(picture, frames[frame % count % len(frames)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    frames = face_frames((640, 480), 112, 10)
    with tempfile.TemporaryDirectory(dir=arguments.out) as name:
        place = Path(name)
        application = QApplication([])
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, name)
        theme.apply(application)
        window = Window(StudyFolder(place))
        features = emulated(place, frames)
        window.setGeometry(application.primaryScreen().geometry())
        window.show()
        print(f"Recording, in a window of {window.width()}x{window.height()}")
        record(window, features, 60 * arguments.minutes)
        window.go_home()
        with fleeting.Session("basler", seconds=10, out=place, region=(0, 0, 640, 480), features=features) as session:
            list(session)
        print("Reviewing")
        recorded = [pixels.copy() for _, pixels in Recording(session.folder).pictures()]
        review(window, an_hour(session.folder, place / "hour"), recorded)
        write_video(place / "h264.mp4", frames, FPS, H264)
        fleeting.analyze(place / "h264.mp4", out=place)
        window.open_results(place / "h264")
        until(lambda: ready(window.page))
        seeks(window.page, "H.264 with 250 frames to a key frame", lambda _, picture: picture is not None)
        window.close()


if __name__ == "__main__":
    main()

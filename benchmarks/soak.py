"""An hour live with the window open: xvfb-run -s "-screen 0 1920x1080x24" python -m benchmarks.soak

It prints memory, threads and open files as it goes, and deletes all but the newest video files to spare the disk.
"""

import argparse
import tempfile
from pathlib import Path

import psutil
from PySide6.QtCore import QSettings, QTimer
from PySide6.QtWidgets import QApplication

from benchmarks.dashboard import record
from benchmarks.harness import face_frames
from benchmarks.live import emulated
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.window import Window
from fleeting.storage.study import StudyFolder


def take_stock(sessions):
    ours = psutil.Process()
    session = max(ours.children(), key=lambda child: child.memory_info().rss)
    words = [
        f"{name} {process.memory_info().rss / 1e6:.0f} MB, {process.num_threads()} threads, {process.num_fds()} files"
        for name, process in (("window", ours), ("session", session))
    ]
    videos = sorted(sessions.glob("*/video/*"))
    print(f"  from frame {videos[-1].stem if videos else 0}: {'; '.join(words)}", flush=True)
    for video in videos[:-1]:
        video.unlink()


def stop_after(page, seconds):
    if page.recording and (traces := page.timelines.view.traces) and traces.times_s[-1] > seconds:
        page.stop_recording()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        features = emulated(Path(name), face_frames((640, 480), 112, 10))
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, name)
        theme.apply(QApplication([]))
        (window := Window(StudyFolder(Path(name)))).resize(1920, 1080)
        window.show()
        timer = QTimer(interval=round(60_000 * min(2, options.minutes / 3)))
        timer.timeout.connect(lambda: take_stock(window.study.sessions))
        timer.start()
        ending = QTimer(interval=100)
        ending.timeout.connect(lambda: stop_after(window.page, 60 * options.minutes))
        ending.start()
        record(window, features, None)  # a planned hour would be refused where the disk cannot hold it
        timer.stop()
        window.close()


if __name__ == "__main__":
    main()

"""Records for an hour in the window: xvfb-run -s "-screen 0 1920x1080x24" python -m benchmarks.soak

It prints memory, threads and open files as it goes, and deletes all but the newest video files to spare the disk.
"""

import argparse
import tempfile
from pathlib import Path

import psutil
from PySide6.QtCore import QSettings, QTimer
from PySide6.QtWidgets import QApplication

from benchmarks.dashboard import record
from benchmarks.harness import render_face_frames
from benchmarks.live import set_up_emulator
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.window import Window
from fleeting.storage.study import StudyFolder


def describe_process(process):
    return f"{process.memory_info().rss / 1e6:.0f} MB, {process.num_threads()} threads, {process.num_fds()} files"


def report_and_prune(sessions):
    """Print what the window's and the session's processes hold, and delete every video file but the newest."""
    window = psutil.Process()
    session = max(window.children(), key=lambda child: child.memory_info().rss)
    videos = sorted(sessions.glob("*/video/*"))
    frame = videos[-1].stem if videos else 0
    print(f"  from frame {frame}: window {describe_process(window)}; session {describe_process(session)}", flush=True)
    for video in videos[:-1]:
        video.unlink()


def stop_after(page, seconds):
    """Stop the recording if it has lasted this long."""
    if not page.recording:
        return
    traces = page.timelines.view.traces
    if traces and traces.times_s[-1] > seconds:
        page.stop_recording()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        features = set_up_emulator(Path(name), render_face_frames((640, 480), 112, 10))
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, name)
        theme.apply(QApplication([]))
        window = Window(StudyFolder(Path(name)))
        window.resize(1920, 1080)
        window.show()
        report_timer = QTimer(interval=round(60_000 * min(2, options.minutes / 3)))
        report_timer.timeout.connect(lambda: report_and_prune(window.study.sessions))
        report_timer.start()
        stop_timer = QTimer(interval=100)
        stop_timer.timeout.connect(lambda: stop_after(window.page, 60 * options.minutes))
        stop_timer.start()
        record(window, features, None)  # a planned hour would be refused where the disk cannot hold it
        report_timer.stop()
        window.close()


if __name__ == "__main__":
    main()

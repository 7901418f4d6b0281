import os
import subprocess
import sys

import pytest

# Opens the window as the commands do, with one bug before the event loop starts and another in every repaint.
BUGGY_WINDOW = """
import sys
from PySide6.QtCore import QSettings, QTimer
from fleeting.app.dashboard.launch import show
from fleeting.app.dashboard.start_page import StartPage

def paint(page, event):
    raise KeyError("in painting")

def begin(window):
    def look():
        text = window.errors.text.toPlainText()
        if "in painting" in text:
            print(window.isVisible(), window.errors.isVisible(), text)
            window.close()

    QTimer(window, interval=50, timeout=look).start()
    raise ValueError("in the beginning")

QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "settings")
StartPage.paintEvent = paint
if sys.argv[1] == "desktop":
    sys.stderr = None  # as under pythonw
show(begin)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux runs with no display")
@pytest.mark.parametrize("command", ["view", "live --camera replay:x"])
@pytest.mark.parametrize("display", [{}, {"QT_QPA_PLATFORM": "none-such"}])
def test_no_display_points_to_headless(command, display, tmp_path):
    hidden = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"
    bare = {name: value for name, value in os.environ.items() if name not in hidden}
    call = [sys.executable, "-m", "fleeting", *command.split()]
    done = subprocess.run(call, env=bare | display, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "--headless" in done.stderr


@pytest.mark.parametrize("started_from", ["terminal", "desktop"])
def test_a_bug_shows_its_traceback_and_the_window_stays_open(started_from, tmp_path):
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    call = [sys.executable, "-c", BUGGY_WINDOW, started_from]
    done = subprocess.run(call, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    in_window = done.stdout.partition("True True Traceback")[2]
    for line in "ValueError: in the beginning", "in painting":
        assert line in in_window
        if started_from == "terminal":
            assert line in done.stderr

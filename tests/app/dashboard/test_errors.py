import threading

import pytest
from PySide6.QtWidgets import QApplication, QFileDialog

import fleeting
from fleeting.app.dashboard import review_page
from fleeting.app.live.remote import SessionPhase
from fleeting.camera.files.frame_reader import FrameReader
from fleeting.errors import FleetingError
from tests.app.dashboard.steps import record


def raising(error):
    """Return a function that raises a new copy of `error` at each call."""

    def fail(*_):
        raise type(error)(*error.args)

    return fail


@pytest.mark.parametrize("error", [FleetingError("Choose another."), OSError("The disk is full.")])
def test_a_users_mistake_gets_one_line(user, monkeypatch, capsys, error):
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", raising(error))
    with user.window.errors.catching():
        user.click(user.page.videos)
    assert user.window.banner.messages == [str(error)]
    assert not user.window.errors.isVisible()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("error", [KeyError("ours"), ValueError("ours")], ids=repr)
def test_a_bug_shows_its_traceback_until_it_is_acknowledged(user, monkeypatch, capsys, error):
    panel = user.window.errors
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", raising(error))
    for _ in range(2):
        with panel.catching():
            user.click(user.page.videos)
        assert user.window.banner.messages == [f"Something went wrong in fleeting itself: {error!r}"]
        user.click(panel.copy)
        copied = QApplication.clipboard().text()
        assert copied.startswith("Traceback") and "in _choose_videos" in copied
        assert capsys.readouterr().err.strip() == copied
        user.click(user.window.banner.acknowledge)
        assert user.window.isVisible() and not panel.isVisible()


def test_a_bug_on_another_thread_is_shown(user):
    panel = user.window.errors
    with panel.catching():
        threading.Thread(target=raising(KeyError("ours"))).start()
        user.until(panel.isVisible)
    assert "KeyError: 'ours'" in panel.text.toPlainText()


def test_bugs_in_the_sessions_process_show_their_tracebacks_and_do_not_end_it(user, video):
    page = record(user, video)
    panel = user.window.errors
    with panel.catching():
        for method in "mark", "follow":
            page.remote._send(method)  # without its arguments
        user.until(lambda: len(user.window.banner.messages) == 2)
    shown = panel.text.toPlainText()
    assert "in _execute" in shown
    assert "mark() missing" in shown and "follow() missing" in shown
    assert panel.isVisible() and page.recording
    user.click(page.stop)
    user.until(lambda: page.phase is SessionPhase.ENDED)


def test_a_bug_in_reading_a_frame_is_not_blamed_on_the_video(user, folder, monkeypatch):
    monkeypatch.setattr(FrameReader, "_decode_up_to", raising(ValueError("ours")))
    with user.window.errors.catching():
        user.window.open_results(folder)
        user.until(lambda: user.window.banner.messages)
    assert "ValueError: ours" in user.window.errors.text.toPlainText()


def test_a_report_that_cannot_be_updated_is_mentioned(user, folder, monkeypatch):
    monkeypatch.setattr(review_page, "refresh_report", raising(OSError("report.html is read-only")))
    user.window.begin([folder], "Ann", False)
    user.press("Down", "A")
    with user.window.errors.catching():
        user.window.go_home()
        user.until(lambda: user.window.banner.messages)
    assert user.window.banner.messages == ["report.html is read-only"]
    assert not user.window.errors.isVisible()


def test_bugs_at_every_tick_do_not_harm_a_session(user, video, monkeypatch, capsys):
    page = record(user, video)
    with user.window.errors.catching(), monkeypatch.context() as patch:
        patch.setattr(user.window.queue, "poll", raising(KeyError("in the queue")))
        patch.setattr(page.face, "tick", raising(IndexError("in the drawing")))
        user.until(lambda: len(user.window.banner.messages) == 2)
        assert user.window.errors.isVisible() and page.recording
        assert QApplication.activeWindow() is user.window and page.hasFocus()
        user.press("1")
        user.until(lambda: page.timelines.view.marks.markers)
        user.click(page.stop)
        user.until(lambda: page.phase is SessionPhase.ENDED)
    assert user.window.isVisible() and page.review.isVisible()
    assert capsys.readouterr().err.count("Traceback") == 2
    result = fleeting.load(page.folder)
    assert (result.run["complete"], result.run["frames_lost"]) == (True, 0)
    assert list(result.markers.text) == ["key 1"]

import logging

from fleeting.app.live.remote import _WindowLogHandler


def test_the_log_reaches_the_window_and_a_traceback_the_terminal(capsys):
    progress = []
    notices = []
    bugs = []
    logger = logging.Logger("session", logging.INFO)
    logger.addHandler(_WindowLogHandler(progress.append, notices.append, bugs.append))
    logger.info("Testing the GPU.")
    logger.warning("Look out.")
    logger.error("A bug.", exc_info=ZeroDivisionError("surprise"))
    assert progress == ["Testing the GPU."]
    assert notices == ["Look out."]
    assert [repr(bug) for bug in bugs] == ["ZeroDivisionError('surprise')"]
    assert "ZeroDivisionError: surprise" in capsys.readouterr().err

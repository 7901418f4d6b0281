"""Runs a session's threads, so that an error in one is reported at once and does not bring down the others."""

import logging
import threading
from collections.abc import Callable

from fleeting.errors import FleetingError

log = logging.getLogger(__name__)


class SessionError(RuntimeError):
    """A live session did not go as planned.

    Everything that the session had stored by then is intact. If an exception in one of the session's threads was the
    cause, it is this error's ``__cause__``.
    """


def log_traceback(error: Exception) -> None:
    """Log an unexpected exception, with its traceback."""
    log.error("This looks like a bug in fleeting. Please report it, with this traceback.", exc_info=error)


class ThreadSupervisor:
    """Starts threads, and collects their failures in `problems`.

    `notify` is called with one line for each failure. Its traceback is logged too, unless the cause was the user's
    input or the system, such as a full disk.
    """

    def __init__(self, notify: Callable[[str], None]) -> None:
        self.problems: list[SessionError] = []
        self._notify = notify

    def report_failure(self, message: str, cause: BaseException | None = None) -> None:
        """Tell the operator of a failure, and keep it."""
        problem = SessionError(message)
        problem.__cause__ = cause
        self.problems.append(problem)
        self._notify(message)

    def spawn(
        self,
        name: str,
        work: Callable[[], None],
        *,
        end_session: Callable[[], None] | None = None,
        on_exit: Callable[[], None] | None = None,
    ) -> threading.Thread:
        """Run `work` in a new thread. `name` completes the sentence "The ... failed".

        Give `end_session` for work that the session cannot do without: it is called if the work fails. `on_exit` is
        called last, however the work ended.
        """

        def run() -> None:
            try:
                work()
            except Exception as error:
                if end_session:
                    end_session()
                self._report_exception(name, error, session_ended=end_session is not None)
            finally:
                if on_exit:
                    on_exit()

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread

    def _report_exception(self, name: str, error: Exception, session_ended: bool) -> None:
        system_reason = getattr(error, "strerror", None)  # the errors of the system and of FFmpeg have one
        is_bug = not system_reason and not isinstance(error, FleetingError | OSError)
        if system_reason:
            reason = system_reason
        elif is_bug:
            reason = f"{type(error).__name__}: {error}"
        else:
            reason = str(error)
        outcome = "has ended" if session_ended else "goes on without it"
        self.report_failure(f"The {name} failed ({reason}). The session {outcome}.", error)
        if is_bug:
            log_traceback(error)

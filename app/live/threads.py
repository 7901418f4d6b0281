"""A session's threads. An error in any of them is told at once, and kept."""

import threading
from collections.abc import Callable


class SessionError(RuntimeError):
    """A session did not go as planned. What it had stored by then is whole."""


class ThreadSupervisor:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self.problems: list[SessionError] = []

    def fail(self, message: str, cause: BaseException | None = None) -> None:
        problem = SessionError(message)
        problem.__cause__ = cause
        self.problems.append(problem)
        self._tell(message)

    def spawn(
        self,
        name: str,
        work: Callable[[], None],
        end: Callable[[], None] | None = None,
        at_last: Callable[[], None] = lambda: None,
    ) -> threading.Thread:
        """`end` ends the session, for work that it cannot do without."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                if end:
                    end()
                why = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
                self.fail(
                    f"The {name} failed ({why}). The session {'has ended' if end else 'goes on without it'}.", error
                )
            finally:
                at_last()

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

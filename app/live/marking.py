"""Takes markers from any thread, and stores them with their capture times."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable

from fleeting.app.live.crew import SessionError
from fleeting.storage.markers import MAX_CHARACTERS, Marker


class MarkerRecorder:
    """A marker waits here until the first frame has tied the host's clock to capture time."""

    def __init__(self) -> None:
        self._waiting: deque[Marker] = deque()
        self._lock, self._open = threading.Lock(), True

    def mark(self, text: str, source: str, host_s: float | None = None) -> None:
        host_s = host_s or time.perf_counter()
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"A marker holds at most {MAX_CHARACTERS} characters.")
        with self._lock:
            if not self._open:
                raise SessionError("The session, or its storing of markers, has ended. The marker was not stored.")
            self._waiting.append(Marker(math.nan, text, source, round(host_s, 6)))

    def run(self, store: Callable[[Marker], None], lag_s: Callable[[], float], wait: Callable[[], bool]) -> None:
        """Until `wait` is true."""

        def store_all() -> None:
            while self._waiting:
                marker = self._waiting.popleft()
                store(marker._replace(time_s=round(marker.host_s - lag_s(), 6)))

        try:
            while not wait():
                if not math.isnan(lag_s()):
                    store_all()
        finally:
            with self._lock:
                self._open = False
        store_all()

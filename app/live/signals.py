"""The action-unit signals of a live session, measured from a running neutral face.

The analysis thread only queues its raw rows, and `SignalFeed` does the rest in a thread of its own. So neither a slow
disk nor a slow reader holds up the signals, and the signals hold up nothing else.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.pipeline import Update
from fleeting.analysis.signals.columns import SIGNAL_COLUMNS
from fleeting.analysis.signals.neutral import RunningNeutral
from fleeting.arrays import Float32Array

# The signals of one frame, as a program reads them.
SIGNAL_SAMPLE = np.dtype([("frame", "<i8"), ("time_s", "<f8"), *((name, "<f4") for name in SIGNAL_COLUMNS)])
BATCH_S = 0.01  # frames are handled together this often, which costs less than one at a time
MAX_UNREAD_FRAMES = 120_000  # 10 minutes at 200 fps, in 24 MB

# Takes the pipeline's rows, and their (frames, SIGNAL_COLUMNS) signals.
SignalReceiver = Callable[[NDArray[Any], Float32Array], None]

log = logging.getLogger(__name__)


class SignalFeed:
    """Subtracts the running neutral from the pipeline's raw signals, and gives every frame's to each receiver."""

    def __init__(self, eye_distance_mm: float, receivers: list[SignalReceiver]) -> None:
        self._neutral = RunningNeutral(eye_distance_mm)
        self._receivers = receivers
        self._queue: deque[Update] = deque()
        self._is_open = True

    def add(self, update: Update) -> None:
        """Queue an update's rows. If `run` has ended they are dropped, since they would only pile up."""
        if self._is_open:
            self._queue.append(update)

    def run(self, analysis_ended: threading.Event) -> None:
        """Pass the signals on until the analysis has ended."""
        is_last = False
        try:
            while not is_last:
                is_last = analysis_ended.wait(BATCH_S)
                self._send_queued()
        finally:
            self._is_open = False

    def _send_queued(self) -> None:
        update = Update.join([self._queue.popleft() for _ in range(len(self._queue))])
        for rows in update.rows:
            signals = self._neutral.push(rows["time_s"], rows["signals"])
            for receive in self._receivers:
                receive(rows, signals)


class SignalBuffer:
    """Keeps the signals of the last `MAX_UNREAD_FRAMES` frames for a program to read. Any thread may use it."""

    def __init__(self) -> None:
        self._ring = np.empty(MAX_UNREAD_FRAMES, SIGNAL_SAMPLE)
        self._frames_added = 0
        self._frames_read = 0
        self._changed = threading.Condition()

    def add(self, rows: NDArray[Any], signals: Float32Array) -> None:
        """Add the next frames, in place of the oldest. This is a `SignalReceiver`."""
        samples = np.empty(len(rows), SIGNAL_SAMPLE)
        samples["frame"] = rows["frame"]
        samples["time_s"] = rows["time_s"]
        for name, values in zip(SIGNAL_COLUMNS, signals.T, strict=True):
            samples[name] = values
        kept = samples[-len(self._ring) :]
        with self._changed:
            self._frames_added += len(samples)
            self._ring[self._newest_slots(len(kept))] = kept
            self._changed.notify_all()

    def latest(self) -> dict[str, float] | None:
        """Return the newest frame's fields by name, or None if no frame has come."""
        with self._changed:
            if not self._frames_added:
                return None
            (values,) = self._ring[self._newest_slots(1)].tolist()
        return dict(zip(("frame", "time_s", *SIGNAL_COLUMNS), values, strict=True))

    def read(self, wait_s: float = 0) -> NDArray[Any]:
        """Return the frames that have not been read, after waiting up to `wait_s` for one. Log any that are gone."""
        with self._changed:
            self._changed.wait_for(lambda: self._frames_added > self._frames_read, wait_s)
            first_unread = self._frames_read
            unread = self._frames_added - first_unread
            samples = self._ring[self._newest_slots(min(unread, len(self._ring)))]
            self._frames_read = self._frames_added
        missed = unread - len(samples)
        if missed:
            log.warning(
                "The signals of frames %d to %d were not read in time, and were dropped. Stored results have them.",
                first_unread,
                first_unread + missed - 1,
            )
        return samples

    def _newest_slots(self, count: int) -> NDArray[np.int_]:
        return np.arange(self._frames_added - count, self._frames_added) % len(self._ring)

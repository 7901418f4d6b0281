"""The last seconds of a live session, as the window draws them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event, EventState
from fleeting.analysis.pipeline import ROW, Update
from fleeting.app.review.traces import Traces
from fleeting.storage.columns import RowColumns

SHOWN_S = 8.0
ALIGNED = 64  # the first frame is a multiple of this, or the thinned curves would shimmer as they scroll


class LiveBuffer:
    def __init__(self, fps: float) -> None:
        self._fps, self._shown = fps, round((SHOWN_S + 0.2) * fps) + ALIGNED
        self._bytes, self._count = np.empty((3 * self._shown, ROW.itemsize), np.uint8), 0
        self.events: dict[int, Event] = {}  # by id, without those that were withdrawn or are long past

    @property
    def rows(self) -> NDArray[Any]:
        rows = self._bytes[max(0, self._count - self._shown) : self._count].reshape(-1).view(ROW)
        return rows[-rows["frame"][0] % ALIGNED :] if len(rows) > 2 * ALIGNED else rows

    def add(self, update: Update) -> None:
        for rows in update.rows:
            new = rows[-self._shown :].view(np.uint8).reshape(-1, ROW.itemsize)
            if self._count + len(new) > len(self._bytes):
                self._bytes[: self._shown], self._count = (
                    self._bytes[self._count - self._shown : self._count],
                    self._shown,
                )
            self._bytes[self._count : self._count + len(new)] = new
            self._count += len(new)
        if update.events:
            since_s = max(event.offset_s for event in update.events) - 2 * SHOWN_S
            events = self.events | {event.id: event for event in update.events}
            self.events = {
                n: e for n, e in events.items() if e.state is not EventState.WITHDRAWN and e.offset_s > since_s
            }

    def traces(self) -> Traces:
        columns = RowColumns(self.rows)
        return Traces(columns.times_s, columns.statuses, self._fps, columns)

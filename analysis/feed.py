"""Gives a pipeline only the frames that are worth analysing, and answers with a row for every frame all the same."""

from array import array
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.face.lock import FaceSelector
from fleeting.analysis.pipeline import ROW, Pipeline, Update
from fleeting.analysis.status import Status
from fleeting.camera.chunk import FaceSelection, without_pixels
from fleeting.camera.sieve import FilteredChunk


class DuplicateSkipper:
    """A frame that is held takes the row of the one before it. Frame numbers, in and out, are the file's."""

    def __init__(
        self, make_pipeline: Callable[[], Pipeline], choices: list[FaceSelection], picker: FaceSelector | None
    ) -> None:
        self._make, self.choices, self._picker = make_pipeline, list(choices), picker
        self._pipeline: Pipeline | None = None
        self._times_s, self._held = array("d"), bytearray()  # of every frame
        self._causes = np.empty(0, np.int8)  # of the pipeline's frames that have no row yet: why they had no pixels
        self._fed = self._answered = 0  # frames that the pipeline has had, and frames of the file that have their rows
        self._last, self._any_held = np.zeros((1, ROW.itemsize), np.uint8), False

    @property
    def held(self) -> NDArray[np.bool_]:
        return np.array(self._held, bool)

    def push(self, sifted: FilteredChunk) -> Update:
        self._pipeline = pipeline = self._pipeline or self._make()
        chunk, first, updates = sifted.chunk, len(self._held), []
        numbers = first + np.flatnonzero(~sifted.held)
        self._times_s.frombytes(sifted.times_s.tobytes())
        self._held += sifted.held.tobytes()
        self._any_held |= len(numbers) < len(sifted.held)
        causes, unseen = np.full(len(numbers), Status.FROZEN * sifted.frozen, np.int8), 0
        if self._picker and chunk.pixels.size:
            unseen, point = self._picker.pick(chunk)
            causes[:unseen] = self._picker.status
            if point:
                self.choices, self._picker = [FaceSelection(int(numbers[unseen]), *point)], None
        for choice in self.choices:
            if first <= choice.frame < len(self._held):
                pipeline.choices.append(choice._replace(frame=self._fed + int(np.searchsorted(numbers, choice.frame))))
        self._causes, self._fed = np.append(self._causes, causes), self._fed + len(numbers)
        if unseen:
            updates.append(pipeline.push(replace(chunk.part(slice(unseen)), pixels=without_pixels(unseen))))
        if unseen < len(numbers):
            updates.append(pipeline.push(chunk.part(slice(unseen, None))))
        return self._restored(updates)

    def finish(self) -> Update:
        pipeline, self._pipeline = self._pipeline, None
        return self._restored([pipeline.finish()] if pipeline else [])

    def _restored(self, updates: list[Update]) -> Update:
        parts, events = [rows for u in updates for rows in u.rows], [event for u in updates for event in u.events]
        for rows in parts:
            causes, self._causes = self._causes[: len(rows)], self._causes[len(rows) :]
            rows["status"][causes > 0] = causes[causes > 0]
        if not self._any_held:
            self._answered += sum(map(len, parts))
            self._last = parts[-1][-1:].view(np.uint8)[None] if parts else self._last
            return Update(parts, events)
        made = np.concatenate([self._last, *(rows.view(np.uint8).reshape(-1, ROW.itemsize) for rows in parts)])
        origins = np.cumsum(~np.array(self._held[self._answered :], bool))
        rows = made[origins[origins < len(made)]].reshape(-1).view(ROW)
        rows["frame"] = self._answered + np.arange(len(rows))
        rows["time_s"] = self._times_s[self._answered : self._answered + len(rows)]
        self._last, self._answered = made[-1:], self._answered + len(rows)
        return Update([rows] * bool(len(rows)), list(map(self._renumbered, events)))

    def _renumbered(self, event: Event) -> Event:
        times_s, nearest = np.frombuffer(self._times_s), dict[str, Any]()
        for name in "onset", "apex", "offset":
            time_s = getattr(event, f"{name}_s")
            first = max(0, int(np.searchsorted(times_s, time_s)) - 1)
            nearest[f"{name}_frame"] = first + int(np.abs(times_s[first : first + 2] - time_s).argmin())
        return replace(event, **nearest)

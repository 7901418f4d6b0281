"""Runs one stored source through the pipeline."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from fleeting.analysis.pipeline import Update
from fleeting.analysis.tally import Tally
from fleeting.app.tools import Tools
from fleeting.camera.chunk import Choice, Source
from fleeting.camera.read_ahead import read_ahead
from fleeting.camera.recording import Recording
from fleeting.storage.results_folder import ResultsWriter


class Job:
    def __init__(self, tools: Tools, source: Source, choices: list[Choice] | None = None) -> None:
        """A recording is analysed as its session was, apart from what is given."""
        if isinstance(source, Recording):
            tools, choices = tools.like(source), choices or source.choices
        self._tools, self._source, self._choices = tools, source, choices or []
        self._tally, self._started = Tally(source.fps), time.perf_counter()

    def updates(self) -> Generator[Update, None, None]:
        pipeline = self._tools.pipeline(self._source.fps)
        pipeline.choices.extend(self._choices)
        with closing(read_ahead(self._source.chunks())) as chunks:
            for chunk in chunks:
                yield self._tally.count(pipeline.push(chunk))
        yield self._tally.count(pipeline.finish())

    def write(self, folder: Path, on_progress: Callable[[int], None] = lambda _: None) -> dict[str, Any]:
        with ResultsWriter(folder, self.account()) as writer, closing(self.updates()) as updates:
            for update in updates:
                writer.append(update)
                on_progress(self._tally.frames)
            run = self.account()
            writer.complete(run, self._source)
        return run

    def account(self) -> dict[str, Any]:
        return self._tools.account(self._source, self._tally, self._choices, time.perf_counter() - self._started)

"""Runs one stored source through the pipeline."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fleeting.analysis.coverage import RunStatistics
from fleeting.analysis.pipeline import DuplicateSkipper, Update
from fleeting.analysis.tracking.identity import FaceSelector
from fleeting.app.engine import Engine
from fleeting.app.report.results import write_report
from fleeting.app.report.thumbnails import ThumbnailCollector
from fleeting.camera.chunk import FaceSelection, Source, prefetch
from fleeting.camera.files.duplicates import DuplicateDetector, unfiltered
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.recording import Recording
from fleeting.camera.files.retiming import SHARED_FPS
from fleeting.camera.files.stack import ArraySource, StackSource
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.results_writer import ResultsWriter
from fleeting.storage.run_info import RunInfo


class AnalysisJob:
    def __init__(
        self,
        engine: Engine,
        source: Source,
        choices: list[FaceSelection] | None = None,
        take: InputOptions | None = None,
    ) -> None:
        """A recording is analysed as its session was, apart from what is given. The source is already at `take`'s
        rate and rotation.
        """
        self._take = take = take or InputOptions()
        if not choices and "," in take.face:
            choices = [FaceSelection(0, *map(float, take.face.split(",")))]
        picks = not choices and take.face != "largest"
        if isinstance(source, Recording):
            engine = engine.like(source)
            choices = choices or ([] if picks else source.choices)
        self._engine = engine
        self._source = source
        fps = source.fps / source.about.get("saved_every", 1)
        self._sieve = sieve = DuplicateDetector(take.chunks(source), fps)
        picker = FaceSelector(engine.landmarker, engine.settings, take.face) if picks else None
        self._feed = DuplicateSkipper(lambda: engine.pipeline(sieve.fps), choices or [], picker)
        self._statistics = RunStatistics(fps, take.start)
        self._started = time.perf_counter()
        self._stills: ThumbnailCollector | None = None

    def updates(self) -> Generator[Update, None, None]:
        # A camera's own frames go in as they did live, so that the analysis of a session repeats it.
        recorded = isinstance(self._source, Recording)
        with closing(
            prefetch(map(unfiltered, self._take.chunks(self._source)) if recorded else iter(self._sieve))
        ) as parts:
            for filtered in parts:
                update = self._statistics.count(self._feed.push(filtered))
                if self._stills:
                    self._stills.see(filtered, update)
                yield update
        yield self._statistics.count(update := self._feed.finish())
        if self._stills:
            self._stills.see(None, update)

    def write(
        self, folder: Path, on_progress: Callable[[int], None] = lambda _: None, pictures: bool = True
    ) -> RunInfo:
        if pictures and not isinstance(self._source, ArraySource | StackSource):
            self._stills = ThumbnailCollector()
        with ResultsWriter(folder, self.account()) as writer, closing(self.updates()) as updates:
            for update in updates:
                writer.append(update)
                on_progress(self._statistics.frames)
            run = self.account().updated(pictures=bool(pictures))
            kept = self._stills.kept if self._stills else {}
            self._stills = None
            writer.complete(run, self._source, **self.columns())
        write_report(
            ResultsFolder.open(folder), kept=kept, film=self._source if isinstance(self._source, ArraySource) else None
        )
        return run

    def columns(self) -> dict[str, NDArray[Any]]:
        return {} if isinstance(self._source, Recording) else {"repeated": self._feed.held}

    def account(self) -> RunInfo:
        run = self._engine.account(
            self._source, self._statistics, self._feed.choices, time.perf_counter() - self._started
        )
        if (
            self._statistics.blinks_slowed
            and self._source.fps <= SHARED_FPS
            and not isinstance(self._source, Recording)
        ):
            run = run.updated(retimed=run.retimed or "its blinks are several times too slow")
        return run.updated(options=asdict(self._take), fps_analysed=self._sieve.fps, **asdict(self._sieve.found))

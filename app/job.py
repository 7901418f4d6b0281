"""Runs one file, array or recording through the pipeline, and writes its results folder."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fleeting.analysis.coverage import RunStatistics
from fleeting.analysis.pipeline import DuplicateSkipper, Pipeline, Update
from fleeting.analysis.tracking.identity import FaceSelector
from fleeting.app.engine import Engine
from fleeting.app.report.results import write_report
from fleeting.app.report.thumbnails import ThumbnailCollector
from fleeting.camera.chunk import FaceSelection, Source, prefetch
from fleeting.camera.files.duplicates import DuplicateDetector, FilteredChunk, unfiltered
from fleeting.camera.files.options import RESTING_NEUTRAL, InputOptions, parse_stretch
from fleeting.camera.files.recording import Recording
from fleeting.camera.files.retiming import MAX_PHONE_EXPORT_FPS
from fleeting.camera.files.stack import ArraySource, StackSource
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.results_writer import ResultsWriter
from fleeting.storage.run_info import RunInfo
from fleeting.storage.signals import find_neutral_stretch
from fleeting.storage.tables import read_markers


class AnalysisJob:
    """The analysis of one source. Run it once, with either `updates` or `write`.

    `options` gives the time range and the face, and the source must have been opened at its rate and rotation.
    `face_selections`, if there are any, replace its face. A recording is analyzed as its session was, apart from what
    is given. A caller that wants only the events can turn off `with_signals`, which leaves the signals NaN.
    """

    def __init__(
        self,
        engine: Engine,
        source: Source,
        face_selections: list[FaceSelection] | None = None,
        options: InputOptions | None = None,
        *,
        with_signals: bool = True,
    ) -> None:
        if options is None:
            options = InputOptions()
        if with_signals:
            check_neutral(source, options)
        if isinstance(source, Recording):
            engine = engine.for_recording(source)
            options = options.for_recording(source.metadata)
        fps = source.fps / source.metadata.get("saved_every", 1)
        selections, selector = _choose_face(engine, source, face_selections, options.face)
        duplicates = DuplicateDetector(options.chunks(source), fps)

        self._engine = engine
        self._source = source
        self._options = options
        self._duplicates = duplicates
        self._skipper = DuplicateSkipper(
            lambda: _make_pipeline(engine, source, duplicates.fps, with_signals), selections, selector
        )
        self._statistics = RunStatistics(fps, options.start)
        self._started_s = time.perf_counter()
        self._thumbnails: ThumbnailCollector | None = None

    def updates(self) -> Generator[Update, None, None]:
        """Analyze the source, and yield the results as they come."""
        with closing(prefetch(self._filtered_chunks())) as chunks:
            for filtered in chunks:
                update = self._statistics.count(self._skipper.push(filtered))
                if self._thumbnails:
                    self._thumbnails.push(filtered, update)
                yield update
        last_update = self._statistics.count(self._skipper.finish())
        yield last_update
        if self._thumbnails:
            self._thumbnails.push(None, last_update)

    def write(
        self, folder: Path, on_progress: Callable[[int], None] = lambda _: None, pictures: bool = True
    ) -> RunInfo:
        """Analyze the source into a results folder, and return the content of its run.json.

        `on_progress` is called with the number of frames done. `pictures` is whether the report shows the face.
        """
        # The report can read any frame of a stack cheaply. From other sources, its frames are kept as they pass.
        if pictures and not isinstance(self._source, ArraySource | StackSource):
            self._thumbnails = ThumbnailCollector()
        with ResultsWriter(folder, self.run_info()) as writer, closing(self.updates()) as updates:
            for update in updates:
                writer.append(update)
                on_progress(self._statistics.frames)
            run = self.run_info().updated(pictures=bool(pictures))
            thumbnails = self._thumbnails.thumbnails if self._thumbnails else {}
            self._thumbnails = None
            run = writer.complete(run, self._source, **self.columns())
        array = self._source if isinstance(self._source, ArraySource) else None
        write_report(ResultsFolder.open(folder), thumbnails_made=thumbnails, reader=array)
        return run

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return the columns that this job adds to the table of frames."""
        if isinstance(self._source, Recording):
            return {}
        return {"repeated": self._skipper.is_duplicate}

    def run_info(self) -> RunInfo:
        """Return the content of run.json, for the frames that have been analyzed so far."""
        wall_s = time.perf_counter() - self._started_s
        run = self._engine.make_run_info(self._source, self._statistics, self._skipper.choices, wall_s)
        may_be_slow_motion = self._source.fps <= MAX_PHONE_EXPORT_FPS and not isinstance(self._source, Recording)
        if may_be_slow_motion and self._statistics.blinks_slowed and not run.retimed:
            run = run.updated(retimed="its blinks are several times too slow")
        return run.updated(
            options=asdict(self._options), fps_analysed=self._duplicates.fps, **asdict(self._duplicates.counts)
        )

    def _filtered_chunks(self) -> Iterator[FilteredChunk]:
        """Return the chunks, less duplicates. A recording's frames all go in, as they did live."""
        if isinstance(self._source, Recording):
            return map(unfiltered, self._options.chunks(self._source))
        return iter(self._duplicates)


def check_neutral(source: Source, options: InputOptions) -> None:
    """Refuse a neutral face that names an unknown marker, or that lies wholly outside what will be analyzed.

    The one that a session ran with is never refused, so that any session can be repeated.
    """
    if options.neutral in (None, RESTING_NEUTRAL):
        return
    markers = []
    if isinstance(source, Recording):
        if options.neutral == InputOptions().for_recording(source.metadata).neutral:
            return
        markers = read_markers(source.folder)
    elif parse_stretch(str(options.neutral)) is None:
        raise FleetingError(
            f"{source.name} is not a session, so it has no marker {options.neutral!r}. Give the neutral face as "
            "START-END in seconds, such as 0-2.5."
        )
    try:
        stretch = find_neutral_stretch(options.neutral, markers)
    except FleetingError as error:
        raise FleetingError(f"{source.name}: {error} Name another as the neutral face.") from error

    end_s = min(_expected_length_s(source), options.end or math.inf)
    if stretch is not None and (stretch.start_s >= end_s or stretch.end_s <= options.start):
        until = "its end" if math.isinf(end_s) else f"{end_s:g} s"
        raise FleetingError(
            f"The neutral face, {stretch.start_s:g} to {stretch.end_s:g} s, is outside {source.name}, which is "
            f"analysed from {options.start:g} s to {until}."
        )


def _expected_length_s(source: Source) -> float:
    """Return a source's length in capture time, or infinity if it does not state one."""
    if not source.frames_expected:
        return math.inf
    if isinstance(source, Recording):
        return float(source.records["time_s"][-1]) + 1 / source.fps
    saved_every: float = source.metadata.get("saved_every", 1)
    return (source.frames_expected + source.losses.frames_lost) * saved_every / source.fps


def _choose_face(
    engine: Engine, source: Source, selections: list[FaceSelection] | None, face: str
) -> tuple[list[FaceSelection], FaceSelector | None]:
    """Return the points at which faces were chosen, or else a selector if the face is named by its position."""
    if selections:
        return selections, None
    if "," in face:
        x, y = face.split(",")
        return [FaceSelection(0, float(x), float(y))], None
    if face != "largest":
        return [], FaceSelector(engine.landmarker, engine.settings, face)
    if isinstance(source, Recording):
        return source.face_selections, None
    return [], None


def _make_pipeline(engine: Engine, source: Source, fps: float, with_signals: bool) -> Pipeline:
    """Make a pipeline. For a recording, it starts a new segment wherever the session changed its backend."""
    pipeline = engine.make_pipeline(fps, with_signals=with_signals)
    if isinstance(source, Recording):
        pipeline.restarts.extend(change.frame for change in source.backend_changes)
    return pipeline

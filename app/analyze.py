"""`fleeting.analyze`."""

import warnings
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.settings import Settings
from fleeting.app import messages
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.camera.chunk import Source
from fleeting.camera.files.inputs import open_input, stem
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.stack import ArraySource
from fleeting.kernels.selection import BackendName
from fleeting.storage.result import Result
from fleeting.storage.results_reader import Results, ResultsFolder, ResultsInMemory
from fleeting.storage.results_writer import check_free


class NoFaceError(RuntimeError):
    """No frame could be measured, which is not the same as no events. `result.frames` has each frame's status."""

    result: Result


def analyze(
    path_or_array: str | PathLike[str] | NDArray[Any],
    fps: float | None = None,
    *,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    settings: Settings | None = None,
    model: str | PathLike[str] | None = None,
    backend: BackendName = "auto",
    start: float = 0.0,
    end: float | None = None,
    rotate: int = 0,
    face: str | int | tuple[float, float] = "largest",
    pictures: bool = True,
) -> Result:
    """Find and time the facial movements in a file, a folder of images, a session, or (T, H, W[, 3]) frames.

    `fps` is the capture rate: needed for an array, and for a file it overrides the timestamps. With `out`, results are
    also written to `out/<the file's stem>`, or `out/array`. The other options are those of the command.
    Lost frames, a truncated file and a clip that looks retimed raise a warning.
    """
    take = InputOptions(fps, start, end, rotate, ",".join(map(str, face)) if isinstance(face, tuple) else str(face))
    with ExitStack() as stack:
        source: Source
        if isinstance(path_or_array, str | PathLike):
            source = stored = open_input(Path(path_or_array), take.fps, take.rotate)
            stack.enter_context(stored)
        else:
            source = ArraySource(np.asarray(path_or_array), take.fps, take.rotate)
        job = AnalysisJob(Engine(backend, None if model is None else Path(model), settings), source, take=take)
        results: Results
        if out is None:
            updates = list(job.updates())
            results = ResultsInMemory(job.account(), updates, source, job.columns())
        else:
            folder = Path(out) / ("array" if isinstance(source, ArraySource) else stem(Path(source.name)))
            check_free(folder, overwrite)
            job.write(folder, pictures=pictures)
            results = ResultsFolder(folder)
    result = Result(results)
    if cause := messages.no_face(results.run):
        error = NoFaceError(cause)
        error.result = result
        raise error
    for note in messages.losses(results.run) + messages.retimed(results.run):
        warnings.warn(f"{source.name}: {note}", stacklevel=2)
    return result

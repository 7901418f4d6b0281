"""`fleeting.analyze`."""

import warnings
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.settings import Settings
from fleeting.app import summary
from fleeting.app.job import Job
from fleeting.app.tools import Tools
from fleeting.camera.array import ArraySource
from fleeting.camera.chunk import Source
from fleeting.camera.inputs import open_input, stem
from fleeting.kernels.backend import BackendName
from fleeting.storage.result import Result, in_memory, read_folder
from fleeting.storage.results_folder import check_free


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
) -> Result:
    """Find and time the facial movements in a video file, a session's folder, or (T, H, W[, 3]) grey or RGB frames.

    `fps` is the capture rate: needed for an array, and for a file it overrides the timestamps. With `out`, results are
    also written to `out/<the file's stem>`, or `out/array`. Lost frames and a truncated file raise a warning.
    """
    with ExitStack() as stack:
        source: Source
        if isinstance(path_or_array, str | PathLike):
            source = stored = open_input(Path(path_or_array), fps)
            stack.enter_context(stored)
        else:
            source = ArraySource(np.asarray(path_or_array), fps)
        job = Job(Tools(backend, None if model is None else Path(model), settings), source)
        if out is None:
            updates = list(job.updates())
            result = in_memory(job.account(), updates, source)
        else:
            folder = Path(out) / ("array" if isinstance(source, ArraySource) else stem(Path(source.name)))
            check_free(folder, overwrite)
            job.write(folder)
            result = read_folder(folder)
    if cause := summary.no_face(result.run):
        error = NoFaceError(cause)
        error.result = result
        raise error
    for note in summary.losses(result.run):
        warnings.warn(f"{source.name}: {note}", stacklevel=2)
    return result

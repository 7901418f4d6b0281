"""`fleeting.analyze`, which analyzes one input from Python."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.settings import Settings
from fleeting.app import messages
from fleeting.app.arguments import validate_flag, validate_path
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.camera.chunk import Source
from fleeting.camera.files.inputs import input_name, open_input
from fleeting.camera.files.options import FACE_CHOICES, InputOptions, validate_neutral
from fleeting.camera.files.stack import ArraySource
from fleeting.errors import FleetingError
from fleeting.kernels.selection import BackendName
from fleeting.storage.result import Result
from fleeting.storage.results_reader import Results, ResultsFolder, ResultsInMemory
from fleeting.storage.results_writer import check_free
from fleeting.validation import as_number


class NoFaceError(RuntimeError):
    """No frame could be measured. That is not the same as a face that made no movement.

    Attributes
    ----------
    result : Result
        The result of the analysis. The ``status`` column of ``result.frames`` says why each frame was not measured.
    """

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
    neutral: str | tuple[float, float] | None = None,
    eye_distance_mm: float | None = None,
    pictures: bool = True,
) -> Result:
    """Find and time the facial movements in one input.

    Any number may be a Python or a NumPy scalar.

    Parameters
    ----------
    path_or_array : path or ndarray
        A video file, a folder of numbered images, or a recorded session. Or the frames themselves, as uint8 or
        uint16: (T, H, W) grey or (T, H, W, 3) RGB.
    fps : float, optional
        The capture rate, in frames per second. An array needs it. For a file, it overrides the timestamps.
    out : path, optional
        If given, the results are also written to ``out/<the file's stem>``, or to ``out/array``.
    overwrite : bool, default False
        Whether to replace results that are already in that folder.
    settings : Settings, optional
        The settings of the analysis. By default, a recorded session uses those that it ran with.
    model : path, optional
        A model file made by `train`, in place of the default model.
    backend : {"auto", "cpu", "cuda"}, default "auto"
        Where to compute. "auto" uses a GPU only if it has passed a self-test.
    start : float, default 0
        Where to begin, in seconds of capture time. Frames keep the numbers and times that they have in the input.
    end : float, optional
        Where to stop, in seconds of capture time.
    rotate : {0, 90, 180, 270}, default 0
        Degrees to turn each frame clockwise, after the file's own rotation.
    face : {"largest", "left", "right"}, int or (x, y), default "largest"
        Which face to follow. A number counts faces from the left of the frame, starting at 1. A point is in pixels
        from the top left of the upright frame.
    neutral : str or (start, end), optional
        When the face is neutral, which is what the signals are measured from. Give seconds of capture time, as a pair
        or as ``"START-END"``. Or name a session's marker: the trial from ``start NAME`` to ``end NAME``, or else the
        2 s after the marker ``NAME``. ``"auto"`` is the face's resting level over the recording. That is the default,
        unless a recorded session ran with another. The choice changes no event.
    eye_distance_mm : float, optional
        The distance between the person's eyes, from 40 to 80 mm, which scales the signals. The default is 63, or what
        a recorded session ran with.
    pictures : bool, default True
        Whether the report that is written to `out` shows the face.

    Returns
    -------
    Result
        The events, the per-frame measurements, and a record of the run.

    Raises
    ------
    FleetingError
        If an argument has the wrong type or value, the input or the model cannot be read, or `out` already holds
        these results and `overwrite` is false.
    NoFaceError
        If no frame could be measured. The results are still written to `out`.
    OSError
        If the results cannot be written.

    Warns
    -----
    UserWarning
        If frames were lost, the file is truncated, the clip looks like retimed slow motion, or no face was
        measured in the `neutral` stretch, so that the resting level was used.
    """
    options = InputOptions(
        fps=fps,
        start=start,
        end=end,
        rotate=rotate,
        face=_face_to_text(face),
        neutral=validate_neutral(neutral),
        eye_distance_mm=eye_distance_mm,
    )
    out_folder = None if out is None else validate_path("out", out)
    model_file = None if model is None else validate_path("model", model)
    overwrite = validate_flag("overwrite", overwrite)
    pictures = validate_flag("pictures", pictures)
    _check_settings_type(settings)

    with ExitStack() as stack:
        source = _open_source(path_or_array, options, stack)
        job = AnalysisJob(Engine(backend, model_file, settings), source, options=options)
        results: Results
        if out_folder is None:
            updates = list(job.updates())
            results = ResultsInMemory(job.run_info(), updates, source, job.columns())
        else:
            name = "array" if isinstance(source, ArraySource) else input_name(Path(source.name))
            folder = out_folder / name
            check_free(folder, overwrite)
            job.write(folder, pictures=pictures)
            results = ResultsFolder(folder)

    result = Result(results)
    cause = messages.explain_no_face(results.run)
    if cause:
        error = NoFaceError(cause)
        error.result = result
        raise error
    run = results.run
    notes = messages.list_loss_warnings(run) + messages.list_retiming_warnings(run)
    for message in notes + messages.list_neutral_warnings(run):
        warnings.warn(f"{source.name}: {message}", stacklevel=2)
    return result


def _face_to_text(face: object) -> str:
    """Write a choice of face as the command line takes it, such as "left", "2" or "150,200"."""
    if isinstance(face, str):
        return face
    number = as_number(face)
    if number is not None and number % 1 == 0:
        return str(int(number))
    point = face.tolist() if isinstance(face, np.ndarray) else face
    if isinstance(point, tuple | list) and len(point) == 2:
        x, y = point
        return f"{x!s},{y!s}"
    raise FleetingError(f"face must be {FACE_CHOICES}; not {face!r}.")


def _check_settings_type(settings: object) -> None:
    """Refuse anything but None, a `Settings`, or a mapping of its names, such as ``result.run["settings"]``."""
    if settings is None or isinstance(settings, Settings):
        return
    if not isinstance(settings, Mapping) or not all(isinstance(name, str) for name in settings):
        raise FleetingError(f"settings must be a fleeting.Settings, not {settings!r}.")


def _open_source(path_or_array: object, options: InputOptions, stack: ExitStack) -> Source:
    """Open a path or wrap an array. `stack` closes whatever is opened."""
    if isinstance(path_or_array, str | PathLike):
        stored = open_input(validate_path("path_or_array", path_or_array), options.fps, options.rotate)
        stack.enter_context(stored)
        return stored
    try:
        frames = np.asarray(path_or_array)
    except (TypeError, ValueError) as error:  # such as frames of different sizes, or an array on a GPU
        raise FleetingError(f"path_or_array must be a path or a NumPy array of frames: {error}") from error
    if frames.ndim == 0:
        raise FleetingError(f"path_or_array must be a path or a NumPy array of frames, not {path_or_array!r}.")
    return ArraySource(frames, options.fps, options.rotate)

"""`fleeting analyze`: files in, results folders out."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from fleeting.analysis.settings import Settings
from fleeting.app import summary
from fleeting.app.job import Job, Tools
from fleeting.app.terminal import complain, progress, say
from fleeting.camera.chunk import SourceError
from fleeting.camera.video import VideoFile
from fleeting.storage.files import StorageError
from fleeting.storage.results_folder import check_free


def announced_tools(backend: str = "auto", model: Path | None = None, settings: Settings | None = None) -> Tools:
    tools = Tools(backend, model, settings, say)
    say(f"Backend: {tools.backend.name} ({tools.backend_reason})")
    return tools


def analyze_file(tools: Tools, video: VideoFile, folder: Path) -> bool:
    """False if no face could be measured."""
    with progress(folder.name, video.frames_expected, " (a first run compiles its kernels)") as show:
        run = Job(tools, video).write(folder, show)
    if cause := summary.no_face(run):
        complain(cause)
    else:
        say(f"{video.name}: {summary.findings(run)} -> {folder}")
    for note in summary.losses(run) + summary.hidden_regions(run):
        say(f"  {note}")
    return cause is None


def analyze_files(
    make_tools: Callable[[], Tools], paths: list[Path], out: Path, fps: float | None, overwrite: bool
) -> bool:
    """Goes on past a bad file, and returns whether all went well. Nothing is loaded until a file has opened."""
    tools, succeeded = cache(make_tools), 0
    for path in paths:
        try:
            check_free(out / path.stem, overwrite)
            video = VideoFile(path, fps)
        except (SourceError, StorageError, OSError) as error:
            complain(error)
            continue
        with video:
            try:
                succeeded += analyze_file(tools(), video, out / path.stem)
            except SourceError as error:
                complain(error)
    return succeeded == len(paths)

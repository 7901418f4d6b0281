"""Opens whatever holds stored frames."""

from pathlib import Path

from fleeting.camera.recording import Recording, is_recording
from fleeting.camera.video import VideoFile

Stored = VideoFile | Recording


def open_input(path: Path, fps: float | None = None) -> Stored:
    return Recording(path, fps) if is_recording(path) else VideoFile(path, fps)


def stem(path: Path) -> str:
    """What an input's results folder is called."""
    return path.resolve().name if path.is_dir() else path.stem

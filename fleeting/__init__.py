"""Finds and times facial micro-expressions in high-speed video.

`analyze` reads a video and `Session` a camera. `load` and `export` work on their results, and `train` and `evaluate` on
a corpus. `hog3d`, `lbp_top` and `tim` are the descriptors by themselves. A user's mistake raises `FleetingError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleeting.analysis.events import Event
    from fleeting.analysis.settings import Settings
    from fleeting.app.analyze import NoFaceError, analyze
    from fleeting.app.exports.export import export
    from fleeting.app.live.session import Session
    from fleeting.app.live.threads import SessionError
    from fleeting.app.training.api import evaluate, train
    from fleeting.errors import FleetingError
    from fleeting.kernels.hog3d.descriptor import hog3d
    from fleeting.kernels.lbp_top import lbp_top
    from fleeting.kernels.tim import tim
    from fleeting.storage.result import Result, load

__version__ = "0.1.0"

__all__ = [
    "Event",
    "FleetingError",
    "NoFaceError",
    "Result",
    "Session",
    "SessionError",
    "Settings",
    "analyze",
    "evaluate",
    "export",
    "hog3d",
    "lbp_top",
    "load",
    "tim",
    "train",
]

# The module that defines each public name.
_MODULES = {
    "Event": "analysis.events",
    "FleetingError": "errors",
    "NoFaceError": "app.analyze",
    "Result": "storage.result",
    "Session": "app.live.session",
    "SessionError": "app.live.threads",
    "Settings": "analysis.settings",
    "analyze": "app.analyze",
    "evaluate": "app.training.api",
    "export": "app.exports.export",
    "hog3d": "kernels.hog3d.descriptor",
    "lbp_top": "kernels.lbp_top",
    "load": "storage.result",
    "tim": "kernels.tim",
    "train": "app.training.api",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `fleeting --help` loads neither Numba nor pandas."""
    if name not in _MODULES:
        raise AttributeError(f"module 'fleeting' has no attribute {name!r}")
    return getattr(import_module(f"fleeting.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

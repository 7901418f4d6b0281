"""Finds and times facial micro-expressions in high-speed video."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleeting.analysis.settings import Settings
    from fleeting.app.analyze import NoFaceError, analyze
    from fleeting.app.exports.export import export
    from fleeting.app.live.session import Session
    from fleeting.app.live.threads import SessionError
    from fleeting.kernels.hog3d.descriptor import hog3d
    from fleeting.kernels.lbp_top import lbp_top
    from fleeting.kernels.tim import tim
    from fleeting.storage.result import Result, load

__version__ = "0.1.0"

__all__ = [
    "NoFaceError",
    "Result",
    "Session",
    "SessionError",
    "Settings",
    "analyze",
    "export",
    "hog3d",
    "lbp_top",
    "load",
    "tim",
]

_HOMES = {
    "NoFaceError": "app.analyze",
    "Result": "storage.result",
    "Session": "app.live.session",
    "SessionError": "app.live.threads",
    "Settings": "analysis.settings",
    "analyze": "app.analyze",
    "export": "app.exports.export",
    "hog3d": "kernels.hog3d.descriptor",
    "lbp_top": "kernels.lbp_top",
    "load": "storage.result",
    "tim": "kernels.tim",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `fleeting --help` loads neither Numba nor pandas."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fleeting' has no attribute {name!r}")
    return getattr(import_module(f"fleeting.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Reads and writes model files.

A model file is one .npz, with nothing pickled in it. It holds the classifier's arrays, and a JSON text called "header".
Each method says what its own arrays and header entries are: see `fleeting.analysis.methods.registry`.
"""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from fleeting.analysis.methods.registry import METHODS
from fleeting.analysis.spotter import TrainedModel
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, atomic_write, check_version

FORMAT_VERSION = 1
DEFAULT_MODEL = Path(__file__).with_name("default_model.npz")
MAX_BYTES = 1 << 30  # of the file, and of its contents once unpacked

# A damaged or foreign file can make zipfile, NumPy, json or a classifier's own checks raise any of these.
_DAMAGE_ERRORS = (
    OSError,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def save_model(path: Path, model: TrainedModel) -> None:
    """Write a model file, replacing any that is there."""
    method = model.classifier.method
    classifier_header, arrays = METHODS[method].to_arrays(model.classifier)
    header = {
        "format_version": FORMAT_VERSION,
        "method": method,
        **classifier_header,
        "settings": model.settings,
        "training": model.training,
        "false_alarms_a_minute": model.false_alarms_per_minute,
        "measured_on": model.measured_on,
    }
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, header=json.dumps(header), **arrays)


def load_model(path: Path = DEFAULT_MODEL) -> tuple[TrainedModel, str]:
    """Return the model in a file, and the file's SHA-256. Raise StorageError if it cannot be used."""
    try:
        _check_size(path)
        content = path.read_bytes()
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            header = dict(json.loads(str(arrays["header"])))
            check_version(path, header.get("format_version"), FORMAT_VERSION)
            model = _build_model(header, arrays)
    except StorageError:
        raise
    except _DAMAGE_ERRORS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StorageError(f"{path} cannot be used as a model: {cause}. Leave --model out for the default.") from error
    return model, hashlib.sha256(content).hexdigest()


def _check_size(path: Path) -> None:
    """Refuse a file that is too large, before any of it is unpacked."""
    with zipfile.ZipFile(path) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
    if max(path.stat().st_size, unpacked_bytes) > MAX_BYTES:
        raise FleetingError(f"it is over {MAX_BYTES >> 20} MB")


def _build_model(header: dict[str, Any], arrays: Mapping[str, Any]) -> TrainedModel:
    method = header["method"]
    if not isinstance(method, str) or method not in METHODS:
        raise FleetingError(f"its method is {method!r}")
    return TrainedModel(
        classifier=METHODS[method].from_arrays(header, arrays),
        settings=header["settings"],
        training=header["training"],
        false_alarms_per_minute=header["false_alarms_a_minute"],
        measured_on=header["measured_on"],
    )

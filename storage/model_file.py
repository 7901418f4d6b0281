"""Classifier files: NumPy arrays and a JSON header in one .npz, with nothing pickled."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from fleeting.analysis.methods.pfister.classifiers import Forest, Svm
from fleeting.analysis.methods.pfister.spotter import PfisterClassifier, Stage
from fleeting.analysis.methods.polikovsky.spotter import PolikovskyClassifier
from fleeting.analysis.methods.window.network import Weights
from fleeting.analysis.methods.window.spotter import WindowClassifier
from fleeting.analysis.spotter import Classifier, TrainedModel
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, atomic_write, check_version

FORMAT_VERSION = 1
DEFAULT_MODEL = Path(__file__).with_name("default_model.npz")
MAX_BYTES = 1 << 30
_MATRICES = ("entry", "windows", "mixes", "exit")
_MACHINES: dict[str, type[Svm] | type[Forest]] = {"Svm": Svm, "Forest": Forest}
_ACCOUNT = [field.name for field in fields(TrainedModel)][1:]
_DAMAGE = (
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


def _taken_apart(classifier: Classifier) -> tuple[dict[str, Any], dict[str, Any]]:
    """What goes in the header, and the arrays."""
    if isinstance(classifier, WindowClassifier):
        network = classifier.network
        header = {"dilations": network.dilations, "calibration": network.calibration, "labels": classifier.labels}
        return header, {name: m.astype(np.float16) for name, m in zip(_MATRICES, network.matrices, strict=True)}
    if isinstance(classifier, PolikovskyClassifier):
        arrays = {"reach": classifier.reach, "clusters": classifier.clusters, "planes": classifier.planes}
        return {"tags": classifier.tags, "labels": classifier.labels}, arrays
    assert isinstance(classifier, PfisterClassifier)
    stages = [{"tim": s.length, "classes": s.classes, "machine": type(s.machine).__name__} for s in classifier.stages]
    return {"window_s": classifier.window_s, "stages": stages, "classes_are_units": classifier.classes_are_units}, {
        f"phase{phase}_{name}": array
        for phase, stage in enumerate(classifier.stages, 1)
        for name, array in (vars(stage.machine) | {"support": stage.support}).items()
    }


def _put_together(header: dict[str, Any], arrays: Mapping[str, Any]) -> Classifier:
    if header["method"] == PfisterClassifier.method:
        stages = []
        for phase, stage in enumerate(header["stages"], 1):
            kind = _MACHINES[stage["machine"]]
            machine = kind(*(arrays[f"phase{phase}_{field.name}"] for field in fields(kind)))
            classes = tuple(map(str, stage["classes"]))
            stages.append(Stage(int(stage["tim"]), classes, machine, arrays[f"phase{phase}_support"]))
        return PfisterClassifier(float(header["window_s"]), tuple(stages), bool(header["classes_are_units"]))
    labels = {str(found): str(label) for found, label in header["labels"].items()}
    if header["method"] == PolikovskyClassifier.method:
        return PolikovskyClassifier(
            tuple(map(str, header["tags"])), arrays["reach"], arrays["clusters"], arrays["planes"], labels
        )
    if header["method"] != WindowClassifier.method:
        raise FleetingError(f"its method is {header['method']!r}")
    entry, windows, mixes, exit = (np.ascontiguousarray(arrays[name], np.float32) for name in _MATRICES)
    slope, offset = map(float, header["calibration"])
    return WindowClassifier(
        Weights(entry, windows, mixes, exit, tuple(map(int, header["dilations"])), (slope, offset)), labels
    )


def save_model(path: Path, model: TrainedModel) -> None:
    own, arrays = _taken_apart(model.classifier)
    header = {"format_version": FORMAT_VERSION, "method": model.classifier.method, **own}
    header |= {name: getattr(model, name) for name in _ACCOUNT}
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, header=json.dumps(header), **arrays)


def load_model(path: Path = DEFAULT_MODEL) -> tuple[TrainedModel, str]:
    """The model, and its file's SHA-256."""
    try:
        with zipfile.ZipFile(path) as archive:
            if max(path.stat().st_size, sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
                raise FleetingError(f"it is over {MAX_BYTES >> 20} MB")
        content = path.read_bytes()
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            header = dict(json.loads(str(arrays["header"])))
            check_version(path, header.get("format_version"), FORMAT_VERSION)
            model = TrainedModel(_put_together(header, arrays), *(header[name] for name in _ACCOUNT))
    except StorageError:
        raise
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StorageError(f"{path} cannot be used as a model: {cause}. Leave --model out for the default.") from error
    return model, hashlib.sha256(content).hexdigest()

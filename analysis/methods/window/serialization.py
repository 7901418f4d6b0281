"""Converts a `WindowClassifier` to and from the header and arrays of a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fleeting.analysis.methods.window.network import Weights
from fleeting.analysis.methods.window.spotter import WindowClassifier

_MATRIX_NAMES = ("entry", "windows", "mixes", "exit")  # in the file, in the order of `Weights.matrices`


def to_arrays(classifier: WindowClassifier) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the classifier's entries for the header, and its matrices by name, in half precision."""
    weights = classifier.network
    header = {"dilations": weights.dilations, "calibration": weights.calibration, "labels": classifier.labels}
    arrays = {name: matrix.astype(np.float16) for name, matrix in zip(_MATRIX_NAMES, weights.matrices, strict=True)}
    return header, arrays


def from_arrays(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> WindowClassifier:
    """Rebuild a classifier from what `to_arrays` gave."""
    matrices = {name: np.ascontiguousarray(arrays[name], np.float32) for name in _MATRIX_NAMES}
    slope, offset = header["calibration"]
    weights = Weights(
        entry=matrices["entry"],
        windows=matrices["windows"],
        mixes=matrices["mixes"],
        exit=matrices["exit"],
        dilations=tuple(map(int, header["dilations"])),
        calibration=(float(slope), float(offset)),
    )
    labels = {str(units): str(label) for units, label in header["labels"].items()}
    return WindowClassifier(weights, labels)

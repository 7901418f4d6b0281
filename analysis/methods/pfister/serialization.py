"""Converts a `PfisterClassifier` to and from the header and arrays of a model file."""

from collections.abc import Mapping
from typing import Any

from fleeting.analysis.methods.pfister.classifiers import Forest, Svm
from fleeting.analysis.methods.pfister.spotter import PfisterClassifier, Stage
from fleeting.errors import FleetingError


def _machine_to_arrays(machine: Svm | Forest) -> tuple[str, dict[str, Any]]:
    """Return the name of the machine's kind, and its arrays by name. These names are part of the file format."""
    if isinstance(machine, Svm):
        return "Svm", {
            "weights": machine.weights,
            "coefficients": machine.coefficients,
            "intercepts": machine.intercepts,
        }
    return "Forest", {
        "roots": machine.roots,
        "features": machine.features,
        "thresholds": machine.thresholds,
        "children": machine.children,
        "shares": machine.class_fractions,
    }


def _machine_from_arrays(kind: str, arrays: Mapping[str, Any], prefix: str) -> Svm | Forest:
    if kind == "Svm":
        return Svm(
            weights=arrays[f"{prefix}weights"],
            coefficients=arrays[f"{prefix}coefficients"],
            intercepts=arrays[f"{prefix}intercepts"],
        )
    if kind == "Forest":
        return Forest(
            roots=arrays[f"{prefix}roots"],
            features=arrays[f"{prefix}features"],
            thresholds=arrays[f"{prefix}thresholds"],
            children=arrays[f"{prefix}children"],
            class_fractions=arrays[f"{prefix}shares"],
        )
    raise FleetingError(f"its machine is {kind!r}")


def to_arrays(classifier: PfisterClassifier) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the classifier's entries for the header, and its arrays by name."""
    stages = []
    arrays = {}
    for number, stage in enumerate(classifier.stages, 1):
        kind, machine_arrays = _machine_to_arrays(stage.machine)
        stages.append({"tim": stage.tim_length, "classes": stage.classes, "machine": kind})
        for name, array in machine_arrays.items():
            arrays[f"phase{number}_{name}"] = array
        arrays[f"phase{number}_support"] = stage.support
    header = {"window_s": classifier.window_s, "stages": stages, "classes_are_units": classifier.classes_are_units}
    return header, arrays


def from_arrays(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> PfisterClassifier:
    """Rebuild a classifier from what `to_arrays` gave."""
    stages = []
    for number, entry in enumerate(header["stages"], 1):
        stage = Stage(
            tim_length=int(entry["tim"]),
            classes=tuple(map(str, entry["classes"])),
            machine=_machine_from_arrays(entry["machine"], arrays, f"phase{number}_"),
            support=arrays[f"phase{number}_support"],
        )
        stages.append(stage)
    return PfisterClassifier(float(header["window_s"]), tuple(stages), bool(header["classes_are_units"]))

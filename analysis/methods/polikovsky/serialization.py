"""Converts a `PolikovskyClassifier` to and from the header and arrays of a model file."""

from collections.abc import Mapping
from typing import Any

from fleeting.analysis.methods.polikovsky.spotter import PolikovskyClassifier


def to_arrays(classifier: PolikovskyClassifier) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the classifier's entries for the header, and its arrays by name."""
    header = {"tags": classifier.tags, "labels": classifier.labels}
    arrays = {"reach": classifier.regions_per_tag, "clusters": classifier.clusters, "planes": classifier.planes}
    return header, arrays


def from_arrays(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> PolikovskyClassifier:
    """Rebuild a classifier from what `to_arrays` gave."""
    return PolikovskyClassifier(
        tags=tuple(map(str, header["tags"])),
        regions_per_tag=arrays["reach"],
        clusters=arrays["clusters"],
        planes=arrays["planes"],
        labels={str(tag): str(label) for tag, label in header["labels"].items()},
    )

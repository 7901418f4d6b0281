"""The file that holds a user's regions of interest."""

import json

import pytest

from fleeting.analysis.face.regions import DEFAULT_REGIONS
from fleeting.storage.config import load_regions, save_regions


@pytest.mark.parametrize("half_width", [40, pytest.param(10**400, id="too large for a float")])
def test_a_regions_file_is_checked(tmp_path, half_width):
    path = tmp_path / "regions.json"
    save_regions(path, DEFAULT_REGIONS)
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content), "utf-16")
    assert load_regions(path) == DEFAULT_REGIONS

    content["regions"]["chin"]["half_width"] = half_width
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=r"half sizes from 0\.05"):
        load_regions(path)

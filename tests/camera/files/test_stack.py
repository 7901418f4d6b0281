import warnings

import numpy as np
import pytest

from benchmarks import formats
from fleeting.camera.chunk import SourceError
from fleeting.camera.files.inputs import open_input
from tests.camera.files.reading import PIXELS_12_BIT, read


def test_an_npy_file_is_frames_and_never_objects(tmp_path):
    np.save(tmp_path / "a.npy", PIXELS_12_BIT)
    np.save(tmp_path / "b.npy", np.array([{}, {}]))
    np.testing.assert_array_equal(read(tmp_path / "a.npy", 100, rotate=90).pixels, np.rot90(PIXELS_12_BIT, -1, (1, 2)))
    with pytest.raises(SourceError, match="cannot be read"):
        open_input(tmp_path / "b.npy", 100)


@pytest.mark.parametrize("name", ["Phantom", "StreamPix", "TIFF, 10 bits packed"])
def test_a_stack_that_is_damaged_at_random_gives_frames_or_a_clear_error(tmp_path, name):
    form = formats.FORMS[name]
    random = np.random.default_rng(1)
    path = tmp_path / form.file
    form.save(path, (PIXELS_12_BIT[:8] >> 4).astype(np.uint8), 100)
    content = np.fromfile(path, np.uint8)
    read_in_full = 0
    for _ in range(60):
        copy = content[: random.integers(len(content) // 2, 2 * len(content))].copy()
        copy[random.integers(min(len(copy), random.choice([90, 900, 10**6])), size=3)] = random.integers(256, size=3)
        copy.tofile(path)
        try:
            with warnings.catch_warnings(action="ignore"), open_input(path, 100) as source:
                if sum(len(chunk.ids) for chunk in source.chunks()) == source.frames_expected:
                    read_in_full += 1
        except SourceError as error:
            assert form.file in str(error)
    assert read_in_full

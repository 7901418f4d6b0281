import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.camera.chunk import ROTATIONS, Chunk, Orientation, prefetch

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 40, 50), np.uint8)


def one_frame_chunk(pixels, **fields):
    return Chunk(pixels, times_s=np.zeros(1), ids=np.zeros(1), gaps=np.zeros(1), **fields)


@pytest.mark.parametrize("degrees", ROTATIONS)
def test_rotation_is_clockwise(degrees):
    pixels = np.arange(6, dtype=np.uint8).reshape(1, 2, 3)
    turned = one_frame_chunk(pixels, bit_depth=8, orientation=ROTATIONS[degrees]).upright()
    assert np.array_equal(turned[0], np.rot90(pixels[0], -degrees // 90))


@pytest.mark.parametrize(("mosaic", "red_at"), [("RG", (0, 0)), ("GR", (0, 1)), ("GB", (1, 0)), ("BG", (1, 1))])
def test_a_mosaic_becomes_its_brightness(mosaic, red_at):
    pixels = np.zeros((1, 8, 8), np.uint16)
    pixels[0, red_at[0] :: 2, red_at[1] :: 2] = 1000
    assert one_frame_chunk(pixels, bit_depth=12, mosaic=mosaic).upright() == pytest.approx(299, abs=1)


@given(st.builds(Orientation, st.booleans(), st.booleans(), st.booleans()), st.sampled_from(list(ROTATIONS)))
def test_a_turn_comes_after_the_files_own_orientation(own, degrees):
    expected = np.rot90(own.upright(PIXELS)[0], -degrees // 90)
    out = np.empty(expected.shape, np.uint8)
    assert own.turned(degrees).copy_upright(PIXELS[0], out)
    np.testing.assert_array_equal(out, expected)


def test_an_error_in_the_reader_reaches_the_caller():
    def chunks():
        yield "first"
        raise OSError("the disk went away")

    reader = prefetch(chunks())
    assert next(reader) == "first"
    with pytest.raises(OSError, match="went away"):
        next(reader)

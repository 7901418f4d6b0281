import cv2
import numpy as np
import pytest
from PIL import Image

from fleeting.camera.chunk import Losses, SourceError
from fleeting.camera.files.images import find_numbered_images
from fleeting.camera.files.inputs import open_input
from tests.camera.files.reading import read

PIXELS = np.random.default_rng(0).integers(0, 256, (100, 40, 50), np.uint8)


def save(folder, numbers, name="é 2 img{}.png", frames=PIXELS):
    for number, frame in zip(numbers, frames, strict=False):
        _, encoded = cv2.imencode(name[name.rindex(".") :], frame)
        encoded.tofile(folder / name.format(number))
    return folder


def test_frames_go_by_their_numbers_and_litter_is_left_out(tmp_path):
    numbers = [*range(8, 50), *range(51, 70), *range(80, 119)]
    save(tmp_path, numbers)
    for litter in "._é 2 img9.png", "Thumbs.db", "notes1.txt", "é 2 img9 (1).png", "cover.png":
        (tmp_path / litter).write_text("litter")
    assert list(find_numbered_images(tmp_path)) == numbers
    source, pixels, ids, times, gaps = read(tmp_path, 200)
    np.testing.assert_array_equal(pixels, PIXELS)
    assert ids.tolist() == [number - 8 for number in numbers]
    np.testing.assert_allclose(times, ids / 200)
    assert (gaps.nonzero()[0].tolist(), source.losses) == ([61], Losses(frames_lost=11, gaps=1))


def test_numbers_in_even_steps_are_no_loss_and_clock_times_are_refused(tmp_path):
    source, _, _, times, _ = read(save(tmp_path, range(10, 300, 10)), 1000)
    assert (source.metadata["saved_every"], source.losses, times[1]) == (10, Losses(), 0.01)
    clock = tmp_path / "clock"
    clock.mkdir()
    with pytest.raises(SourceError, match="most frames are missing"):
        open_input(save(clock, np.arange(20) * 100 // 3), 30)


def test_the_rate_of_images_is_never_guessed(tmp_path):
    with pytest.raises(SourceError, match="--fps"):
        open_input(save(tmp_path, range(5)))


def test_an_image_that_is_damaged_or_of_another_size_keeps_its_number(tmp_path):
    save(tmp_path, range(10), "{}.bmp")
    (tmp_path / "0.bmp").write_bytes(b"")
    save(tmp_path, [7], "{}.bmp", PIXELS[:, :35])
    source, pixels, ids, _, _ = read(tmp_path, 30)
    np.testing.assert_array_equal(pixels, np.delete(PIXELS[:10], [0, 7], 0))
    assert (ids.tolist(), source.losses.missing_pictures) == (list(range(10)), 2)


def test_deep_images_keep_their_bits(tmp_path):
    deep = PIXELS[:6].astype(np.uint16) * 16 + 3
    source, pixels, *_ = read(save(tmp_path, range(6), frames=deep), 30)
    np.testing.assert_array_equal(pixels, deep)
    assert source.bit_depth == 12


def test_exif_mirroring_is_honoured(tmp_path):
    exif = Image.Exif()
    exif[274] = 2  # the Orientation tag: mirrored
    for number in range(3):
        Image.fromarray(PIXELS[number, :, ::-1]).save(tmp_path / f"{number}.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(read(tmp_path, 30).pixels.astype(int), PIXELS[:3], atol=3)


@pytest.mark.parametrize(("other", "cause"), [("depth{}.png", "two series"), ("é 3 img{}.png", "both frame 0")])
def test_two_series_in_a_folder_are_refused(tmp_path, other, cause):
    with pytest.raises(SourceError, match=cause):
        find_numbered_images(save(save(tmp_path, range(5)), range(5), other))


def test_a_frame_past_the_limit_is_refused(tmp_path):
    with pytest.raises(SourceError, match="9000x40"):
        open_input(save(tmp_path, range(2), frames=np.zeros((2, 40, 9000), np.uint8)), 30)

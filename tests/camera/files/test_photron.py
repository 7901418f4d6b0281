import numpy as np
import pytest

from fleeting.camera.chunk import SourceError
from fleeting.camera.files import photron
from fleeting.camera.files.inputs import open_input
from fleeting.camera.files.photron import PhotronHeader, read_header
from tests.camera.files.reading import PIXELS_12_BIT, read

HEADER = PhotronHeader(fps=500, frame_count=6, width=50, height=40, bits_per_pixel=12)
CIH = (
    b"#Camera Information Header\r\n"
    b"Comment Text : take 2 : left\r\n"
    b"Record Rate(fps) : 500\r\n"
    b"Total Frame : 6\r\n"
    b"Image Width : 50\r\n"
    b"Image Height : 40\r\n"
    b"Color Bit : 12\r\n"
)
CIHX = (
    b"\0\0CIHX\x01\xff\x9c\0<?xml version='1.0' encoding='UTF-8'?>\r\n"
    b"<cih><basicInfo><comment>take 2</comment></basicInfo>"
    b"<imageFileInfo><resolution><width>99</width><height>99</height></resolution></imageFileInfo>"
    b"<imageDataInfo><resolution><width>50</width><height>40</height></resolution>"
    b"<colorInfo><bit>12</bit></colorInfo></imageDataInfo>"
    b"<frameInfo><recordedFrame>400</recordedFrame><totalFrame>6</totalFrame></frameInfo>"
    b"<recordInfo><recordRate>500</recordRate></recordInfo></cih>\r\n"
)
SHIFT_JIS = "テスト".encode("shift_jis")


def save(path, content):
    path.write_bytes(content)
    return path


def pack_12_bits(pixels):
    """Keep the low 12 bits of each pixel, and join them with the high bits first."""
    bits = np.unpackbits(pixels.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
    return np.packbits(bits[:, 4:]).tobytes()


GOOD_HEADERS = {
    "plain.cih": CIH,
    "unix.cih": CIH.replace(b"\r\n", b"\n"),
    "old-mac.cih": CIH.replace(b"\r\n", b"\r"),
    "no-last-newline.cih": CIH.rstrip(),
    "byte-order-mark.cih": b"\xef\xbb\xbf" + CIH[CIH.index(b"Record") :],
    "japanese.cih": CIH.replace(b"take 2", SHIFT_JIS),
    "second-block.cih": CIH + b"\r\nTotal Frame : 9\r\n",
    "plain.cihx": CIHX,
    "japanese.cihx": CIHX.replace(b"take 2", SHIFT_JIS),
    "escaped.cihx": CIHX.replace(b"take 2", b"a &amp; b"),
    "binary-tail.cihx": CIHX + b"\0\xff<",
}


@pytest.mark.parametrize("name", GOOD_HEADERS)
def test_a_header_is_read(tmp_path, name):
    assert read_header(save(tmp_path / name, GOOD_HEADERS[name])) == HEADER


def test_a_real_header_is_read(samples):
    expected = PhotronHeader(fps=50_000, frame_count=4, width=1024, height=80, bits_per_pixel=16)
    assert read_header(samples / "formats" / "beam.cihx") == expected


@pytest.mark.parametrize(("name", "header"), [("a.cih", CIH), ("a.cihx", CIHX)], ids=["cih", "cihx"])
def test_packed_pixels_are_read_as_far_as_they_go(tmp_path, name, header):
    save(tmp_path / "a.mraw", pack_12_bits(PIXELS_12_BIT[:5]))
    with pytest.raises(SourceError, match="Copy both"):
        open_input(tmp_path / "a.mraw")
    source, pixels, *_ = read(save(tmp_path / name, header))
    np.testing.assert_array_equal(pixels, PIXELS_12_BIT[:5])
    assert (source.fps, source.fps_from, source.losses.truncated) == (500, "header", True)


@pytest.mark.parametrize(("bits", "dtype", "channels"), [(8, "u1", 1), (16, "<u2", 1), (24, "u1", 3), (48, "<u2", 3)])
def test_grey_and_colour_pixels_are_read(tmp_path, bits, dtype, channels):
    frames = (PIXELS_12_BIT[:6] >> 4).astype(dtype)
    np.repeat(frames, channels).tofile(tmp_path / "a.mraw")
    save(tmp_path / "a.cih", CIH.replace(b"Bit : 12", b"Bit : %d" % bits))
    np.testing.assert_array_equal(read(tmp_path / "a.mraw").pixels, frames)


BAD_HEADERS = {
    "empty.cih": (b"", "does not state"),
    "junk.cih": (bytes(range(256)), "does not state"),
    "no-width.cih": (CIH.replace(b"Image Width", b"Width"), "Image Width"),
    "text.cih": (CIH.replace(b": 500", b": fast"), "not a number"),
    "no-rate.cih": (CIH.replace(b": 500", b": 0"), "--fps"),
    "nan-rate.cih": (CIH.replace(b": 500", b": nan"), "--fps"),
    "fraction.cih": (CIH.replace(b": 40", b": 40.5"), "not a count"),
    "negative.cih": (CIH.replace(b": 6", b": -6"), "not a count"),
    "endless.cih": (CIH.replace(b": 6", b": " + b"9" * 5000), "not a count"),
    "wide.cih": (CIH.replace(b": 50\r", b": 90000\r"), "90000x40"),
    "ten-bits.cih": (CIH.replace(b": 12", b": 10"), "10 bits"),
    "text.cihx": (CIH, "no complete"),
    "cut.cihx": (CIHX[:-40], "no complete"),
    "unclosed.cihx": (CIHX.replace(b"</frameInfo>", b""), "XML is damaged"),
    "no-rate.cihx": (CIHX.replace(b"recordRate", b"rate"), "recordRate"),
    "empty-width.cihx": (CIHX.replace(b">50<", b"><"), "not a number"),
}


@pytest.mark.parametrize("name", BAD_HEADERS)
def test_a_bad_header_names_its_file_and_its_fault(tmp_path, name):
    content, fault = BAD_HEADERS[name]
    header = save(tmp_path / name, content)
    pixels = save(header.with_suffix(".mraw"), pack_12_bits(PIXELS_12_BIT[:6]))
    with pytest.raises(SourceError, match=fault) as caught:
        open_input(pixels)
    assert header.stem in str(caught.value)


def test_a_given_rate_replaces_a_header_rate_of_zero(tmp_path):
    save(tmp_path / "a.mraw", pack_12_bits(PIXELS_12_BIT[:6]))
    header = save(tmp_path / "a.cih", CIH.replace(b": 500", b": 0"))
    assert read(header, fps=200).source.fps == 200


def test_a_huge_header_is_refused(tmp_path):
    with (tmp_path / "sparse.cihx").open("wb") as file:
        file.truncate(photron.MAX_FILE_BYTES + 1)
    save(tmp_path / "long.cih", b"a : b\n" * (photron.MAX_TEXT_BYTES // 5))
    save(tmp_path / "nested.cihx", CIHX.replace(b"take 2", b"<a>" * (photron.MAX_TEXT_BYTES // 2)))
    for name in "sparse.cihx", "long.cih", "nested.cihx":
        with pytest.raises(SourceError, match="larger than"):
            read_header(tmp_path / name)


@pytest.mark.parametrize("declared_at", [b"<cih>", b"<basicInfo>"])
@pytest.mark.parametrize("external", [False, True])
def test_an_entity_is_neither_expanded_nor_loaded(tmp_path, external, declared_at):
    """Either entity would give a valid frame rate if it were resolved."""
    rate_file = save(tmp_path / "rate.txt", b"500")
    definition = f'SYSTEM "{rate_file.as_uri()}"' if external else '"500"'
    doctype = f"<!DOCTYPE cih [<!ENTITY rate {definition}>]>".encode()
    content = CIHX.replace(b">500<", b">&rate;<").replace(declared_at, doctype + declared_at)
    with pytest.raises(SourceError, match="XML is damaged"):
        read_header(save(tmp_path / "a.cihx", content))


@pytest.mark.parametrize(("name", "header"), [("a.cih", CIH), ("a.cihx", CIHX)], ids=["cih", "cihx"])
def test_a_header_that_is_damaged_at_random_is_read_or_is_a_clear_error(tmp_path, name, header):
    random = np.random.default_rng(0)
    for _ in range(300):
        content = np.frombuffer(header, np.uint8).copy()
        content[random.integers(len(content), size=2)] = random.integers(256, size=2)
        try:
            read_header(save(tmp_path / name, content.tobytes()))
        except SourceError as error:
            assert name in str(error)

"""Reads Photron videos: a .mraw file of bare pixels, described by a .cihx or .cih header beside it.

A .cih header is text, with one `key : value` on each line, up to the first empty line. A .cihx header is a binary
preamble followed by an XML document, whose root element is `<cih>`. Only the frame rate, the number of frames, their
size and their bits per pixel are read from either.
"""

import math
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from fleeting.camera.chunk import SourceError
from fleeting.camera.files.stack import Stack, open_raw

HEADER_SUFFIXES = ".cihx", ".cih"  # in order of preference

# These limits bound the time and memory that a wrong file can take. A real .cihx has 11 kB, nearly all of it XML.
MAX_FILE_BYTES = 64 << 20
MAX_TEXT_BYTES = 4 << 20  # of the part that is parsed

# Where each field of `PhotronHeader` is stated.
CIH_KEYS = {
    "fps": "Record Rate(fps)",
    "frame_count": "Total Frame",
    "width": "Image Width",
    "height": "Image Height",
    "bits_per_pixel": "Color Bit",
}
CIHX_PATHS = {
    "fps": "recordInfo/recordRate",
    "frame_count": "frameInfo/totalFrame",
    "width": "imageDataInfo/resolution/width",
    "height": "imageDataInfo/resolution/height",
    "bits_per_pixel": "imageDataInfo/colorInfo/bit",
}


class PhotronHeader(NamedTuple):
    """What a Photron header says of the pixels in its .mraw file."""

    fps: float
    frame_count: int
    width: int
    height: int
    bits_per_pixel: int  # as stored, summed over the channels: up to 16 is grey, and more is RGB


def open_photron(path: Path) -> Stack:
    """Open a Photron video, given either its .mraw file or its header."""
    candidates = (path.with_suffix(suffix) for suffix in HEADER_SUFFIXES)
    header_path = next((candidate for candidate in candidates if candidate.exists()), None)
    pixels_path = path if path.suffix.casefold() == ".mraw" else path.with_suffix(".mraw")
    if header_path is None or not pixels_path.exists():
        raise SourceError(f"{path}: a Photron video is a .mraw with its .cihx or .cih beside it. Copy both.")

    header = read_header(header_path)
    shape: tuple[int, ...] = (header.height, header.width)
    bits = header.bits_per_pixel
    if bits > 16:
        shape += (3,)
        bits //= 3
    if bits not in (8, 12, 16):
        raise SourceError(f"{path} has {bits} bits a pixel. Save it from PFV with 8, 12 or 16.")
    dtype = np.dtype("<u2" if bits > 8 else "u1")
    stack = open_raw(pixels_path, offset=0, length=header.frame_count, shape=shape, dtype=dtype, packed=bits == 12)
    stack.fps = header.fps
    stack.files = [pixels_path]
    return stack


def read_header(path: Path) -> PhotronHeader:
    """Read a .cih or .cihx file. Raise `SourceError` if it is damaged, too large, or not a header at all."""
    if not path.is_file():  # reading a pipe or a device might never end
        raise _header_error(path, "it is not a file")
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise _header_error(path, f"it is larger than {MAX_FILE_BYTES >> 20} MB")

    if path.suffix.casefold() == ".cihx":
        root = _parse_xml(path, content)
        names = CIHX_PATHS
        texts = {name: root.findtext(name) for name in names.values()}
    else:
        names = CIH_KEYS
        texts = dict(_parse_lines(path, content))

    def read_number(field: str) -> float:
        name = names[field]
        text = texts.get(name)
        if text is None:
            raise _header_error(path, f"it does not state {name}")
        try:
            return float(text)
        except ValueError:
            raise _header_error(path, f"its {name} is not a number") from None

    def read_count(field: str) -> int:
        number = read_number(field)
        if not math.isfinite(number) or number < 0 or number != int(number):
            raise _header_error(path, f"its {names[field]} is {number:g}, which is not a count")
        return int(number)

    return PhotronHeader(
        fps=read_number("fps"),  # checked later, since the user may give another rate
        frame_count=read_count("frame_count"),
        width=read_count("width"),
        height=read_count("height"),
        bits_per_pixel=read_count("bits_per_pixel"),
    )


def _parse_lines(path: Path, content: bytes) -> dict[str, str]:
    """Return the keys and values of a .cih header. Comments may be in any encoding, since only ASCII is needed."""
    text = content[:MAX_TEXT_BYTES].decode("utf-8-sig", errors="replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    first_block, empty_line, _ = text.lstrip().partition("\n\n")
    if not empty_line and len(content) > MAX_TEXT_BYTES:
        raise _header_error(path, f"its text is larger than {MAX_TEXT_BYTES >> 20} MB")
    entries = {}
    for line in first_block.split("\n"):
        key, colon, value = line.partition(":")
        if colon:
            entries[key.strip()] = value.strip()
    return entries


def _parse_xml(path: Path, content: bytes) -> ElementTree.Element:
    """Return the `<cih>` element of a .cihx header.

    The parser is given that element alone. XML can declare entities only before its root element, so none can be
    expanded or loaded, and a reference to one is an error.
    """
    start = content.find(b"<cih>")
    end = content.find(b"</cih>", max(start, 0))
    if start < 0 or end < 0:
        raise _header_error(path, "it holds no complete <cih> element")
    if end - start > MAX_TEXT_BYTES:
        raise _header_error(path, f"its XML is larger than {MAX_TEXT_BYTES >> 20} MB")
    # A comment or a camera's name may be in another encoding.
    document = content[start : end + len(b"</cih>")].decode("utf-8", errors="replace")
    try:
        return ElementTree.fromstring(document)
    except ElementTree.ParseError as error:
        raise _header_error(path, f"its XML is damaged ({error})") from error


def _header_error(path: Path, reason: str) -> SourceError:
    return SourceError(f"{path} cannot be read as a Photron header: {reason}. Save it from PFV again.")

"""TIFF stacks, through tifffile."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray

from fleeting.camera.chunk import Orientation, SourceError, check_size
from fleeting.camera.files.stack import Stack, raw_stack
from fleeting.errors import FleetingError

_SECONDS = {"s": 1, "sec": 1, "ms": 1e-3, "msec": 1e-3, "µs": 1e-6, "us": 1e-6}
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what it could not read is counted instead


def is_stack(path: Path) -> bool:
    """Not one picture, with or without a thumbnail."""
    with tifffile.TiffFile(path) as tiff:
        return _in_one_page(tiff) > 1 or (len(tiff.pages) > 1 and tiff.pages[1].shape == tiff.pages.first.shape)


def open_tiff(path: Path) -> Stack:
    with ExitStack() as opened:
        tiff = opened.enter_context(tifffile.TiffFile(path))
        first = tiff.pages.first
        pages = tiff.pages
        lock = tiff.filehandle
        check_size(str(path), first.imagelength, first.imagewidth)
        code = int(first.tags.valueof("Orientation", 1)) - 1
        orientation = Orientation(code >= 4, code % 4 in (1, 2), code % 4 in (2, 3))
        sizes = (tiff.imagej_metadata or {}) | _ome_pixels(tiff)
        axes = (sizes.get(ours, sizes.get(ome, 1)) for ours, ome in (("frames", "SizeT"), ("slices", "SizeZ")))
        planes = int(sizes.get("channels", sizes.get("SizeC", 1))) // first.samplesperpixel
        if planes > 1 or all(int(size) > 1 for size in axes):
            raise SourceError(f"{path} has several channels or slices at each moment. Save one of them as a stack.")
        if (length := _in_one_page(tiff)) > 1:
            dtype = np.dtype(first.dtype).newbyteorder(tiff.byteorder)
            stack = raw_stack(path, first.dataoffsets[0], length, first.shape, dtype)
            stack.fps = _rate(sizes)
            stack.orientation = orientation
            return stack
        lock.set_lock(True)

        def read(index: int) -> NDArray[Any]:
            with lock.lock:
                page = pages[index].aspage()
            if page.shape != first.shape:
                raise FleetingError("a page of another size")
            pixels = page.asarray(maxworkers=1)
            pixels = np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
            inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
            return 2**page.bitspersample - 1 - pixels if inverted else pixels

        length = len(pages)
        close = opened.pop_all().close
        lock.seek(pages.next_page_offset or 0)
        unfinished = any(lock.read(tiff.tiff.offsetsize))  # the last page points to one that is not there
        return Stack(length, read, _rate(sizes), orientation=orientation, truncated=unfinished, close=close)


def _in_one_page(tiff: tifffile.TiffFile) -> int:
    """How many frames follow on from the first. ImageJ lists no others past 4 GB, or lists them at the very end."""
    described = (tiff.imagej_metadata or {}).get("images", 1)
    return int(described) if described > 1 and tiff.pages.first.is_final and len(tiff.pages) < described else 1


def _ome_pixels(tiff: tifffile.TiffFile) -> dict[str, Any]:
    pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels") if tiff.ome_metadata else None
    return {} if pixels is None else pixels.attrib


def _rate(stated: dict[str, Any]) -> float | None:
    """From the interval of capture. ImageJ's `fps` is only how fast it plays."""
    interval = float(stated.get("finterval", stated.get("TimeIncrement", 0)))
    interval *= _SECONDS.get(stated.get("tunit", stated.get("TimeIncrementUnit", "s")), 0)
    return round(1 / interval, 4) if interval > 0 else None

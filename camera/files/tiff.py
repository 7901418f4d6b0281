"""Reads TIFF stacks, including BigTIFF, ImageJ and OME, through tifffile."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray

from fleeting.camera.chunk import Orientation, SourceError, check_size
from fleeting.camera.files.stack import Stack, open_raw

SECONDS_PER_UNIT = {"s": 1, "sec": 1, "ms": 1e-3, "msec": 1e-3, "µs": 1e-6, "us": 1e-6}

# Silence tifffile's warnings: frames that it cannot read are counted as losses instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def has_several_frames(path: Path) -> bool:
    """Return whether a TIFF is a stack, rather than one image with or without a thumbnail."""
    with tifffile.TiffFile(path) as tiff:
        if _count_contiguous_frames(tiff) > 1:
            return True
        return len(tiff.pages) > 1 and tiff.pages[1].shape == tiff.pages.first.shape


def open_tiff(path: Path) -> Stack:
    """Open a TIFF stack that has one image for each point in time."""
    with ExitStack() as cleanup:
        tiff = cleanup.enter_context(tifffile.TiffFile(path))
        first_page = tiff.pages.first
        check_size(str(path), first_page.imagelength, first_page.imagewidth)
        orientation = _read_orientation(first_page)
        metadata = (tiff.imagej_metadata or {}) | _read_ome_pixels(tiff)
        if _has_extra_axes(metadata, first_page.samplesperpixel):
            raise SourceError(f"{path} has several channels or slices at each moment. Save one of them as a stack.")
        fps = _read_rate(metadata)

        length = _count_contiguous_frames(tiff)
        if length > 1:
            dtype = np.dtype(first_page.dtype).newbyteorder(tiff.byteorder)
            stack = open_raw(path, offset=first_page.dataoffsets[0], length=length, shape=first_page.shape, dtype=dtype)
            stack.fps = fps
            stack.orientation = orientation
            return stack

        tiff.filehandle.set_lock(True)  # frames are read from several threads

        def read(index: int) -> NDArray[Any]:
            with tiff.filehandle.lock:
                page = tiff.pages[index].aspage()
            if page.shape != first_page.shape:
                raise ValueError("a page of another size")  # `StackSource` counts the frame as missing
            pixels = page.asarray(maxworkers=1)
            if page.axes.startswith("S"):  # each colour has its own plane
                pixels = np.moveaxis(pixels, 0, -1)
            if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
                pixels = 2**page.bitspersample - 1 - pixels
            return pixels

        return Stack(
            length=len(tiff.pages),
            read=read,
            fps=fps,
            orientation=orientation,
            truncated=_points_to_missing_page(tiff),
            close=cleanup.pop_all().close,
        )


def _count_contiguous_frames(tiff: tifffile.TiffFile) -> int:
    """Return how many frames lie end to end from the first page on, without pages of their own. Usually that is 1.

    In a file of over 4 GB, ImageJ lists no page but the first, or lists the others at the very end.
    """
    images = (tiff.imagej_metadata or {}).get("images", 1)
    if images > 1 and tiff.pages.first.is_final and len(tiff.pages) < images:
        return int(images)
    return 1


def _points_to_missing_page(tiff: tifffile.TiffFile) -> bool:
    """Return whether the last page points to another, which shows that the file is truncated."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _read_orientation(page: tifffile.TiffPage) -> Orientation:
    """Convert the Orientation tag. Its values 1 to 4 are the four flips, and 5 to 8 are the same, transposed."""
    code = int(page.tags.valueof("Orientation", 1)) - 1
    return Orientation(transposed=code >= 4, flip_x=code % 4 in (1, 2), flip_y=code % 4 in (2, 3))


def _read_ome_pixels(tiff: tifffile.TiffFile) -> dict[str, Any]:
    """Return the attributes of OME's Pixels element, if the file has one."""
    if not tiff.ome_metadata:
        return {}
    pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
    return {} if pixels is None else pixels.attrib


def _get_either(metadata: dict[str, Any], imagej_key: str, ome_key: str, default: Any) -> Any:
    return metadata.get(imagej_key, metadata.get(ome_key, default))


def _has_extra_axes(metadata: dict[str, Any], samples_per_pixel: int) -> bool:
    """Return whether the pages run over channels, or over both time and depth. Depth alone is taken for time."""
    channels = int(_get_either(metadata, "channels", "SizeC", 1))
    if channels // samples_per_pixel > 1:
        return True
    frames = _get_either(metadata, "frames", "SizeT", 1)
    slices = _get_either(metadata, "slices", "SizeZ", 1)
    return int(frames) > 1 and int(slices) > 1


def _read_rate(metadata: dict[str, Any]) -> float | None:
    """Return the frame rate from the capture interval, or None. ImageJ's `fps` is only a playback rate."""
    interval = float(_get_either(metadata, "finterval", "TimeIncrement", 0))
    unit = _get_either(metadata, "tunit", "TimeIncrementUnit", "s")
    interval_s = interval * SECONDS_PER_UNIT.get(unit, 0)
    return round(1 / interval_s, 4) if interval_s > 0 else None

"""Reads two high-speed formats through PIMS: Phantom's .cine and StreamPix's .seq."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import MOSAICS, Orientation, SourceError, check_size
from fleeting.camera.files.stack import Stack

CINE_RAW = 2  # the "compression" that stands for a colour sensor's raw mosaic
CINE_MOSAICS = {3: "GB", 4: "RG"}  # by the low byte of the colour filter array's code

# StreamPix's image formats.
SEQ_MONO = 100
SEQ_BAYER = 101
SEQ_BGR = 200
SEQ_RGB = 400


def open_cine(path: Path) -> Stack:
    """Open an uncompressed Phantom file."""
    from pims import Cine

    with ExitStack() as cleanup:
        cine = cleanup.enter_context(Cine(str(path)))
        setup = cine.setup_fields_dict
        width, height = cine.frame_shape
        check_size(str(path), height, width)
        to_grey = None
        if cine.compression == CINE_RAW:
            to_grey = MOSAICS[CINE_MOSAICS[cine.cfa & 0xFF]]
            # PIMS hands over a mosaic only if it takes it for grey.
            setup["cfa"] = 0
            cine.header_dict["compression"] = 0
        if cine.compression:
            raise SourceError(f"{path} is a compressed cine. Save it from PCC as Cine Raw.")

        def read(index: int) -> NDArray[Any]:
            frame = np.asarray(cine[index])
            return frame if to_grey is None else cv2.cvtColor(frame, to_grey)

        last_whole_offset = path.stat().st_size - cine.bitmapinfo_dict["bi_image_size"]
        length = len([offset for offset in cine.image_locations if 0 < offset <= last_whole_offset])
        # Each timestamp is a datetime, to the whole second, and a fraction of a second.
        start, _ = cine.frame_time_stamps[0]
        timestamps_s = np.array(
            [(second - start).total_seconds() + fraction for second, fraction in cine.frame_time_stamps[:length]]
        )
        flips = Orientation(flip_x=bool(setup["b_flip_h"]), flip_y=bool(setup["b_flip_v"]))
        return Stack(
            length=length,
            read=read,
            fps=float(cine.frame_rate),
            timestamps_s=timestamps_s,
            orientation=flips.turned(-setup.get("rotate", 0) % 360),
            truncated=length < len(cine),
            saved_every=_infer_saved_every(timestamps_s, cine.frame_rate),
            close=cleanup.pop_all().close,
        )


def _infer_saved_every(timestamps_s: NDArray[np.float64], fps: float) -> int:
    """Return n if the timestamps show that only every nth frame of the camera was saved, and otherwise 1."""
    if len(timestamps_s) < 2:
        return 1
    periods = float(np.median(np.diff(timestamps_s))) * fps
    if periods > 1 and abs(periods - round(periods)) < 0.02 * periods:
        return round(periods)
    return 1


def open_seq(path: Path) -> Stack:
    """Open an uncompressed StreamPix file."""
    from pims import NorpixSeq

    with ExitStack() as cleanup:
        seq = cleanup.enter_context(NorpixSeq(str(path), as_raw=True))
        header = seq.header_dict
        check_size(str(path), seq.height, seq.width)
        image_format = header["image_format"]
        if image_format not in (SEQ_MONO, SEQ_BAYER, SEQ_BGR, SEQ_RGB):
            raise SourceError(f"{path} is not grey, Bayer or RGB. Export it from StreamPix as AVI or TIFF.")
        channels = 3 if image_format in (SEQ_BGR, SEQ_RGB) else 1
        dtype = np.dtype(f"<u{header['bit_depth'] // channels // 8}")

        def read(index: int) -> NDArray[Any]:
            padded_rows = np.asarray(seq[index]).reshape(seq.height, -1).view(dtype)
            frame = padded_rows[:, : seq.width * channels]
            if image_format == SEQ_MONO:
                return frame
            if image_format == SEQ_BAYER:  # this blur weighs red, green and blue 1:2:1, whatever the mosaic's order
                return cv2.GaussianBlur(frame, (3, 3), 0)
            colour = frame.reshape(seq.height, -1, 3)
            return colour[..., ::-1] if image_format == SEQ_BGR else colour

        allocated = header["allocated_frames"]
        length = min(len(seq), allocated) if allocated else len(seq)
        return Stack(
            length=length,
            read=read,
            fps=seq.frame_rate,
            timestamps_s=np.array([seq.get_time_float(index) for index in range(length)]),
            truncated=length < allocated,
            close=cleanup.pop_all().close,
        )

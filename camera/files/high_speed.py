"""High-speed cameras' own formats: Phantom and StreamPix through PIMS, and Photron through pyMRAW."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import MOSAICS, Orientation, SourceError, check_size
from fleeting.camera.files.stack import Stack, raw_stack

CINE_RAW = 2  # the compression that stands for a colour sensor's own mosaic
CINE_MOSAICS = {3: "GB", 4: "RG"}
SEQ_MONO = 100
SEQ_BAYER = 101
SEQ_BGR = 200
SEQ_RGB = 400
PHOTRON_HEADERS = ".cihx", ".cih"


def open_cine(path: Path) -> Stack:
    from pims import Cine

    with ExitStack() as opened:
        cine = opened.enter_context(Cine(str(path)))
        setup = cine.setup_fields_dict
        mosaic = None
        check_size(str(path), *cine.frame_shape[::-1])
        if cine.compression == CINE_RAW:  # PIMS gives a mosaic only if it takes it for grey
            mosaic = MOSAICS[CINE_MOSAICS[cine.cfa & 0xFF]]
            setup["cfa"] = cine.header_dict["compression"] = 0
        if cine.compression:
            raise SourceError(f"{path} is a compressed cine. Save it from PCC as Cine Raw.")

        def read(index: int) -> NDArray[Any]:
            frame = np.asarray(cine[index])
            return frame if mosaic is None else cv2.cvtColor(frame, mosaic)

        end = path.stat().st_size - cine.bitmapinfo_dict["bi_image_size"]
        length = sum(0 < start <= end for start in cine.image_locations)
        first = cine.frame_time_stamps[0][0]
        stamps = np.array([(second - first).total_seconds() + part for second, part in cine.frame_time_stamps[:length]])
        every = float(np.median(np.diff(stamps))) * cine.frame_rate if length > 1 else 1
        flipped = Orientation(False, bool(setup["b_flip_h"]), bool(setup["b_flip_v"]))
        return Stack(
            length,
            read,
            float(cine.frame_rate),
            stamps,
            orientation=flipped.turned(-setup.get("rotate", 0) % 360),
            truncated=length < len(cine),
            close=opened.pop_all().close,
            saved_every=round(every) if every > 1 and abs(every - round(every)) < 0.02 * every else 1,
        )


def open_seq(path: Path) -> Stack:
    from pims import NorpixSeq

    with ExitStack() as opened:
        seq = opened.enter_context(NorpixSeq(str(path), as_raw=True))
        header = seq.header_dict
        check_size(str(path), seq.height, seq.width)
        if (layout := header["image_format"]) not in (SEQ_MONO, SEQ_BAYER, SEQ_BGR, SEQ_RGB):
            raise SourceError(f"{path} is not grey, Bayer or RGB. Export it from StreamPix as AVI or TIFF.")
        colours = 3 if layout in (SEQ_BGR, SEQ_RGB) else 1
        dtype = np.dtype(f"<u{header['bit_depth'] // colours // 8}")

        def read(index: int) -> NDArray[Any]:
            frame = np.asarray(seq[index]).reshape(seq.height, -1).view(dtype)[:, : seq.width * colours]
            if layout == SEQ_BAYER:  # this weighs red, green and blue 1:2:1, in any order of the mosaic
                return cv2.GaussianBlur(frame, (3, 3), 0)
            return frame if colours == 1 else frame.reshape(seq.height, -1, 3)[..., :: -1 if layout == SEQ_BGR else 1]

        length = min(len(seq), header["allocated_frames"] or len(seq))
        stamps = np.array([seq.get_time_float(index) for index in range(length)])
        truncated = length < header["allocated_frames"]
        return Stack(length, read, seq.frame_rate, stamps, truncated=truncated, close=opened.pop_all().close)


def open_photron(path: Path) -> Stack:
    """`path` is the pixels' file or its header."""
    from pyMRAW import get_cih

    header = next(filter(Path.exists, map(path.with_suffix, PHOTRON_HEADERS)), None)
    pixels = path if path.suffix.casefold() == ".mraw" else path.with_suffix(".mraw")
    if header is None or not pixels.exists():
        raise SourceError(f"{path}: a Photron video is a .mraw with its .cihx or .cih beside it. Copy both.")
    stated = get_cih(str(header))
    bits, colours = (stated["Color Bit"] // 3, (3,)) if stated["Color Bit"] > 16 else (stated["Color Bit"], ())
    shape = (stated["Image Height"], stated["Image Width"], *colours)
    dtype = np.dtype("<u2" if bits > 8 else "u1")
    if bits not in (8, 12, 16):
        raise SourceError(f"{path} has {bits} bits a pixel. Save it from PFV with 8, 12 or 16.")
    stack = raw_stack(pixels, 0, stated["Total Frame"], shape, dtype, packed=bits == 12)
    stack.fps = float(stated["Record Rate(fps)"])
    stack.files = [pixels]
    return stack

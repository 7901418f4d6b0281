"""Saves one video in each form that labs bring, and compares the events: python -m benchmarks.formats [VIDEO...]"""

import argparse
import shutil
import struct
import tempfile
import warnings
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
import tifffile

import fleeting
from fleeting.analysis.events import match_by_overlap
from fleeting.camera.files.video import VideoFile


def video(path, frames, fps, codec="ffv1", layout="gray", options=None, turn=None, tags=None, kept=None, rate=None):
    with av.open(str(path), "w", options={"movflags": "use_metadata_tags"} if tags else {}) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, round(rate or fps), dict(options or {}))
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        for index, frame in enumerate(frames):
            frame = np.rot90(frame[:, ::-1] if turn[1] else frame, -turn[0] // 90) if turn else frame
            if index == 0:
                encoder = stream.codec_context
                encoder.height, encoder.width, encoder.pix_fmt = *frame.shape, layout
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "gray")
            picture.pts = index
            picture.time_base = Fraction(1, round(rate or fps))
            if kept is None or kept(index):
                container.mux(stream.encode(picture))
        container.mux(stream.encode())


exact_h264 = partial(video, codec="libx264", options={"qp": "0", "preset": "ultrafast"})


def variable(index):
    """Stretches at the full rate, at half of it, and with single frames dropped at random."""
    return (True, index % 2 == 0, index % 2 == 0 or np.random.default_rng(index).random() > 0.3)[index // 70 % 3]


def slow_motion(path, frames, fps):
    exact_h264(path, frames, fps, tags={"com.android.capture.fps": f"{fps:f}"}, rate=30)


def tiff(path, frames, _, bits, packed=False):
    with tifffile.TiffWriter(path, bigtiff=True) as stack:
        for frame in frames:
            deep = np.rint(frame * ((2**bits - 1) / 255)).astype(np.uint16)
            stack.write(deep, bitspersample=bits if packed else 16, metadata=None)


def images(path, frames, _, suffix):
    path.mkdir()
    for number, frame in enumerate(frames, 1):
        cv2.imencode(suffix, frame)[1].tofile(path / f"img{number}{suffix}")


def cine(path, frames, fps):
    """Phantom's layout, with the fields that PIMS lists."""
    from pims import cine as phantom

    def packed(fields, **values):
        layouts = ((name, struct.Struct(f"<{layout}")) for name, layout in fields)
        return b"".join(layout.pack(values[name]) if name in values else bytes(layout.size) for name, layout in layouts)

    count = len(frames)
    (height, width) = frames[0].shape
    setup = packed(
        phantom.SETUP_FIELDS, length=len(packed(phantom.SETUP_FIELDS)), frame_rate=round(fps), software_version=702
    )
    stamps = (10**9 << 32) + np.rint(np.arange(count) / fps * 2**32).astype("<u8")
    setup += struct.pack("<IHH", 8 + 8 * count, 1002, 1) + stamps.tobytes()
    setup += struct.pack("<IHH", 8 + 4 * count, 1003, 0) + bytes(4 * count)
    size = 2 * height * width
    listed = 84 + len(setup)
    places = {"off_image_header": 44, "off_setup": 84, "off_image_offsets": listed, "trigger_time": int(stamps[0])}
    with path.open("wb") as file:
        file.write(packed(phantom.HEADER_FIELDS, type=b"CI", image_count=count, **places))
        file.write(
            packed(phantom.BITMAP_INFO_FIELDS, bi_width=width, bi_height=height, bi_bit_count=16, bi_image_size=size)
        )
        file.write(setup + (listed + 8 * count + (8 + size) * np.arange(count)).astype("<u8").tobytes())
        file.writelines(struct.pack("<II", 8, size) + (frame[::-1].astype("<u2") << 4).tobytes() for frame in frames)


def mraw(path, frames, fps):
    stated = {"Record Rate(fps)": fps, "Total Frame": len(frames), "Color Bit": 16}
    stated |= {"Image Height": frames[0].shape[0], "Image Width": frames[0].shape[1]}
    path.with_suffix(".cih").write_text("".join(f"{name} : {value}\n" for name, value in stated.items()))
    with path.open("wb") as file:
        file.writelines((frame.astype("<u2") << 4).tobytes() for frame in frames)


def seq(path, frames, fps, numbers=None):
    """StreamPix 6's layout. Its header's rate is wrong, as it often is."""
    size = frames[0].nbytes
    bits = 8 * frames[0].itemsize
    sizes = *frames[0].shape[::-1], bits, bits, size, 100, len(frames), 0, size + 8
    with path.open("wb") as file:
        file.write(struct.pack("<L24sll512s9Ld", 0xFEED, b"", 5, 1024, b"", *sizes, 10).ljust(8192, b"\0"))
        for number, frame in zip(range(len(frames)) if numbers is None else numbers, frames, strict=True):
            seconds, us = divmod(round(1e6 * number / fps), 10**6)
            file.write(frame.tobytes() + struct.pack("<LHH", 10**9 + seconds, *divmod(us, 1000)))


class Form(NamedTuple):
    file: str
    save: Callable
    lossless: bool = True
    needs_fps: bool = False


LOSSY = {"crf": "18", "preset": "veryfast"}
FORMS = {
    "rotated MOV": Form("turned.mov", partial(exact_h264, turn=(90, False))),
    "mirrored MOV": Form("mirrored.mov", partial(exact_h264, turn=(0, True))),
    "variable-rate MKV": Form("variable.mkv", partial(video, kept=variable)),
    "tagged slow motion": Form("slow.mov", slow_motion),
    "TIFF, 10 bits packed": Form("10.tif", partial(tiff, bits=10, packed=True), needs_fps=True),
    "TIFF, 12 bits in 16": Form("12.tif", partial(tiff, bits=12), needs_fps=True),
    "TIFF, 16 bits": Form("16.tif", partial(tiff, bits=16), needs_fps=True),
    "unpadded PNG": Form("png", partial(images, suffix=".png"), needs_fps=True),
    "Phantom": Form("a.cine", cine),
    "Photron": Form("a.mraw", mraw),
    "StreamPix": Form("a.seq", seq),
    "JPEG": Form("jpeg", partial(images, suffix=".jpg"), False, True),
    "H.264": Form("h264.mp4", partial(video, codec="libx264", layout="yuv420p", options=LOSSY), False),
    "HEVC": Form(
        "hevc.mp4",
        partial(video, codec="libx265", layout="yuv420p", options=LOSSY | {"x265-params": "log-level=none"}),
        False,
    ),
}


def agreement(ours, theirs):
    """F1 with the kinds the same, the largest difference in a boundary, and whether all action units are the same."""
    a, b = (list(events.itertuples()) for events in (ours, theirs))
    pairs = []
    for kind in {event.kind for event in a}:
        first, second = ([event for event in events if event.kind == kind] for events in (a, b))
        pairs += [(first[i], second[j]) for i, j in match_by_overlap(first, second).items()]
    apart = [abs(getattr(x, name) - getattr(y, name)) for x, y in pairs for name in ("onset_s", "apex_s", "offset_s")]
    return 2 * len(pairs) / max(len(a) + len(b), 1), max(apart, default=0), all(x.aus == y.aus for x, y in pairs)


def compare(frames, fps, folder, names, pooled):
    plain = fleeting.analyze(frames, fps).events
    print(f"{len(frames)} frames at {fps:g} fps, {len(plain)} events")
    for name in names:
        form = FORMS[name]
        form.save(path := folder / form.file, frames, fps)
        with warnings.catch_warnings(action="ignore"):
            events = fleeting.analyze(path, fps if form.needs_fps else None).events
        f1, worst_s, same = agreement(plain, events)
        pooled[name].append((f1, len(plain) + len(events)))
        units = "the same" if same else "other"
        print(f"  {name:24}F1 {f1:.2f}   within {worst_s * fps:.2f} frames   {units} units", flush=True)
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path, help="lossless, of 8 bits; a simulated face if there are none")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    given = parser.parse_args()
    pooled = {name: [] for name in given.forms}
    with tempfile.TemporaryDirectory() as folder:
        if not given.videos:
            from benchmarks.offline import FPS, face_frames

            compare(face_frames((640, 480), 112, 9), FPS, Path(folder), given.forms, pooled)
        for path in given.videos:
            with VideoFile(path) as source:
                frames = np.concatenate([chunk.upright() for chunk in source.chunks()])
            compare(frames, source.fps, Path(folder), given.forms, pooled)
    for name, scores in pooled.items():
        f1s, counts = zip(*scores, strict=True)
        print(f"{name:26}pooled F1 {np.average(f1s, weights=counts):.3f}")


if __name__ == "__main__":
    main()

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


def save_video(
    path, frames, fps, *, codec="ffv1", layout="gray", options=None, turn=None, tags=None, keep=None, rate=None
):
    """Save frames as a video file.

    `turn` is the degrees and the mirroring that a player must apply, and the stored frames have them undone. `keep`
    picks the frames to save by their index. `rate` is a playback rate to state in place of `fps`.
    """
    stated_fps = round(rate or fps)
    container_options = {"movflags": "use_metadata_tags"} if tags else {}
    with av.open(str(path), "w", options=container_options) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, stated_fps, dict(options or {}))
        if turn:
            degrees, mirrored = turn
            stream.set_display_rotation(degrees, hflip=mirrored)
        for index, frame in enumerate(frames):
            if turn:
                frame = np.rot90(frame[:, ::-1] if mirrored else frame, -degrees // 90)
            if index == 0:
                encoder = stream.codec_context
                encoder.height, encoder.width = frame.shape
                encoder.pix_fmt = layout
            image = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "gray")
            image.pts = index
            image.time_base = Fraction(1, stated_fps)
            if keep is None or keep(index):
                container.mux(stream.encode(image))
        container.mux(stream.encode())


save_exact_h264 = partial(save_video, codec="libx264", options={"qp": "0", "preset": "ultrafast"})


def keep_at_variable_rate(index):
    """Pick frames in turns of 70: at the full rate, at half of it, and with single frames dropped at random."""
    phase = index // 70 % 3
    if phase == 0 or index % 2 == 0:
        return True
    if phase == 1:
        return False
    return np.random.default_rng(index).random() > 0.3


def save_slow_motion(path, frames, fps):
    """Save a video that plays at 30 fps, with its capture rate in Android's tag."""
    save_exact_h264(path, frames, fps, tags={"com.android.capture.fps": f"{fps:f}"}, rate=30)


def save_tiff(path, frames, _, bits, packed=False):
    """Save a TIFF stack, with the pixels scaled to `bits`. Unless they are `packed`, each takes 16."""
    with tifffile.TiffWriter(path, bigtiff=True) as stack:
        for frame in frames:
            scaled = np.rint(frame * ((2**bits - 1) / 255)).astype(np.uint16)
            stack.write(scaled, bitspersample=bits if packed else 16, metadata=None)


def save_images(path, frames, _, suffix):
    """Save a folder of images, whose numbers are not padded."""
    path.mkdir()
    for number, frame in enumerate(frames, 1):
        encoded = cv2.imencode(suffix, frame)[1]
        encoded.tofile(path / f"img{number}{suffix}")


def pack_fields(fields, **values):
    """Pack a little-endian structure from (name, struct format) pairs. Fields with no value are zero."""
    parts = []
    for name, code in fields:
        layout = struct.Struct(f"<{code}")
        parts.append(layout.pack(values[name]) if name in values else bytes(layout.size))
    return b"".join(parts)


def save_cine(path, frames, fps):
    """Save 12-bit frames in Phantom's layout, with the fields that PIMS lists."""
    from pims.cine import BITMAP_INFO_FIELDS, HEADER_FIELDS, SETUP_FIELDS

    count = len(frames)
    height, width = frames[0].shape
    image_bytes = 2 * height * width
    timestamps = (10**9 << 32) + np.rint(np.arange(count) / fps * 2**32).astype("<u8")  # seconds, in 32.32 bits

    setup_bytes = len(pack_fields(SETUP_FIELDS))
    setup = pack_fields(SETUP_FIELDS, length=setup_bytes, frame_rate=round(fps), software_version=702)
    setup += struct.pack("<IHH", 8 + 8 * count, 1002, 1) + timestamps.tobytes()  # the block of times
    setup += struct.pack("<IHH", 8 + 4 * count, 1003, 0) + bytes(4 * count)  # the block of exposures

    setup_offset = 84
    table_offset = setup_offset + len(setup)
    image_offsets = table_offset + 8 * count + (8 + image_bytes) * np.arange(count)
    header = pack_fields(
        HEADER_FIELDS,
        type=b"CI",
        image_count=count,
        off_image_header=44,
        off_setup=setup_offset,
        off_image_offsets=table_offset,
        trigger_time=int(timestamps[0]),
    )
    bitmap_info = pack_fields(
        BITMAP_INFO_FIELDS, bi_width=width, bi_height=height, bi_bit_count=16, bi_image_size=image_bytes
    )
    with path.open("wb") as file:
        file.write(header + bitmap_info + setup + image_offsets.astype("<u8").tobytes())
        for frame in frames:
            bottom_up = frame[::-1].astype("<u2") << 4
            file.write(struct.pack("<II", 8, image_bytes) + bottom_up.tobytes())


def save_mraw(path, frames, fps):
    """Save 12-bit frames as a Photron .mraw, with a .cih header."""
    height, width = frames[0].shape
    header = {
        "Record Rate(fps)": fps,
        "Total Frame": len(frames),
        "Color Bit": 16,
        "Image Height": height,
        "Image Width": width,
    }
    path.with_suffix(".cih").write_text("".join(f"{name} : {value}\n" for name, value in header.items()))
    with path.open("wb") as file:
        file.writelines((frame.astype("<u2") << 4).tobytes() for frame in frames)


def save_seq(path, frames, fps, numbers=None):
    """Save frames in StreamPix 6's layout, each timed at its number over `fps`.

    The header's frame rate is wrong, as it often is in real files.
    """
    if numbers is None:
        numbers = range(len(frames))
    height, width = frames[0].shape
    image_bytes = frames[0].nbytes
    bits = 8 * frames[0].itemsize
    monochrome = 100
    wrong_fps = 10
    header = struct.pack("<L24sll512s", 0xFEED, b"", 5, 1024, b"")  # magic number, name, version, size, description
    header += struct.pack("<6L", width, height, bits, bits, image_bytes, monochrome)
    header += struct.pack("<3Ld", len(frames), 0, image_bytes + 8, wrong_fps)
    with path.open("wb") as file:
        file.write(header.ljust(8192, b"\0"))
        for number, frame in zip(numbers, frames, strict=True):
            seconds, microseconds = divmod(round(1e6 * number / fps), 10**6)
            file.write(frame.tobytes() + struct.pack("<LHH", 10**9 + seconds, *divmod(microseconds, 1000)))


class Form(NamedTuple):
    """A way to store a video. `save` takes a path, the frames and their rate."""

    file: str
    save: Callable
    lossless: bool = True
    needs_fps: bool = False


LOSSY = {"crf": "18", "preset": "veryfast"}
FORMS = {
    "rotated MOV": Form("turned.mov", partial(save_exact_h264, turn=(90, False))),
    "mirrored MOV": Form("mirrored.mov", partial(save_exact_h264, turn=(0, True))),
    "variable-rate MKV": Form("variable.mkv", partial(save_video, keep=keep_at_variable_rate)),
    "tagged slow motion": Form("slow.mov", save_slow_motion),
    "TIFF, 10 bits packed": Form("10.tif", partial(save_tiff, bits=10, packed=True), needs_fps=True),
    "TIFF, 12 bits in 16": Form("12.tif", partial(save_tiff, bits=12), needs_fps=True),
    "TIFF, 16 bits": Form("16.tif", partial(save_tiff, bits=16), needs_fps=True),
    "unpadded PNG": Form("png", partial(save_images, suffix=".png"), needs_fps=True),
    "Phantom": Form("a.cine", save_cine),
    "Photron": Form("a.mraw", save_mraw),
    "StreamPix": Form("a.seq", save_seq),
    "JPEG": Form("jpeg", partial(save_images, suffix=".jpg"), lossless=False, needs_fps=True),
    "H.264": Form("h264.mp4", partial(save_video, codec="libx264", layout="yuv420p", options=LOSSY), lossless=False),
    "HEVC": Form(
        "hevc.mp4",
        partial(save_video, codec="libx265", layout="yuv420p", options=LOSSY | {"x265-params": "log-level=none"}),
        lossless=False,
    ),
}


def measure_agreement(ours, theirs):
    """Compare two tables of events, matching only events of the same kind.

    Return the F1 score, the largest difference in a boundary (in seconds), and whether all action units are the same.
    """
    our_events = list(ours.itertuples())
    their_events = list(theirs.itertuples())
    pairs = []
    for kind in {event.kind for event in our_events}:
        first = [event for event in our_events if event.kind == kind]
        second = [event for event in their_events if event.kind == kind]
        pairs += [(first[i], second[j]) for i, j in match_by_overlap(first, second).items()]
    f1 = 2 * len(pairs) / max(len(our_events) + len(their_events), 1)
    differences_s = [
        abs(getattr(one, boundary) - getattr(other, boundary))
        for one, other in pairs
        for boundary in ("onset_s", "apex_s", "offset_s")
    ]
    same_units = all(one.aus == other.aus for one, other in pairs)
    return f1, max(differences_s, default=0), same_units


def compare(frames, fps, folder, scores):
    """Analyse the frames in each form that `scores` names, and add the F1 score and the event count to its list."""
    reference = fleeting.analyze(frames, fps).events
    print(f"{len(frames)} frames at {fps:g} fps, {len(reference)} events")
    for name in scores:
        form = FORMS[name]
        path = folder / form.file
        form.save(path, frames, fps)
        with warnings.catch_warnings(action="ignore"):
            events = fleeting.analyze(path, fps if form.needs_fps else None).events
        f1, worst_s, same_units = measure_agreement(reference, events)
        scores[name].append((f1, len(reference) + len(events)))
        units = "the same" if same_units else "other"
        print(f"  {name:24}F1 {f1:.2f}   within {worst_s * fps:.2f} frames   {units} units", flush=True)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path, help="lossless, of 8 bits; a simulated face if there are none")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    arguments = parser.parse_args()
    pooled = {name: [] for name in arguments.forms}
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.videos:
            from benchmarks.offline import FPS, face_frames

            compare(face_frames((640, 480), 112, 9), FPS, Path(folder), pooled)
        for path in arguments.videos:
            with VideoFile(path) as source:
                frames = np.concatenate([chunk.upright() for chunk in source.chunks()])
            compare(frames, source.fps, Path(folder), pooled)
    for name, scores in pooled.items():
        f1s, counts = zip(*scores, strict=True)
        print(f"{name:26}pooled F1 {np.average(f1s, weights=counts):.3f}")


if __name__ == "__main__":
    main()

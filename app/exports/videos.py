"""Writes the exported videos: a plain copy, a copy with the regions drawn on it, and slowed clips of events."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.face.regions import DEFAULT_REGIONS, RegionAdjustments, validate_regions
from fleeting.analysis.settings import Status
from fleeting.app.exports.events import ReviewedEvents, timeline_id
from fleeting.app.palette import KIND_COLOURS, ORANGE, YELLOW
from fleeting.app.traces import Overlay, load_traces
from fleeting.camera.chunk import SourceError, prefetch
from fleeting.camera.files.frame_reader import FrameReader
from fleeting.camera.files.video_writer import write_mp4
from fleeting.storage.results_reader import ResultsFolder

CLIP_MARGIN_S = 0.1  # before the onset and after the offset
PHASE_NAMES = "", "onset", "apex", "offset", ""  # by how many of an event's four boundaries have passed
PREFETCH_FRAMES = 8

WHITE = "#FFFFFF"
FONT = cv2.FONT_HERSHEY_SIMPLEX
SUBPIXEL_BITS = 4  # OpenCV takes positions in fixed point, with this many binary places
EYE_PX_PER_LINE_PX = 130  # lines get thicker as the face gets larger
HIGHLIGHT_ACTIVITY = 0.2  # a region that is more active than this is drawn in orange
ARROW_GAIN = 15  # an arrow is this many times as long as the displacement
MIN_ARROW_EYES = 0.04  # in eye distances
MAX_ARROW_EYES = 0.5

TimedImage = tuple[float, NDArray[Any]]  # a time in seconds, and a grey or RGB image


def write_aligned_copy(path: Path, results: ResultsFolder) -> None:
    """Write a copy of the video in which frame n is frame n of the results, upright and at its capture time."""
    times_s = results.timebase.times_s
    with closing(results.open_frame_reader(cache_bytes=0)) as reader:
        images = ((times_s[frame], image) for frame, image in _read_images(reader, range(len(times_s))))
        _encode(path, images, results.fps, comment=timeline_id(results))


def write_overlay(path: Path, reviewed: ReviewedEvents) -> None:
    """Write the video with the regions, their displacements and the events that are under way drawn on it."""
    results = reviewed.results
    times_s = results.timebase.times_s
    adjustments = validate_regions(results.run.settings.regions or DEFAULT_REGIONS)
    traces = load_traces(results)

    def draw_frames(reader: FrameReader) -> Iterator[TimedImage]:
        upcoming = sorted(reviewed.events, key=lambda event: -event.onset_frame)  # the next one is last
        under_way: list[Event] = []
        for frame, grey in _read_images(reader, range(len(times_s))):
            while upcoming and upcoming[-1].onset_frame <= frame:
                under_way.append(upcoming.pop())
            under_way = [event for event in under_way if frame <= event.offset_frame]

            image = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
            overlay = traces.read_overlay(frame)
            caption = [(f"{times_s[frame]:.3f} s   frame {frame}", WHITE)]
            if overlay.status is Status.OK:
                _draw_regions(image, overlay, adjustments)
            else:
                caption.append((f"not measured: {overlay.status.label.replace('_', ' ')}", WHITE))
            caption += [(_name_event(event), KIND_COLOURS[event.kind]) for event in under_way]
            _draw_caption(image, caption)
            yield times_s[frame], image

    with closing(results.open_frame_reader(cache_bytes=0)) as reader:
        _encode(path, draw_frames(reader), results.fps)


def write_clip(path: Path, *, results: ResultsFolder, reader: FrameReader, event: Event, slow: float) -> None:
    """Write one event, `slow` times slower than life. Every frame is kept, and none is interpolated."""
    times_s = results.timebase.times_s
    first, stop = np.searchsorted(times_s, (event.onset_s - CLIP_MARGIN_S, event.offset_s + CLIP_MARGIN_S)).tolist()
    frames = range(first, max(stop, first + 1))

    def draw_frames() -> Iterator[TimedImage]:
        for frame, original in _read_images(reader, frames):
            if frame == event.apex_frame:
                phase = "apex"
            else:
                phase = PHASE_NAMES[int(np.searchsorted(event.boundaries_s, times_s[frame]))]
            caption = [
                (f"{times_s[frame]:.3f} s   frame {frame}   {slow:g} times slower", WHITE),
                (f"{_name_event(event)}   {phase}", WHITE),
            ]
            image = original.copy()  # the reader caches the original, and another clip may need it
            _draw_caption(image, caption)
            yield slow * (times_s[frame] - times_s[first]), image

    _encode(path, draw_frames(), results.fps / slow)


def _encode(path: Path, images: Iterator[TimedImage], fps: float, comment: str = "") -> None:
    """Write an MP4, while another thread reads and draws the next images."""
    with closing(prefetch(images, PREFETCH_FRAMES)) as prefetched:
        write_mp4(path, prefetched, fps, comment)


def _read_images(reader: FrameReader, frames: Iterable[int]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield each frame's number and grey image. One that cannot be read is black, so the others keep their places."""
    black = None
    unreadable = []  # these wait for the next good frame, since the size of an image is not known before the first
    for frame in frames:
        try:
            image = reader.read_frame(frame)
        except SourceError:
            unreadable.append(frame)
            continue
        if black is None:
            black = np.zeros_like(image)
        for missing in unreadable:
            yield missing, black
        unreadable.clear()
        yield frame, image
    if black is None:
        raise SourceError("No picture could be read. The video is damaged, or its files are gone.")
    for missing in unreadable:
        yield missing, black


def _name_event(event: Event) -> str:
    units = f"AU {event.aus}" if event.aus and event.kind != "blink" else ""
    return f"{event.kind} {units} {event.label}".strip()


def _to_rgb(hex_colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(hex_colour.removeprefix("#")))


def _to_fixed_point(pixels: NDArray[Any]) -> Any:
    return np.rint(pixels * 2**SUBPIXEL_BITS).astype(int).tolist()


def _draw_regions(image: NDArray[Any], overlay: Overlay, adjustments: RegionAdjustments) -> None:
    """Draw an ellipse around each region that was measured, and an arrow for its displacement."""
    _, _, eye_px, yaw, pitch, roll = overlay.head.tolist()
    line_px = max(1, round(eye_px / EYE_PX_PER_LINE_PX))
    foreshortened_eye_px = eye_px * np.cos(np.radians([yaw, pitch]))
    half_sizes_px = np.array(adjustments)[:, 2:] * foreshortened_eye_px

    arrows = ARROW_GAIN * overlay.displacements
    lengths_px = np.hypot(*arrows.T)
    arrows *= np.minimum(1, MAX_ARROW_EYES * eye_px / (lengths_px + 1e-9))[:, None]
    # Displacements are measured on the upright face, so turn them by the head's roll.
    cos = math.cos(math.radians(roll))
    sin = math.sin(math.radians(roll))
    tips_px = overlay.centres + np.nan_to_num(arrows) @ np.array([[cos, sin], [-sin, cos]])

    centres = _to_fixed_point(overlay.centres)
    half_sizes = _to_fixed_point(half_sizes_px)
    tips = _to_fixed_point(tips_px)
    for region, activity in enumerate(overlay.activity):
        if not math.isnan(activity):
            is_active = activity > HIGHLIGHT_ACTIVITY
            cv2.ellipse(
                image,
                center=centres[region],
                axes=half_sizes[region],
                angle=roll,
                startAngle=0,
                endAngle=360,
                color=_to_rgb(ORANGE if is_active else WHITE),
                thickness=2 * line_px if is_active else line_px,
                lineType=cv2.LINE_AA,
                shift=SUBPIXEL_BITS,
            )
        if lengths_px[region] > MIN_ARROW_EYES * eye_px:
            cv2.arrowedLine(
                image,
                pt1=centres[region],
                pt2=tips[region],
                color=_to_rgb(YELLOW),
                thickness=2 * line_px,
                line_type=cv2.LINE_AA,
                shift=SUBPIXEL_BITS,
                tipLength=0.25,
            )


def _draw_caption(image: NDArray[Any], lines: list[tuple[str, str]]) -> None:
    """Draw lines of (text, colour) in the top left corner, on a darkened background."""
    scale = max(0.35, min(image.shape[:2]) / 900)
    line_height = 38 * scale
    for row, (text, colour) in enumerate(lines):
        (width, _), _ = cv2.getTextSize(text, FONT, scale, 1)
        top = round(line_height * row)
        bottom = round(line_height * (row + 1))
        image[top:bottom, : width + 10] //= 4
        cv2.putText(
            image,
            text,
            org=(5, bottom - round(10 * scale)),
            fontFace=FONT,
            fontScale=scale,
            color=_to_rgb(colour),
            thickness=1,
            lineType=cv2.LINE_AA,
        )

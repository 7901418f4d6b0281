"""The videos that are exported: a plain copy, one with the overlay, and a slowed clip of an event."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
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
from fleeting.app.traces import Overlay, traces_of
from fleeting.camera.chunk import SourceError, prefetch
from fleeting.camera.files.frame_reader import FrameReader
from fleeting.camera.files.video_writer import write_mp4
from fleeting.storage.results_reader import ResultsFolder

MARGIN_S = 0.1  # of a clip, before the onset and after the offset
ARROW_GAIN, LONGEST_ARROW = 15, 0.5  # times the movement; eye distances
WHITE, FINE = "#FFFFFF", 4  # shapes are placed to 2 ** -FINE of a pixel
Timed = tuple[float, NDArray[Any]]


def write_copy(path: Path, opened: ResultsFolder) -> None:
    """Frame n is frame n of the results, upright and at its capture time."""
    with closing(opened.film(kept_bytes=0)) as film:
        frames = _pictures(film, range(len(opened.clock.times_s)))
        _write(path, ((opened.clock.times_s[n], picture) for n, picture in frames), opened.fps, timeline_id(opened))


def write_overlay(path: Path, coded: ReviewedEvents) -> None:
    opened = coded.opened
    times_s = coded.opened.clock.times_s
    fits = validate_regions(opened.run.settings.regions or DEFAULT_REGIONS)
    traces = traces_of(opened)

    def drawn(film: FrameReader) -> Iterator[Timed]:
        coming = sorted(coded.events, key=lambda event: -event.onset_frame)
        showing = list[Event]()
        for frame, grey in _pictures(film, range(len(times_s))):
            while coming and coming[-1].onset_frame <= frame:
                showing.append(coming.pop())
            showing = [event for event in showing if frame <= event.offset_frame]
            picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
            overlay = traces.overlay(frame)
            lines = [(f"{times_s[frame]:.3f} s   frame {frame}", WHITE)]
            if overlay.status is Status.OK:
                _draw_regions(picture, overlay, fits)
            else:
                lines.append((f"not measured: {overlay.status.label.replace('_', ' ')}", WHITE))
            _caption(picture, lines + [(_name(event), KIND_COLOURS[event.kind]) for event in showing])
            yield times_s[frame], picture

    with closing(opened.film(kept_bytes=0)) as film:
        _write(path, drawn(film), opened.fps)


def write_clip(path: Path, opened: ResultsFolder, film: FrameReader, event: Event, slow: float) -> None:
    """Every frame is kept, and none is made up."""
    times_s = opened.clock.times_s
    first, stop = np.searchsorted(times_s, (event.onset_s - MARGIN_S, event.offset_s + MARGIN_S)).tolist()

    def captioned() -> Iterator[Timed]:
        for frame, picture in _pictures(film, range(first, max(stop, first + 1))):
            phase = ("", "onset", "apex", "offset", "")[int(np.searchsorted(event.boundaries_s, times_s[frame]))]
            phase = "apex" if frame == event.apex_frame else phase
            words = f"{times_s[frame]:.3f} s   frame {frame}   {slow:g} times slower", f"{_name(event)}   {phase}"
            _caption(picture := picture.copy(), [(line, WHITE) for line in words])
            yield slow * (times_s[frame] - times_s[first]), picture

    _write(path, captioned(), opened.fps / slow)


def _write(path: Path, frames: Iterator[Timed], fps: float, comment: str = "") -> None:
    with closing(prefetch(frames, 8)) as made:
        write_mp4(path, made, fps, comment)


def _pictures(film: FrameReader, frames: Iterable[int]) -> Iterator[tuple[int, NDArray[Any]]]:
    """A frame whose picture is gone is black, so that the others keep their places."""
    black = None
    missed = []
    for frame in frames:
        missed.append(frame)
        with suppress(SourceError):
            picture = film.picture(frame)
            black = np.zeros_like(picture) if black is None else black
            yield from ((number, black) for number in missed[:-1])
            missed = []
            yield frame, picture
    if black is None:
        raise SourceError("No picture could be read. The video is damaged, or its files are gone.")
    yield from ((number, black) for number in missed)


def _name(event: Event) -> str:
    return f"{event.kind} {f'AU {event.aus}' * bool(event.aus and event.kind != 'blink')} {event.label}".strip()


def _rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


def _draw_regions(picture: NDArray[Any], overlay: Overlay, fits: RegionAdjustments) -> None:
    _, _, eye_px, yaw, pitch, roll = overlay.head.tolist()
    squeeze = eye_px * np.cos(np.radians([yaw, pitch]))
    width = max(1, round(eye_px / 130))
    arrows = ARROW_GAIN * overlay.displacements
    lengths = np.hypot(*arrows.T)
    arrows *= (np.minimum(1, LONGEST_ARROW * eye_px / (lengths + 1e-9)))[:, None]
    cos = math.cos(math.radians(roll))
    sin = math.sin(math.radians(roll))
    tips = overlay.centres + np.nan_to_num(arrows) @ np.array([[cos, sin], [-sin, cos]])
    shapes = np.stack([overlay.centres, np.array(fits)[:, 2:] * squeeze, tips], 1)
    for (centre, axes, tip), activity, length in zip(
        np.rint(shapes * 2**FINE).astype(int).tolist(), overlay.activity, lengths, strict=True
    ):
        if not math.isnan(activity):
            colour, line = (_rgb(ORANGE), 2 * width) if activity > 0.2 else (_rgb(WHITE), width)
            cv2.ellipse(picture, centre, axes, roll, 0, 360, colour, line, cv2.LINE_AA, FINE)
        if length > 0.04 * eye_px:
            cv2.arrowedLine(picture, centre, tip, _rgb(YELLOW), 2 * width, cv2.LINE_AA, FINE, 0.25)


def _caption(picture: NDArray[Any], lines: list[tuple[str, str]]) -> None:
    scale = max(0.35, min(picture.shape[:2]) / 900)
    for row, (words, colour) in enumerate(lines):
        (width, _), _ = cv2.getTextSize(words, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
        top, bottom = (round(38 * scale * k) for k in (row, row + 1))
        picture[top:bottom, : width + 10] //= 4
        cv2.putText(
            picture,
            words,
            (5, bottom - round(10 * scale)),
            cv2.FONT_HERSHEY_SIMPLEX,
            scale,
            _rgb(colour),
            1,
            cv2.LINE_AA,
        )

"""The widgets that play video: the playback bar, and the view of an event's onset, apex and offset."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QComboBox, QSlider, QWidget

from fleeting.analysis.coding import CodedEvent
from fleeting.analysis.face.geometry import HEAD_COLUMNS
from fleeting.analysis.face.magnify import CLOSE_UP_SIZE, Magnifier, crop_close_up
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.common import Banner, column, format_time, label, row, to_qimage
from fleeting.app.traces import Traces
from fleeting.arrays import Float64Array
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder

SPEEDS = {"1/20": 0.05, "1/10": 0.1, "1/5": 0.2, "1/2": 0.5, "1x": 1.0}
DEFAULT_SPEED = "1/5"

KEY_FRAME_TITLES = "Onset", "Apex", "Offset"
TITLE_HEIGHT_PX = 15

# The magnified loop.
LOOP_SAMPLES = 32  # evenly spaced frames that are taken from an event, besides its key frames
LOOP_FPS = 24
LOOP_PAUSE_FRAMES = 6  # the last image is held for this long
MAX_GAIN = 20
DEFAULT_GAIN = 6


class PlaybackBar(QWidget):
    """The playback bar, which scrubs, steps, plays and loops through a recording.

    `on_frame` is called whenever `frame` changes. `jump` is called with -1 or 1 for the previous or next event.
    """

    def __init__(self, banner: Banner, on_frame: Callable[[], None], jump: Callable[[int], None]) -> None:
        super().__init__()
        self._on_frame = on_frame
        self.frame = 0
        self.traces: Traces | None = None
        self.loop_s: tuple[float, float] | None = None  # the start and end of the loop around the chosen event
        self._playhead_s = 0.0
        self._last_tick_s = 0.0  # by the computer's clock

        self._create_play_buttons(banner, jump)
        self._create_step_buttons(banner)
        self._create_speed_box(banner)
        self._position = label()
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.slider.valueChanged.connect(self.seek)
        controls = self.previous, self.back, self.play, self.forward, self.next, self.loop, self.speed
        self.setLayout(column(self.slider, row(*controls, None, self._position)))

    def _create_play_buttons(self, banner: Banner, jump: Callable[[int], None]) -> None:
        self.play = banner.add_button(
            self, "Play", "Play or pause", self._on_play_toggled, keys="Space", checkable=True
        )
        self.loop = banner.add_button(
            self, "Loop", "Play the chosen event over and over", self._on_loop_toggled, keys="L", checkable=True
        )
        self.previous = banner.add_button(self, "|◀", "The event before", lambda: jump(-1), keys="Up")
        self.next = banner.add_button(self, "▶|", "The next event", lambda: jump(1), keys="Down")

    def _create_step_buttons(self, banner: Banner) -> None:
        self.back = banner.add_button(self, "◁", "Back a frame, or ten with Shift", lambda: self.step(-1), keys="Left")
        self.forward = banner.add_button(self, "▷", "On a frame, or ten with Shift", lambda: self.step(1), keys="Right")
        banner.add_action(self, "", "Back ten frames", lambda: self.step(-10), keys="Shift+Left")
        banner.add_action(self, "", "On ten frames", lambda: self.step(10), keys="Shift+Right")

    def _create_speed_box(self, banner: Banner) -> None:
        self.speed = QComboBox()
        self.speed.addItems(list(SPEEDS))
        self.speed.setCurrentText(DEFAULT_SPEED)
        self.speed.setToolTip("The speed of play ([ and ])")
        self.speed.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        banner.add_action(self, "", "Slower or faster", lambda: self._change_speed(-1), keys="[")
        banner.add_action(self, "", "Slower or faster", lambda: self._change_speed(1), keys="]")

    def open(self, traces: Traces) -> None:
        """Start on a recording, paused at its first frame."""
        self.traces = traces
        self.frame = -1  # so that the seek below counts as a change
        self.pause()
        self.slider.blockSignals(True)
        self.slider.setRange(0, len(traces.times_s) - 1)
        self.slider.blockSignals(False)
        self.slider.setPageStep(round(traces.fps))
        self.seek(0)

    def seek(self, frame: int) -> None:
        """Go to a frame, or to the nearest one that exists."""
        frame = min(max(frame, 0), self.slider.maximum())
        if self.traces and frame != self.frame:
            self._playhead_s = float(self.traces.times_s[frame])
            self._set_frame(frame)

    def step(self, frames: int) -> None:
        """Pause, and move by a number of frames, which may be negative."""
        self.pause()
        self.seek(self.frame + frames)

    def pause(self) -> None:
        """Stop playing and looping."""
        for button in self.play, self.loop:
            button.defaultAction().setChecked(False)

    def tick(self) -> None:
        """While playing, advance by the time since the last call."""
        if self.traces is None or not self.play.isChecked():
            return
        now_s = time.perf_counter()
        self._playhead_s += (now_s - self._last_tick_s) * SPEEDS[self.speed.currentText()]
        self._last_tick_s = now_s

        end_s = self.traces.times_s[-1]
        if self.loop.isChecked() and self.loop_s:
            loop_start_s, loop_end_s = self.loop_s
            if not loop_start_s <= self._playhead_s <= min(loop_end_s, end_s):
                self._playhead_s = max(loop_start_s, 0)
        elif self._playhead_s > end_s:
            self.pause()

        frame = self.traces.frame_at(self._playhead_s)
        if frame != self.frame:
            self._set_frame(frame)

    def _set_frame(self, frame: int) -> None:
        assert self.traces
        self.frame = frame
        self.slider.setValue(frame)
        self._position.setText(f"{format_time(self.traces.times_s[frame])}   frame {frame}")
        self._on_frame()

    def _on_play_toggled(self) -> None:
        self._last_tick_s = time.perf_counter()
        if self.play.isChecked() and self.frame == self.slider.maximum():
            self.seek(0)

    def _on_loop_toggled(self) -> None:
        if self.loop_s is None:
            self.loop.defaultAction().setChecked(False)
            raise FleetingError("Choose an event to loop first.")
        self.play.defaultAction().setChecked(self.loop.isChecked())
        self._on_play_toggled()

    def _change_speed(self, change: int) -> None:
        index = self.speed.currentIndex() + change
        if 0 <= index < len(SPEEDS):
            self.speed.setCurrentIndex(index)


class _Clip(NamedTuple):
    """The close-ups of one event."""

    frames: list[int]  # the numbers of the key frames: onset, apex and offset
    images: list[QImage]  # of those frames
    magnifier: Magnifier


class _LoadedClip(NamedTuple):
    """The outcome of loading an event's clip. If there is no clip, `message` says why."""

    event: CodedEvent
    clip: _Clip | None
    message: str = ""


def _load_clip(results: ResultsFolder, event: CodedEvent) -> _LoadedClip:
    try:
        clip = _extract_clip(results, event)
    except (FleetingError, OSError):
        return _LoadedClip(event, None, "The video cannot be read here.")
    if clip is None:
        return _LoadedClip(event, None, "The face was not measured in this event.")
    return _LoadedClip(event, clip)


def _extract_clip(results: ResultsFolder, event: CodedEvent) -> _Clip | None:
    """Crop the face from frames across an event. Return None if the face was not measured in it."""
    onset, apex_start, apex_end, offset = event.moments
    key_frames = [round(onset), round((apex_start + apex_end) / 2), round(offset)]
    sampled_frames = np.rint(np.linspace(onset, offset, LOOP_SAMPLES)).astype(int).tolist()
    frames = sorted({*key_frames, *sampled_frames})
    heads = _read_head_poses(results, frames)
    if heads is None:
        return None
    reader = results.open_frame_reader()
    try:
        faces = [crop_close_up(reader.read_frame(frame), head) for frame, head in zip(frames, heads, strict=True)]
    finally:
        reader.close()
    key_images = [to_qimage(faces[frames.index(frame)]) for frame in key_frames]
    return _Clip(key_frames, key_images, Magnifier.from_faces(faces))


def _read_head_poses(results: ResultsFolder, frames: list[int]) -> Float64Array | None:
    """Return a row of `HEAD_COLUMNS` for each of the sorted `frames`, or None if their range has no measured frame.

    An unmeasured frame takes the pose of the next measured one, or else of the last.
    """
    heads = results.columns(HEAD_COLUMNS, slice(frames[0], frames[-1] + 1)).T.astype(float)
    measured = np.flatnonzero(~np.isnan(heads[:, 0]))
    if len(measured) == 0:
        return None
    next_measured = np.searchsorted(measured, np.subtract(frames, frames[0])).clip(max=len(measured) - 1)
    return np.asarray(heads[measured[next_measured]])


class _Tiles(QWidget):
    """Paints the three key frames and the magnified image with their titles, or a message if there are no images."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumHeight(150)
        self.images: list[QImage] = []
        self.titles: list[str] = []
        self.message = ""

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.PANEL))
            painter.setFont(theme.small_font(self.font()))
            if self.images:
                self._paint_tiles(painter)
            else:
                painter.setPen(QColor(theme.FAINT))
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, self.message)

    def _paint_tiles(self, painter: QPainter) -> None:
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.setPen(QColor(theme.TEXT))
        for image, title, tile in zip(self.images, self.titles, self._place_tiles(), strict=True):
            painter.drawImage(tile, image)
            strip = tile.adjusted(0, tile.height() - TITLE_HEIGHT_PX, 0, 0)
            painter.fillRect(strip, theme.translucent(theme.PANEL, 0.75))
            painter.drawText(strip, Qt.AlignmentFlag.AlignCenter, title)

    def _place_tiles(self) -> list[QRectF]:
        """Return three tiles in a row, and one below that fills the rest, since the magnified image needs the size."""
        image_width, image_height = CLOSE_UP_SIZE
        max_row_height = self.height() / 2.4
        pitch = min(self.width() / 3, max_row_height * image_width / image_height)
        small_width = pitch - 2
        small_height = small_width * image_height / image_width
        left = (self.width() - 3 * pitch) / 2
        small_tiles = [QRectF(left + index * pitch, 0, small_width, small_height) for index in range(3)]

        gap = 3
        large_height = self.height() - small_height - gap
        large_width = large_height * image_width / image_height
        large_tile = QRectF((self.width() - large_width) / 2, small_height + gap, large_width, large_height)
        return [*small_tiles, large_tile]


class KeyFrames(QWidget):
    """Shows an event's onset, apex and offset side by side, above a loop of it with the motion magnified."""

    def __init__(self) -> None:
        super().__init__()
        self._loader: LatestOnlyLoader[_LoadedClip] = LatestOnlyLoader("key frames")
        self._event: CodedEvent | None = None
        self._loop_step = -1  # the step of the loop that was last drawn
        self.clip: _Clip | None = None
        self.tiles = _Tiles()
        self.gain = QSlider(Qt.Orientation.Horizontal)
        self.gain.setRange(1, MAX_GAIN)
        self.gain.setValue(DEFAULT_GAIN)
        self.gain.setToolTip("How many times the motion is magnified. Noise is magnified with it.")
        self.gain.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setLayout(column(self.tiles, row(label("Magnify", "faint"), self.gain), grows=self.tiles))

    def show_event(self, results: ResultsFolder, event: CodedEvent | None) -> None:
        """Start to load an event's frames in the background, unless its boundaries are those already shown."""
        if event and self._event and event.moments == self._event.moments:
            return
        self._event = event
        self.clip = None
        self.tiles.images = []
        self.tiles.message = "…" if event else "Choose an event to see its key frames."
        self.tiles.update()
        if event:
            self._loader.submit(partial(_load_clip, results, event))

    def tick(self) -> None:
        """Take in a clip that has loaded, and advance the loop."""
        loaded = self._loader.take_result()
        if loaded and loaded.event is self._event:
            self.clip = loaded.clip
            self.tiles.message = loaded.message
            self.tiles.update()
        step = int(time.perf_counter() * LOOP_FPS)
        if self.clip and step != self._loop_step:
            self._loop_step = step
            self._draw_loop_step(self.clip, step)

    def _draw_loop_step(self, clip: _Clip, step: int) -> None:
        count = len(clip.magnifier.faces)
        index = min(step % (count + LOOP_PAUSE_FRAMES), count - 1)
        gain = self.gain.value()
        key_titles = [f"{title} {frame}" for title, frame in zip(KEY_FRAME_TITLES, clip.frames, strict=True)]
        self.tiles.images = [*clip.images, to_qimage(clip.magnifier.draw(index, gain))]
        self.tiles.titles = [*key_titles, f"Magnified {gain} times"]
        self.tiles.update()

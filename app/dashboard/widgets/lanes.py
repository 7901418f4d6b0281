"""The lanes of a timeline. A lane is one horizontal strip, which shows a series as curves or as a heat map."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QRectF, Qt
from PySide6.QtWidgets import QGraphicsLineItem

from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.signal_menu import SignalGroup
from fleeting.app.palette import GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION, YELLOW
from fleeting.app.traces import Series
from fleeting.arrays import Float32Array, Float64Array

MIN_RESOLUTION = 100  # a lane that is narrower than this, in pixels, is drawn as if it were this wide

CURVE_COLOURS = SKY, ORANGE, GREEN, YELLOW, PURPLE, VERMILION, theme.TEXT, GREY
SIGNAL_COLOURS = theme.TEXT, YELLOW  # these stand out from the shading of events
LEGEND_FRACTION = 0.25  # of the range of values, which is kept clear above the curves for the legend
SCALE_STEPS = 1, 1.5, 2, 3, 5, 7, 10  # a scale ends at one of these times a power of ten
MIN_SCALE_FILL = 0.4  # a scale shrinks once the peak is no more than this fraction of it
MIN_NEGATIVE_FRACTION = 0.1  # a signal's scale goes at least this far below zero, as a fraction of its top
SIGNAL_MARGIN = 0.05  # of a signal's scale, kept clear at both ends

# Indices into a heat map's 256 colours.
_UNMEASURED_SHADE = 0
_NO_FRAME_SHADE = 1  # before the first frame, or after the last
_FIRST_VALUE_SHADE = 2
_VALUE_SHADES = 255 - _FIRST_VALUE_SHADE


class Lane(ABC):
    """One strip of a timeline. The lanes share the height in proportion to their `relative_height`.

    A lane draws only its data. `Marks` paints its title, scale, legend and row names.
    """

    def __init__(self, title: str, relative_height: float) -> None:
        self.title = title
        self.relative_height = relative_height
        self.scale_text = ""
        self.legend: list[tuple[str, str]] = []  # each curve's name and colour
        self.note = ""  # shown in a lane that has nothing to draw
        self.row_names: list[str] = []  # only a heat map has rows
        self.box = pg.ViewBox(enableMouse=False, enableMenu=False, defaultPadding=0)
        self.box.disableAutoRange()

    @property
    def rect(self) -> QRectF:
        """The lane's place in the timeline, in pixels."""
        return QRectF(self.box.geometry())

    @property
    def _resolution(self) -> int:
        """The number of columns to draw."""
        return max(MIN_RESOLUTION, int(self.rect.width()))

    @abstractmethod
    def draw(self, series: Series | None, times_s: Float64Array, frames: slice, span_s: tuple[float, float]) -> None:
        """Draw some frames of a series, or nothing if it is None.

        `times_s` has the time of every frame in the series, and `span_s` the times at the lane's two ends.
        """


class CurveLane(Lane):
    """A lane of curves. Its scale starts at 0, or is symmetric if `signed`, and reaches at least `min_scale`."""

    def __init__(
        self, title: str, *, relative_height: float, min_scale: float, signed: bool = False, unit: str = ""
    ) -> None:
        super().__init__(title, relative_height)
        self._min_scale = min_scale
        self._signed = signed
        self._unit = unit
        self._scale = min_scale
        self._curves: dict[int, Any] = {}  # by channel

    def set_channels(self, names: dict[int, str], colours: Sequence[str] = CURVE_COLOURS) -> None:
        """Choose the channels to draw, with their names in the legend. Once the colours run out, lines are dotted."""
        for curve in self._curves.values():
            self.box.removeItem(curve)
        self._curves = {}
        self.legend = []
        for position, (channel, name) in enumerate(names.items()):
            colour = colours[position % len(colours)]
            style = Qt.PenStyle.SolidLine if position < len(colours) else Qt.PenStyle.DotLine
            curve = pg.PlotCurveItem(pen=pg.mkPen(colour, style=style))
            self.box.addItem(curve, ignoreBounds=True)
            self._curves[channel] = curve
            self.legend.append((name, colour))

    def draw(self, series: Series | None, times_s: Float64Array, frames: slice, span_s: tuple[float, float]) -> None:
        for curve in self._curves.values():
            curve.setVisible(series is not None)
        if series is None or not self._curves:
            return
        x, y = self._compute_points(series, times_s, frames)
        for curve, values in zip(self._curves.values(), y, strict=True):
            curve.setData(x, values, connect="finite")
        self._update_scale(y)
        self.box.setRange(xRange=span_s, yRange=self._compute_y_range(), padding=0)

    def _compute_points(
        self, series: Series, times_s: Float64Array, frames: slice
    ) -> tuple[Float64Array, Float32Array]:
        """Return the times of the curves' points, and their values with shape (curves, points)."""
        channels = list(self._curves)
        first_frames, minima, maxima = series.decimate(frames.start, frames.stop, self._resolution)
        x = times_s[first_frames]
        if len(first_frames) >= frames.stop - frames.start:  # each bucket is one frame
            return x, maxima[channels]
        # Each bucket becomes a vertical stroke from its minimum to its maximum.
        strokes = np.stack([minima[channels], maxima[channels]], axis=-1)
        return x.repeat(2), strokes.reshape(len(channels), -1)

    def _update_scale(self, values: Float32Array) -> None:
        self._scale = _fit_scale(self._scale, np.abs(values), self._min_scale)
        prefix = "±" if self._signed else "0 to "
        self.scale_text = f"{prefix}{self._scale:.2g}{self._unit}"

    def _compute_y_range(self) -> tuple[float, float]:
        """Return the values at the lane's bottom and top, which leave margins around the scale."""
        lowest = -self._scale if self._signed else 0
        legend_space = (self._scale - lowest) * LEGEND_FRACTION
        has_legend = any(name for name, _ in self.legend)
        top_margin = legend_space if has_legend else 0.2 * legend_space
        return lowest - legend_space / 10, self._scale + top_margin


class SignalLane(CurveLane):
    """A lane for a group of signals, with a line at zero.

    A unit moves much further than it relaxes, so the two ends of the scale are fitted separately.
    """

    def __init__(self, group: SignalGroup, *, relative_height: float) -> None:
        super().__init__(group.title, relative_height=relative_height, min_scale=group.min_scale, unit=group.unit)
        self.group = group
        self._depth = 0.0  # how far the scale goes below zero
        self._zero_line = QGraphicsLineItem()
        self._zero_line.setPen(pg.mkPen(theme.DISABLED))
        self.box.addItem(self._zero_line, ignoreBounds=True)
        self.set_channels(dict(enumerate(group.legends)), SIGNAL_COLOURS)

    def draw(self, series: Series | None, times_s: Float64Array, frames: slice, span_s: tuple[float, float]) -> None:
        super().draw(series, times_s, frames, span_s)
        self._zero_line.setVisible(series is not None)
        self._zero_line.setLine(span_s[0], 0, span_s[1], 0)

    def _update_scale(self, values: Float32Array) -> None:
        self._scale = _fit_scale(self._scale, values, self._min_scale)
        if (values < 0).any():
            self._depth = _fit_scale(self._depth, -values, MIN_NEGATIVE_FRACTION * self._scale)
        else:
            self._depth = 0
        self.scale_text = f"{0 - self._depth:g} to {self._scale:g}{self._unit}"

    def _compute_y_range(self) -> tuple[float, float]:
        margin = SIGNAL_MARGIN * (self._scale + self._depth)
        return -self._depth - margin, self._scale + margin


def _fit_scale(scale: float, values: Float32Array, min_scale: float) -> float:
    """Return a round end for a scale. It changes only if the values fit it badly, which makes it easier to read."""
    peak = max(float(np.fmax.reduce(values, axis=None, initial=0)), min_scale)
    if MIN_SCALE_FILL * scale < peak <= scale:
        return scale
    decade = 10.0 ** math.floor(math.log10(peak))
    return next(step * decade for step in SCALE_STEPS if step * decade >= peak)


class HeatLane(Lane):
    """A lane that shows each of `channels` as a row of colours, from the top down.

    Each range of rows in `scale_groups` is scaled to its own peak. If there are none, values must run from 0 to 1.
    """

    def __init__(
        self,
        *,
        relative_height: float,
        row_names: list[str],
        channels: Sequence[int],
        scale_groups: Sequence[range] = (),
    ) -> None:
        super().__init__("", relative_height)
        self.row_names = row_names
        self.channels = list(channels)
        self._scale_groups = scale_groups
        colours = pg.colormap.get("viridis" if scale_groups else "inferno").getLookupTable(nPts=256, alpha=False)
        colours[_UNMEASURED_SHADE] = pg.mkColor(theme.LINE).getRgb()[:3]
        colours[_NO_FRAME_SHADE] = pg.mkColor(theme.BACKGROUND).getRgb()[:3]
        self._image = pg.ImageItem(axisOrder="row-major", lut=colours)
        self.box.addItem(self._image, ignoreBounds=True)
        self.box.invertY()

    def draw(self, series: Series | None, times_s: Float64Array, frames: slice, span_s: tuple[float, float]) -> None:
        self._image.setVisible(series is not None)
        if series is None:
            return
        width = self._resolution
        first_frames, _, maxima = series.decimate(frames.start, frames.stop, width)
        shades = self._to_shades(maxima)

        # Frames may be unevenly spaced, so each column of pixels looks its bucket up by time.
        columns_s = np.linspace(*span_s, width)
        half_frame_s = (times_s[-1] - times_s[0]) / len(times_s) / 2
        buckets = np.searchsorted(times_s[first_frames], columns_s + half_frame_s, "right") - 1
        image = shades[:, np.maximum(buckets, 0)]
        has_no_frame = (columns_s < times_s[0] - half_frame_s) | (columns_s > times_s[-1] + half_frame_s)
        image[:, has_no_frame] = _NO_FRAME_SHADE

        self._image.setImage(np.ascontiguousarray(image), autoLevels=False)
        self.box.setRange(xRange=(0, width), yRange=(0, len(image)), padding=0)

    def _to_shades(self, maxima: Float32Array) -> NDArray[np.uint8]:
        """Convert (channels, buckets) of values to (rows, buckets) of indices into the colours."""
        values: NDArray[Any] = maxima[self.channels]
        for rows in self._scale_groups:
            peak = np.fmax.reduce(values[rows], axis=None, initial=1e-9)
            values[rows] = np.sqrt(values[rows] / peak)
        shades: NDArray[Any] = np.nan_to_num(_FIRST_VALUE_SHADE + _VALUE_SHADES * values, nan=_UNMEASURED_SHADE)
        return shades.astype(np.uint8)

    def channel_at(self, y: float) -> int:
        """Return the channel whose row is at a height in the timeline, in pixels."""
        row = int((y - self.rect.top()) / self.rect.height() * len(self.channels))
        return self.channels[min(row, len(self.channels) - 1)]

"""The strips of a timeline: curves, or rows of colour."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QRectF, Qt

from fleeting.analysis.face.geometry import Float64Array
from fleeting.app.dashboard import theme
from fleeting.app.look import GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION, YELLOW
from fleeting.app.review.traces import Series

COLOURS = SKY, ORANGE, GREEN, YELLOW, PURPLE, VERMILION, theme.TEXT, GREY
LEGEND_SHARE = 0.25  # of a lane's height is kept clear for its legend


class Lane:
    def __init__(self, title: str, weight: float) -> None:
        self.title, self.weight, self.scale = title, weight, ""
        self.legend: list[tuple[str, str]] = []  # words and colours
        self.rows: list[str] = []  # the names of rows, where it has them
        self.box = pg.ViewBox(enableMouse=False, enableMenu=False, defaultPadding=0)
        self.box.disableAutoRange()

    @property
    def rect(self) -> QRectF:
        return QRectF(self.box.geometry())


class Curves(Lane):
    def __init__(self, title: str, weight: float, least: float, signed: bool = False, unit: str = "") -> None:
        super().__init__(title, weight)
        self._least, self._signed, self._unit, self._top = least, signed, unit, least
        self._curves: dict[int, Any] = {}

    def choose(self, channels: dict[int, str]) -> None:
        for curve in self._curves.values():
            self.box.removeItem(curve)
        self._curves, self.legend = {}, []
        for place, (channel, words) in enumerate(channels.items()):
            colour = COLOURS[place % len(COLOURS)]
            style = Qt.PenStyle.SolidLine if place < len(COLOURS) else Qt.PenStyle.DotLine
            self._curves[channel] = curve = pg.PlotCurveItem(pen=pg.mkPen(colour, style=style))
            self.box.addItem(curve, ignoreBounds=True)
            self.legend.append((words, colour))

    def draw(self, series: Series | None, times_s: Float64Array, frames: slice, span_s: tuple[float, float]) -> None:
        for curve in self._curves.values():
            curve.setVisible(series is not None)
        if series is None or not self._curves:
            return
        firsts, lows, highs = series.window(frames.start, frames.stop, max(100, int(self.rect.width())))
        x, y = times_s[firsts], highs[list(self._curves)]
        if len(firsts) < frames.stop - frames.start:
            x, y = x.repeat(2), np.stack([lows[list(self._curves)], y], axis=-1).reshape(len(y), -1)
        for curve, values in zip(self._curves.values(), y, strict=True):
            curve.setData(x, values, connect="finite")
        peak = max(float(np.fmax.reduce(np.abs(y), None, initial=0)), self._least)
        if not 0.4 * self._top < peak <= self._top:  # a scale that holds still is easier to read
            decade = 10 ** math.floor(math.log10(peak))
            self._top = next(step * decade for step in (1, 1.5, 2, 3, 5, 7, 10) if step * decade >= peak)
        bottom = -self._top * self._signed
        self.scale = f"{'±' if self._signed else '0 to '}{self._top:.2g}{self._unit}"
        room = (self._top - bottom) * LEGEND_SHARE
        self.box.setRange(
            xRange=span_s,
            yRange=(bottom - room / 10, self._top + room * (1 if any(words for words, _ in self.legend) else 0.2)),
            padding=0,
        )


class Heat(Lane):
    def __init__(self, weight: float, rows: list[str], order: Sequence[int], scaled_by: Sequence[range] = ()) -> None:
        """Each range of rows in `scaled_by` is scaled to its own peak. Without any, values run from 0 to 1."""
        super().__init__("", weight)
        self.rows, self.order, self._scaled_by = rows, list(order), scaled_by
        colours = pg.colormap.get("inferno" if not scaled_by else "viridis").getLookupTable(nPts=256, alpha=False)
        colours[0] = pg.mkColor(theme.LINE).getRgb()[:3]  # not measured
        colours[1] = pg.mkColor(theme.BACKGROUND).getRgb()[:3]  # before the first frame
        self._image = pg.ImageItem(axisOrder="row-major", lut=colours)
        self.box.addItem(self._image, ignoreBounds=True)
        self.box.invertY()

    def draw(self, series: Series | None, times_s: Float64Array, frames: slice, span_s: tuple[float, float]) -> None:
        self._image.setVisible(series is not None)
        if series is None:
            return
        width = max(100, int(self.rect.width()))
        firsts, _, highs = series.window(frames.start, frames.stop, width)
        values: NDArray[Any] = highs[self.order]
        for rows in self._scaled_by:
            values[rows] = np.sqrt(values[rows] / np.fmax.reduce(values[rows], None, initial=1e-9))
        shades = np.nan_to_num(2 + 253 * values).astype(np.uint8)
        columns_s, starts_s = np.linspace(*span_s, width), times_s[firsts]
        half_s = (times_s[-1] - times_s[0]) / len(times_s) / 2
        picture = shades[:, np.maximum(np.searchsorted(starts_s, columns_s + half_s, "right") - 1, 0)]
        picture[:, (columns_s < times_s[0] - half_s) | (columns_s > times_s[-1] + half_s)] = 1
        self._image.setImage(np.ascontiguousarray(picture), autoLevels=False)
        self.box.setRange(xRange=(0, width), yRange=(0, len(picture)), padding=0)

    def row_at(self, y: float) -> int:
        return self.order[min(int((y - self.rect.top()) / self.rect.height() * len(self.order)), len(self.order) - 1)]

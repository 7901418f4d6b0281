"""An evaluation's figures, as SVG. Whiskers and bands are intervals over subjects, and grey marks are chance."""

import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fleeting.app.look import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION

COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION)
PLOT_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


def _svg(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()


def _series(axes: Axes, table: pd.DataFrame, along: str, series: str, joined: bool) -> None:
    places, names = list(dict.fromkeys(table[along])), list(dict.fromkeys(table[series]))
    for k, name in enumerate(names):
        rows, colour = table[table[series] == name], COLOURS[k % len(COLOURS)]
        x = np.array([places.index(place) for place in rows[along]]) + 0.5 * ((k + 0.5) / len(names) - 0.5)
        axes.vlines(x, rows["low"], rows["high"], colour, lw=1)
        axes.plot(x, rows["value"], "o-" if joined else "o", color=colour, ms=4, lw=1, label=str(name))
        axes.plot(x, rows["chance"], "_", color=GREY)
    long = sum(len(str(place).split("\n")[0]) for place in places) > 45
    axes.set_xticks(range(len(places)), map(str, places), rotation=45 * long, ha="right" if long else "center")
    axes.set_ylim(0, 1.02)
    axes.grid(axis="y", color="#eee")
    if len(names) > 1:
        axes.legend(frameon=False, ncols=len(names), loc="lower left", bbox_to_anchor=(0, 1), handletextpad=0.2)


def plot_scores(table: pd.DataFrame, along: str, series: str, words: tuple[str, str], joined: bool = False) -> bytes:
    """`words` name the two axes."""
    with rc_context(PLOT_STYLE):
        figure = Figure((min(10, max(5, 0.3 * len(table))), 3.2), layout="constrained")
        _series(axes := figure.add_subplot(), table, along, series, joined)
        axes.set(xlabel=words[0], ylabel=words[1])
        return _svg(figure)


def plot_confusion(table: pd.DataFrame) -> bytes:
    classes = sorted(set(table["true"]), key=lambda name: (len(name.split()[0]), name.replace("onset", "a")))
    answers = classes + sorted(set(table["predicted"]) - set(classes))
    shares = (
        table.pivot_table("share", "true", "predicted").reindex(index=classes, columns=answers).fillna(0).to_numpy()
    )
    with rc_context(PLOT_STYLE):
        side = min(10, 2 + 0.32 * len(answers))
        figure = Figure((side, side), layout="constrained")
        axes = figure.add_subplot(xlabel="predicted", ylabel="true")
        axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="none")
        axes.set_xticks(range(len(answers)), answers, rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), classes)
        for row, column in np.argwhere(shares >= 0.005) if len(answers) <= 25 else ():
            colour, text = "white" if shares[row, column] > 0.6 else "black", f"{shares[row, column]:.2f}"
            axes.text(column, row, text.removeprefix("0"), color=colour, ha="center", va="center", size=7)
        return _svg(figure)

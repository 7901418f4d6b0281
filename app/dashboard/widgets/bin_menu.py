"""The 32 bins by what they mean, and the menu that chooses among them."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtWidgets import QMenu, QToolButton

from fleeting.app.dashboard.widgets.common import remembered
from fleeting.storage.tables import BIN_NAMES

PLANES = {"XY": range(8), "YT": range(8, 20), "XT": range(20, 32)}
PLANE_WORDS = {"XY": "edges", "YT": "up, down", "XT": "left, right"}
USUAL = 0, 2, 8, 13, 14, 19, 20, 25, 26, 31  # two kinds of edge, and the slow motion that faint movements make


class Bin(NamedTuple):
    short: str
    long: str
    group: str


def _temporal(plane: str, ways: tuple[str, str], arrows: str, sides: tuple[str, str]) -> list[Bin]:
    """The angle rises from a positive gradient through a rise in brightness, which is motion against the gradient."""
    bins = []
    for k in range(12):
        way = k % 6 // 3
        speed = ("slow", "medium", "fast")[min(k % 6, 5 - k % 6)]
        falling = 3 <= k < 9
        long = f"{ways[way]}, {speed}, edges that are brighter {sides[falling]}"
        bins.append(Bin(f"{arrows[way]}{speed}{'+-'[falling]}", long, f"{plane} {ways[way]} {'+-'[falling]}"))
    return bins


_TOWARDS = "right", "lower right", "bottom", "lower left", "left", "upper left", "top", "upper right"
BINS = [
    *(
        Bin(f"brighter {a}", f"edges brighter towards the {to}", "XY edges")
        for a, to in zip("→↘↓↙←↖↑↗", _TOWARDS, strict=True)
    ),
    *_temporal("YT", ("up", "down"), "↑↓", ("below", "above")),
    *_temporal("XT", ("left", "right"), "←→", ("on the right", "on the left")),
]


class BinMenu(QToolButton):
    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__(popupMode=QToolButton.ToolButtonPopupMode.InstantPopup)
        self.setText("Bins ▾")
        self.setToolTip("Choose the bins that are drawn as lines. + and - are the two polarities of an edge.")
        self.setMenu(menu := QMenu(self))
        shown = str(remembered().value("bins", " ".join(map(str, USUAL)))).split()
        self.choices = []
        for plane, members in PLANES.items():
            submenu = menu.addMenu(f"{plane}: {PLANE_WORDS[plane]}")
            for index in members:
                self.choices.append(action := submenu.addAction(f"{BIN_NAMES[index]}: {BINS[index].long}"))
                action.setCheckable(True)
                action.setChecked(str(index) in shown)
                action.toggled.connect(lambda: remembered().setValue("bins", " ".join(map(str, self.chosen))))
                action.toggled.connect(lambda: on_change())

    @property
    def chosen(self) -> list[int]:
        return [index for index, action in enumerate(self.choices) if action.isChecked()]

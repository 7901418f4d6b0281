"""What each of the descriptor's 32 bins means, and the menu that chooses which are drawn."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QToolButton

from fleeting.app.dashboard.widgets.common import open_preferences
from fleeting.storage.tables import BIN_NAMES

PLANE_BINS = {"XY": range(8), "YT": range(8, 20), "XT": range(20, 32)}
PLANE_MEANINGS = {"XY": "edges", "YT": "up, down", "XT": "left, right"}
# Two kinds of edge, and the slow motion that faint movements make.
DEFAULT_BINS = 0, 2, 8, 13, 14, 19, 20, 25, 26, 31


class BinLabels(NamedTuple):
    """The texts that describe one bin."""

    legend: str
    description: str
    group: str  # names a run of neighbouring rows in the heat map


def _label_spatial_bins() -> list[BinLabels]:
    sides = "right", "lower right", "bottom", "lower left", "left", "upper left", "top", "upper right"
    return [
        BinLabels(f"brighter {arrow}", f"edges brighter towards the {side}", "XY edges")
        for arrow, side in zip("→↘↓↙←↖↑↗", sides, strict=True)
    ]


def _label_temporal_bins(plane: str, arrows: dict[str, str], brighter_sides: dict[str, str]) -> list[BinLabels]:
    """Label the 12 bins of the YT or XT plane, in order of angle.

    The angle starts at a positive spatial gradient and turns towards a rise in brightness over time, which is motion
    against the gradient. `arrows` maps the directions of motion to their symbols, with that direction first.
    `brighter_sides` gives the brighter side of an edge of each polarity, "+" and "-".
    """
    against, along = arrows
    speeding_up = "slow", "medium", "fast"
    slowing_down = "fast", "medium", "slow"
    quadrants = [
        (against, "+", speeding_up),
        (along, "-", slowing_down),
        (against, "-", speeding_up),
        (along, "+", slowing_down),
    ]
    return [
        BinLabels(
            legend=f"{arrows[direction]}{speed}{polarity}",
            description=f"{direction}, {speed}, edges that are brighter {brighter_sides[polarity]}",
            group=f"{plane} {direction} {polarity}",
        )
        for direction, polarity, speeds in quadrants
        for speed in speeds
    ]


BIN_LABELS = [
    *_label_spatial_bins(),
    *_label_temporal_bins("YT", {"up": "↑", "down": "↓"}, {"+": "below", "-": "above"}),
    *_label_temporal_bins("XT", {"left": "←", "right": "→"}, {"+": "on the right", "-": "on the left"}),
]


def describe_bin(index: int) -> str:
    """Return a bin's name and what it measures."""
    return f"{BIN_NAMES[index]}: {BIN_LABELS[index].description}"


def describe_plane(plane: str, separator: str = " ") -> str:
    """Return a plane's name and what its bins measure."""
    return f"{plane}{separator}{PLANE_MEANINGS[plane]}"


class BinMenu(QToolButton):
    """A button with a menu in which to tick the bins that are drawn as curves. The choice is remembered."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__(popupMode=QToolButton.ToolButtonPopupMode.InstantPopup)
        self._on_change = on_change
        self.setText("Bins ▾")
        self.setToolTip("Choose the bins that are drawn as lines. + and - are the two polarities of an edge.")
        self.bin_actions: list[QAction] = []  # one for each bin
        self.setMenu(self._build_menu())

    @property
    def chosen(self) -> list[int]:
        """The indices of the ticked bins."""
        return [index for index, action in enumerate(self.bin_actions) if action.isChecked()]

    def _build_menu(self) -> QMenu:
        default = " ".join(map(str, DEFAULT_BINS))
        ticked = str(open_preferences().value("bins", default)).split()
        menu = QMenu(self)
        for plane, bins in PLANE_BINS.items():
            submenu = menu.addMenu(describe_plane(plane, separator=": "))
            for index in bins:
                action = submenu.addAction(describe_bin(index))
                action.setCheckable(True)
                action.setChecked(str(index) in ticked)
                action.toggled.connect(lambda: self._on_toggled())
                self.bin_actions.append(action)
        return menu

    def _on_toggled(self) -> None:
        open_preferences().setValue("bins", " ".join(map(str, self.chosen)))
        self._on_change()

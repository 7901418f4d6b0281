"""The signals' names as a psychologist knows them, and the menu that chooses which get a lane."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QToolButton

from fleeting.analysis.signals.columns import GAZE_COLUMNS, OPENNESS_COLUMNS, SIDE_NAMES, SIDED_UNITS, SIGNAL_UNITS
from fleeting.app.dashboard.widgets.common import open_preferences

# As in the Facial Action Coding System.
UNIT_NAMES = {
    1: "inner brow raiser",
    2: "outer brow raiser",
    4: "brow lowerer",
    5: "upper lid raiser",
    6: "cheek raiser",
    7: "lid tightener",
    9: "nose wrinkler",
    10: "upper lip raiser",
    12: "lip corner puller",
    14: "dimpler",
    15: "lip corner depressor",
    17: "chin raiser",
    18: "lip puckerer",
    20: "lip stretcher",
    24: "lip pressor",
    25: "lips part",
    26: "jaw drop",
}
DEFAULT_CHOICES = "au01", "au02", "au04", "au06", "au12"
SIDES = "sides"  # the choice that splits each unit into its two sides
SIDE_LEGENDS = tuple(side[0].upper() for side in SIDE_NAMES)  # as in the regions' names


@dataclass(frozen=True)
class SignalGroup:
    """The signals that share a lane."""

    title: str
    columns: tuple[str, ...]
    legends: tuple[str, ...] = ("",)  # one for each column
    unit: str = " mm"
    min_scale: float = 1  # so that noise is not drawn as large as a movement


OTHER_GROUPS = {
    "openness": SignalGroup("eye openness", OPENNESS_COLUMNS, SIDE_LEGENDS, min_scale=10),
    "gaze": SignalGroup("gaze", GAZE_COLUMNS, ("→", "↑"), unit="°", min_scale=10),
    "speaking": SignalGroup("speaking", ("speaking",), unit=""),
}


def _unit_group(unit: int, with_sides: bool) -> SignalGroup:
    title = f"AU {unit} {UNIT_NAMES[unit]}"
    if with_sides and unit in SIDED_UNITS:
        return SignalGroup(title, tuple(f"au{unit:02d}_{side}_mm" for side in SIDE_NAMES), SIDE_LEGENDS)
    return SignalGroup(title, (f"au{unit:02d}_mm",))


def _list_groups(with_sides: bool) -> dict[str, SignalGroup]:
    """Return every group that can be chosen, by its key in the preferences."""
    return {f"au{unit:02d}": _unit_group(unit, with_sides) for unit in SIGNAL_UNITS} | OTHER_GROUPS


class SignalMenu(QToolButton):
    """A button with a menu in which to tick the signals that are drawn. The choice is remembered."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__(popupMode=QToolButton.ToolButtonPopupMode.InstantPopup)
        self._on_change = on_change
        self.setText("Signals ▾")
        self.setToolTip("Choose the action units that are drawn, in millimetres from the neutral face")
        self.choices: dict[str, QAction] = {}  # by their keys in the preferences
        self.setMenu(self._build_menu())

    @property
    def chosen(self) -> list[SignalGroup]:
        """The ticked groups, from the top of the menu down."""
        groups = _list_groups(with_sides=self.choices[SIDES].isChecked())
        return [group for key, group in groups.items() if self.choices[key].isChecked()]

    def _build_menu(self) -> QMenu:
        ticked = str(open_preferences().value("signals", " ".join(DEFAULT_CHOICES))).split()
        texts = {key: group.title for key, group in _list_groups(with_sides=False).items()}
        texts[SIDES] = "the subject's right (R) and left (L) apart"
        menu = QMenu(self)
        for key, text in texts.items():
            if key in ("openness", SIDES):
                menu.addSeparator()
            action = menu.addAction(text[0].upper() + text[1:])
            action.setCheckable(True)
            action.setChecked(key in ticked)
            action.toggled.connect(lambda: self._on_toggled())
            self.choices[key] = action
        return menu

    def _on_toggled(self) -> None:
        ticked = [key for key, action in self.choices.items() if action.isChecked()]
        open_preferences().setValue("signals", " ".join(ticked))
        self._on_change()

"""The timeline with its title and controls, which the live page and the review page share."""

from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.app.dashboard.widgets.bin_menu import BinMenu
from fleeting.app.dashboard.widgets.common import Banner, column, label, open_preferences, row
from fleeting.app.dashboard.widgets.face_view import FaceView
from fleeting.app.dashboard.widgets.signal_menu import SignalMenu
from fleeting.app.dashboard.widgets.timeline import Timeline


class TimelinePanel(QWidget):
    """A timeline that shows the region selected in `face`, or in its own overview lane.

    `on_region` is called when another region is selected, so that the page can supply its series. `extra_controls` go
    at the end of the top row.
    """

    signals_chosen = Signal()  # the page must supply the series of `signals.chosen`

    def __init__(self, banner: Banner, face: FaceView, on_region: Callable[[], None], *extra_controls: QWidget) -> None:
        super().__init__()
        self._face_view = face
        self._on_region = on_region
        self._title = label(role="heading")
        self.view = Timeline()
        self.signals = SignalMenu(self._on_signals_chosen)
        self.bins = BinMenu(self.arrange)
        self.heat_map = banner.add_button(
            self, "Heat map", "Show all 32 bins as rows", self.arrange, keys="H", checkable=True
        )
        self.heat_map.defaultAction().setChecked(open_preferences().value("heat_map") == "yes")
        top_row = row(self._title, None, self.signals, self.bins, self.heat_map, *extra_controls)
        self.setLayout(column(top_row, self.view, grows=self.view))

        face.region_clicked.connect(self.choose_region)
        self.view.region_clicked.connect(self.choose_region)
        self._show_selected_region()
        self.arrange()

    @property
    def region(self) -> int:
        """The index of the selected region."""
        return self._face_view.region

    def arrange(self) -> None:
        """Lay the lanes out as the controls say, and remember whether the heat map is on."""
        heat_map = self.heat_map.isChecked()
        open_preferences().setValue("heat_map", "yes" if heat_map else "no")
        self.bins.setEnabled(not heat_map)
        self.signals.setEnabled(self.view.with_score)
        self.view.arrange(self.bins.chosen, heat_map, self.signals.chosen)

    def choose_region(self, region: int) -> None:
        """Select a region. Its lanes are empty until the page supplies its series."""
        if region == self.region:
            return
        self._face_view.region = region
        self._face_view.update()
        self.view.region = None
        self.view.stale = True
        self._show_selected_region()
        self._on_region()

    def _on_signals_chosen(self) -> None:
        self.arrange()
        self.signals_chosen.emit()

    def _show_selected_region(self) -> None:
        self._title.setText(_format_title(REGION_NAMES[self.region]))
        self.view.marks.region = self.region


def _format_title(region_name: str) -> str:
    """Spell out a region's name, such as "brow_left" as "Brow, subject's left"."""
    feature, _, side = region_name.rpartition("_")
    title = f"{feature}, subject's {side}" if side in ("left", "right") else region_name
    return title.replace("_", " ").capitalize()

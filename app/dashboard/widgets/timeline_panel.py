"""The timelines with their controls, as both the live page and the review page have them."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.app.dashboard.widgets.bin_menu import BinMenu
from fleeting.app.dashboard.widgets.common import Banner, column, label, remembered, row
from fleeting.app.dashboard.widgets.face_view import FaceView
from fleeting.app.dashboard.widgets.timeline import Timelines


class TimelinePanel(QWidget):
    def __init__(self, banner: Banner, face: FaceView, on_region: Callable[[], None], *more: QWidget) -> None:
        super().__init__()
        self._face = face
        self._on_region = on_region
        self._title = label(role="heading")
        self.view = Timelines()
        self.bins = BinMenu(self.arrange)
        self.heat_map = banner.button(self, "Heat map", "Show all 32 bins as rows", self.arrange, "H", checkable=True)
        self.heat_map.defaultAction().setChecked(remembered().value("heat_map") == "yes")
        self.setLayout(column(row(self._title, None, self.bins, self.heat_map, *more), self.view, grows=self.view))
        face.region_clicked.connect(self.choose_region)
        self.view.region_clicked.connect(self.choose_region)
        self._name_region()
        self.arrange()

    @property
    def region(self) -> int:
        return self._face.region

    def arrange(self) -> None:
        remembered().setValue("heat_map", "yes" if self.heat_map.isChecked() else "no")
        self.bins.setEnabled(not self.heat_map.isChecked())
        self.view.arrange(self.bins.chosen, self.heat_map.isChecked())

    def choose_region(self, region: int) -> None:
        if region != self.region:
            self._face.region = region
            self.view.region = None
            self.view.stale = True
            self._face.update()
            self._name_region()
            self._on_region()

    def _name_region(self) -> None:
        name, _, side = REGION_NAMES[self.region].rpartition("_")
        words = f"{name}, subject's {side}" if side in ("left", "right") else REGION_NAMES[self.region]
        self._title.setText(words.replace("_", " ").capitalize())
        self.view.marks.region = self.region

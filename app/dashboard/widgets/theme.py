"""The dashboard's colours, fonts and style sheet. The theme is dark, so that it throws no light on the participant."""

from PySide6.QtGui import QColor, QFont, QPalette
from PySide6.QtWidgets import QApplication

from fleeting.app.palette import BLUE, ORANGE, SKY, VERMILION

# Surfaces and borders.
BACKGROUND = "#1b1e23"
PANEL = "#121418"
RAISED = "#2b3038"
LINE = "#3d444f"

# Text.
TEXT = "#e6e8eb"
FAINT = "#9aa3af"
PLACEHOLDER = "#7a8390"
DISABLED = "#626a76"
ALARM = "#ff7b54"  # vermilion, light enough to read on the background

SMALL_FONT_PX = 11

# A widget chooses among these styles by its "role" property.
STYLE_SHEET = f"""
QToolTip {{ color: {TEXT}; background: {RAISED}; border: 1px solid {LINE}; padding: 4px; }}
QPushButton, QToolButton {{ background: {RAISED}; border: 1px solid {LINE}; border-radius: 4px; padding: 4px 8px; }}
QPushButton:hover, QToolButton:hover {{ border-color: {SKY}; }}
QToolButton:checked, QToolButton:pressed, QPushButton:pressed {{ background: {BLUE}; }}
QPushButton:disabled, QToolButton:disabled {{ background: {BACKGROUND}; color: {DISABLED}; }}
QToolButton::menu-indicator {{ image: none; }}
QToolButton[role="main"]:enabled {{ background: {VERMILION}; color: white; font-weight: bold; }}
QToolButton[role="main"] {{ padding: 8px; }}
QToolButton[role="door"] {{ font-size: 15px; padding: 12px; }}
QLineEdit, QTableView, QListWidget {{ border: 1px solid {LINE}; border-radius: 3px; }}
QLineEdit {{ padding: 2px; }}
QLineEdit:focus {{ border-color: {SKY}; }}
QCheckBox::indicator {{ width: 12px; height: 12px; border: 1px solid {FAINT}; border-radius: 3px; }}
QCheckBox::indicator:checked {{ background: {SKY}; }}
QProgressBar {{ border: 1px solid {LINE}; border-radius: 3px; margin: 5px; text-align: center; }}
QProgressBar::chunk {{ background: {BLUE}; }}
QTableView QPushButton {{ margin: 2px; }}
QHeaderView::section {{ background: {RAISED}; border: none; padding: 3px; }}
QLabel[role="heading"] {{ color: {FAINT}; font-weight: bold; padding-top: 4px; }}
QLabel[role="faint"] {{ color: {FAINT}; }}
QLabel[role="title"] {{ font-size: 34px; }}
QLabel[role="warning"] {{ color: {ORANGE}; }}
QLabel[role="alarm"] {{ color: {ALARM}; font-weight: bold; }}
QFrame[role="banner"] {{ background: #5c2410; border: 1px solid {VERMILION}; border-radius: 4px; }}
QFrame[role="strip"] {{ background: {PANEL}; border-radius: 4px; }}
"""


def apply(application: QApplication) -> None:
    """Give the whole application this theme."""
    application.setStyle("Fusion")
    application.setPalette(_make_palette())
    application.setStyleSheet(STYLE_SHEET)


def _make_palette() -> QPalette:
    palette = QPalette(QColor(RAISED), QColor(BACKGROUND))
    colours = {
        QPalette.ColorRole.Base: PANEL,
        QPalette.ColorRole.AlternateBase: BACKGROUND,
        QPalette.ColorRole.PlaceholderText: PLACEHOLDER,
        QPalette.ColorRole.Highlight: BLUE,
        QPalette.ColorRole.HighlightedText: "white",
    }
    for role, colour in colours.items():
        palette.setColor(role, QColor(colour))
    for role in QPalette.ColorRole.Text, QPalette.ColorRole.WindowText, QPalette.ColorRole.ButtonText:
        palette.setColor(role, QColor(TEXT))
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(DISABLED))
    return palette


def small_font(font: QFont) -> QFont:
    """Return a copy of a font, at the size used for text on plots and images."""
    small = QFont(font)
    small.setPixelSize(SMALL_FONT_PX)
    return small


def translucent(colour: str, opacity: float) -> QColor:
    """Return a colour with an opacity from 0 to 1."""
    result = QColor(colour)
    result.setAlphaF(opacity)
    return result

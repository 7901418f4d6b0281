"""How the window looks. It is dark, so that it throws no light on the participant."""

from PySide6.QtGui import QColor, QFont, QPalette
from PySide6.QtWidgets import QApplication

from fleeting.app.palette import BLUE, ORANGE, SKY, VERMILION

BACKGROUND, PANEL, RAISED, LINE = "#1b1e23", "#121418", "#2b3038", "#3d444f"
TEXT, FAINT = "#e6e8eb", "#9aa3af"
ALARM = "#ff7b54"  # vermilion, light enough to read on the background

STYLE = f"""
QToolTip {{ color: {TEXT}; background: {RAISED}; border: 1px solid {LINE}; padding: 4px; }}
QPushButton, QToolButton {{ background: {RAISED}; border: 1px solid {LINE}; border-radius: 4px; padding: 4px 8px; }}
QPushButton:hover, QToolButton:hover {{ border-color: {SKY}; }}
QToolButton:checked, QToolButton:pressed, QPushButton:pressed {{ background: {BLUE}; }}
QPushButton:disabled, QToolButton:disabled {{ background: {BACKGROUND}; color: #626a76; }}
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
    role = QPalette.ColorRole
    palette = QPalette(QColor(RAISED), QColor(BACKGROUND))
    colours = {
        role.Base: PANEL, role.AlternateBase: BACKGROUND, role.Text: TEXT, role.WindowText: TEXT,
        role.ButtonText: TEXT, role.PlaceholderText: "#7a8390", role.Highlight: BLUE, role.HighlightedText: "white",
    }  # fmt: skip
    for name, colour in colours.items():
        palette.setColor(name, QColor(colour))
    for name in role.Text, role.WindowText, role.ButtonText:
        palette.setColor(QPalette.ColorGroup.Disabled, name, QColor("#626a76"))
    application.setStyle("Fusion")
    application.setPalette(palette)
    application.setStyleSheet(STYLE)


def small(font: QFont) -> QFont:
    font = QFont(font)
    font.setPixelSize(11)
    return font


def clear(colour: str, opacity: float) -> QColor:
    result = QColor(colour)
    result.setAlphaF(opacity)
    return result

"""Small pieces that the panel's parts share. Names and messages are always shown as plain text."""

import html
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QPlainTextEdit,
    QPushButton,
    QSizePolicy,
    QSlider,
    QWidget,
)

COLOURS = {"ok": "", "warning": "#d9a520", "failed": "#f0605d"}
_STATUS_LINES = 4


class _WheelOnlyWithFocus:
    """So that scrolling down the panel changes no parameter on the way."""

    def wheelEvent(self: Any, event: Any) -> None:
        if self.hasFocus():
            super().wheelEvent(event)  # type: ignore[misc]
        else:
            event.ignore()


class Choice(_WheelOnlyWithFocus, QComboBox):
    def __init__(self) -> None:
        super().__init__()
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)


class Slider(_WheelOnlyWithFocus, QSlider):
    def __init__(self) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)


class Message(QLabel):
    """It takes no room while it is empty."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setMinimumWidth(1)  # or a long path would widen the panel
        self.hide()

    def say(self, text: str, status: str = "ok") -> None:
        self.setText(text)
        colour(self, status)
        self.setVisible(bool(text))


class Status(QPlainTextEdit):
    """Of a fixed height, so that the controls above it stay under the pointer."""

    def __init__(self) -> None:
        super().__init__(readOnly=True)
        self.setFixedHeight(_STATUS_LINES * self.fontMetrics().lineSpacing() + 14)

    def text(self) -> str:
        return self.toPlainText()

    def say(self, text: str, status: str = "ok") -> None:
        self.setPlainText(text)
        colour(self, status)


def colour(widget: QWidget, status: str) -> None:
    style = f"color: {COLOURS[status]}" if COLOURS[status] else ""
    if widget.styleSheet() != style:  # restyling is slow
        widget.setStyleSheet(style)


def label(text: str, tip: str = "") -> QLabel:
    widget = QLabel()
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setText(text)
    explain_with(widget, tip)
    return widget


def button(text: str, tip: str, action: Callable[[], Any]) -> QPushButton:
    widget = QPushButton(text)
    explain_with(widget, tip)
    widget.clicked.connect(lambda: action())
    return widget


def explain_with(widget: QWidget, tip: str) -> None:
    widget.setToolTip("".join(f"<p>{html.escape(line)}</p>" for line in tip.splitlines() if line))


def row(*parts: QWidget) -> QWidget:
    fill(QHBoxLayout(widget := QWidget()), *parts)
    return widget


def fill(layout: QBoxLayout, *parts: QWidget) -> None:
    """Up to its edges."""
    layout.setContentsMargins(0, 0, 0, 0)
    for part in parts:
        layout.addWidget(part)

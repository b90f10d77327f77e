"""A control for a parameter, chosen by its type. Each gives text, as `--set` takes it."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QCheckBox, QHBoxLayout, QLineEdit, QWidget

from imgpipe.pipeline.editing import as_yaml
from imgpipe.viewer.widgets import Choice, Slider, fill

Changed = Callable[[str], None]
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(\s*[^\d\s.,]*)\s*", re.IGNORECASE)
_REACH = 3  # a slider with no bound goes to this many times the value
_TICKS = 100


def control_for(
    schema: Mapping[str, Any], definitions: Mapping[str, Any], value: Any, changed: Changed
) -> QWidget:
    """From the parameter's JSON Schema, which holds the bounds and choices of the stage's signature."""
    forms = [
        definitions.get(form.get("$ref", "").rpartition("/")[2], form)
        for form in schema.get("anyOf", [schema])
    ]
    optional = {"type": "null"} in forms
    form, *others = [form for form in forms if form != {"type": "null"}] or [{}]
    choices = form.get("enum") or ([False, True] if form.get("type") == "boolean" else None)
    if choices == [False, True] and not (optional or others):
        return _switch(value, changed)
    if choices and not others:
        return _menu([None] * optional + choices, value, changed)
    if not others and (form.get("type") in ("number", "integer") or form.get("format") == "length"):
        return Number(form, value, optional, changed)
    if not others and form.get("type") == "string":
        return _field(
            value or "", optional, lambda text: changed(as_yaml(text or (None if optional else "")))
        )
    is_list = any(each.get("type") == "array" for each in forms)

    def typed(text: str) -> None:
        bare = is_list and text and not text.startswith("[") and ("," in text or not others)
        changed(f"[{text}]" if bare else text or "null")

    return _field("" if value is None else as_yaml(value), optional, typed)


def _switch(value: bool, changed: Changed) -> QCheckBox:
    box = QCheckBox()
    box.setChecked(value)
    box.toggled.connect(lambda on: changed(as_yaml(on)))
    return box


def _menu(choices: list[Any], value: Any, changed: Changed) -> Choice:
    menu = Choice()
    menu.addItems(
        ["none" if each is None else each if isinstance(each, str) else as_yaml(each) for each in choices]
    )
    menu.setCurrentIndex(choices.index(value))
    menu.currentIndexChanged.connect(lambda index: changed(as_yaml(choices[index])))
    return menu


def _field(text: str, optional: bool, changed: Changed) -> QLineEdit:
    field = QLineEdit(text)
    field.setCursorPosition(0)
    field.setPlaceholderText("none" if optional else "")

    def finished() -> None:
        if field.isModified():  # and not just left
            field.setModified(False)
            changed(field.text().strip())

    field.editingFinished.connect(finished)
    return field


class Number(QWidget):
    """A slider for values near the current one, and a field for any value or unit."""

    def __init__(self, form: Mapping[str, Any], value: Any, optional: bool, changed: Changed) -> None:
        super().__init__()
        self._form, self._changed, self._step, self._unit = form, changed, 1.0, ""
        self.slider = Slider()
        self.field = _field("" if value is None else as_yaml(value), optional, self._typed)
        self.field.setFixedWidth(68)
        fill(layout := QHBoxLayout(self), self.slider)
        layout.addWidget(self.field, alignment=Qt.AlignmentFlag.AlignRight)
        self._centre_slider()
        self.slider.valueChanged.connect(self._slid)

    def _typed(self, text: str) -> None:
        self._centre_slider()
        self._changed(text or "null")

    def _slid(self, tick: int) -> None:
        self.field.setText(f"{tick * self._step:.12g}{self._unit}")
        self._changed(self.field.text())

    def _centre_slider(self) -> None:
        match, form = _QUANTITY.fullmatch(self.field.text()), self._form
        value = float(match[1]) if match else math.nan
        is_whole, is_length = form.get("type") == "integer", form.get("format") == "length"
        low = form.get("minimum", form.get("exclusiveMinimum", 0 if is_length else -math.inf))
        high = form.get("maximum", form.get("exclusiveMaximum", math.inf))
        usable = low <= value <= high and abs(value) < 1e100
        self.slider.setVisible(usable)
        if not (match and usable):
            return
        reach = max(_REACH * abs(value), 10 if is_whole else 1e-100) if value or is_whole else _REACH
        first, last = max(low, 0 if value > 0 else -reach), min(high, reach)
        rough = (last - first) / _TICKS or 1
        power = 10.0 ** math.floor(math.log10(rough))
        self._step = max(power * (5 if rough >= 5 * power else 2 if rough >= 2 * power else 1), is_whole)
        self._unit = match[2]
        ends = math.ceil(first / self._step - 1e-9), math.floor(last / self._step + 1e-9)
        at_bound = [
            math.isclose(end * self._step, form.get(key, math.nan))
            for end, key in zip(ends, ("exclusiveMinimum", "exclusiveMaximum"), strict=True)
        ]
        with QSignalBlocker(self.slider):
            self.slider.setRange(ends[0] + at_bound[0], ends[1] - at_bound[1])
            self.slider.setValue(round(value / self._step))

"""Some items of a stack side by side, with those that were misread first."""

from collections.abc import Iterable

import numpy as np
from PIL import Image as Picture
from PIL import ImageDraw

from imgpipe.report.overlay import MASK_COLOUR, Drawing, as_jpeg
from imgpipe.values import Image, Table, Value
from imgpipe.values.stacks import labels_of

_COLUMNS, _ROWS, _SIDE, _GAP = 16, 6, 56, 4


def draw_sheet(stack: Image, outputs: Iterable[Value]) -> Drawing:
    labels, room = labels_of(stack), _COLUMNS * _ROWS
    tables = (each for each in outputs if isinstance(each, Table) and len(each) == len(labels))
    predicted = next((table["predicted"] for table in tables if "predicted" in table.columns), labels)
    misread = [
        n
        for n, (label, found) in enumerate(zip(labels, predicted, strict=True))
        if label not in (None, found)
    ]
    misread = _some(misread, room // 2)
    others = _some(
        sorted(set(range(len(labels))) - set(misread), key=lambda n: (str(labels[n]), n)), room - len(misread)
    )
    shown, step = misread + others, _SIDE + _GAP
    sheet = Picture.new(
        "RGB", (min(len(shown), _COLUMNS) * step, -(-len(shown) // _COLUMNS) * step), "#555555"
    )
    for place, n in enumerate(shown):
        left, top = place % _COLUMNS * step + _GAP // 2, place // _COLUMNS * step + _GAP // 2
        sheet.paste(_tile(stack.data[n]), (left, top))
        if place < len(misread):
            ImageDraw.Draw(sheet).rectangle(
                (left - 1, top - 1, left + _SIDE, top + _SIDE), None, MASK_COLOUR, 2
            )
    return as_jpeg(sheet), {"misread": MASK_COLOUR} if misread else {}


def _some(numbers: list[int], most: int) -> list[int]:
    count = min(most, len(numbers))
    return [numbers[n * len(numbers) // count] for n in range(count)]


def _tile(item: np.ndarray) -> Picture.Image:
    values = np.nan_to_num(item.reshape(-1, item.shape[-1]).astype(float), posinf=0, neginf=0)
    levels = np.interp(values, (values.min(), values.max()), (0, 255)).astype(np.uint8)
    return Picture.fromarray(levels).resize((_SIDE, _SIDE), Picture.Resampling.BILINEAR)

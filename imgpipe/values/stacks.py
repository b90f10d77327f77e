"""Many small images as one: an Image whose first axis is "item"."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from imgpipe.errors import DataError
from imgpipe.values.image import Image
from imgpipe.values.table import Table

Label = int | str


def as_label(given: Any) -> Label | None:
    """The folder 7, the text "7" and the number 7.0 are one class. Blank text and NaN are none."""
    text = given.decode(errors="replace") if isinstance(given, bytes) else str(given)
    if given is None or given != given or not text:
        return None
    return int(text.removesuffix(".0")) if re.fullmatch(r"(0|-?[1-9][0-9]{0,17})(\.0)?", text) else text


def in_order(labels: Iterable[Label | None]) -> list[Label]:
    """Each once, with numbers before text."""
    return sorted(
        {each for each in labels if each is not None}, key=lambda each: (isinstance(each, str), each)
    )


def stack_of(images: Any, labels: Any = None) -> Image:
    """A stack from an array of shape (items, height, width), and a label for each item if they are known."""
    image = images if isinstance(images, Image) else Image(images, axes=_axes_of(images))
    if labels is None:
        return as_stack(image)
    listed = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    known = {each: as_label(each) for each in set(listed)} if np.ndim(labels) == 1 else None
    if known is None:
        raise DataError("The labels must be one number or text for each item.")
    return replace(as_stack(image), items=Table({"label": [known.get(each) for each in listed]}))


def _axes_of(array: Any) -> tuple[str, ...]:
    if np.ndim(array) not in (2, 3):
        raise DataError(f"A stack has the shape (items, height, width), not {np.shape(array)}.")
    return ("item", "y", "x") if np.ndim(array) == 3 else ("item", "feature")


def as_stack(image: Image) -> Image:
    """A 2D image is one item, with its channels averaged. A volume or a series has an item for each plane."""
    if image.is_stack:
        return image
    data = image.data
    if len(image.shape) == 2 and image.leading_axis in (None, "channel"):
        data = data.mean(axis=0, dtype=np.float32, keepdims=True) if image.leading_axis else data[None]
    elif data.ndim != 3:
        raise DataError(f"A stack has the shape (items, height, width), not {data.shape}.")
    return Image(data, axes=("item", "y", "x"))


def labels_of(stack: Image) -> list[Label | None]:
    known = stack.items.columns.get("label") if stack.items else None
    return [None] * len(stack.data) if known is None else list(known)

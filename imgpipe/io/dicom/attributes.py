"""Attributes straight from their bytes. pydicom's own conversion takes longer than reading the file."""

from functools import cache
from typing import Any

import numpy as np
import pydicom


@cache
def tag_of(keyword: str) -> pydicom.tag.BaseTag:
    return pydicom.tag.Tag(keyword)


def stored(dataset: pydicom.Dataset, keyword: str) -> Any:
    """The bytes, or the value if pydicom has converted them."""
    element = dataset.get_item(tag_of(keyword), keep_deferred=True)
    return None if element is None else element.value


def text(dataset: pydicom.Dataset, keyword: str) -> str:
    value = stored(dataset, keyword) or ""
    return value.decode("latin-1").strip("\0 ") if isinstance(value, bytes) else str(value)


def numbers(sources: list[pydicom.Dataset], *keywords: str) -> list[float] | None:
    """The first of these attributes that any source states."""
    for keyword in keywords:
        for source in sources:
            if not (value := stored(source, keyword)):
                continue
            if not (isinstance(value, bytes) and _is_written_out(keyword)):
                return np.array(source[keyword].value, float, ndmin=1).tolist()
            if value := value.strip(b"\0 \\"):
                return list(map(float, value.split(b"\\")))
    return None


@cache
def _is_written_out(keyword: str) -> bool:
    return pydicom.datadict.dictionary_VR(keyword) in ("DS", "IS")

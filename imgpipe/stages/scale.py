"""Lengths in %, which are shares of the radius in a table from `object_size`."""

from collections.abc import Mapping
from typing import Any

from imgpipe.errors import DataError, UsageError
from imgpipe.values import Image, Length, Table

HELP = "A table from object_size. Lengths in % are shares of its radius."
_VOXELS_WITHOUT_OBJECTS = 4  # stands in for the radius in a blank image


def first_percentage(parameters: Mapping[str, Any]) -> str | None:
    shares = (name for name, value in parameters.items() if isinstance(value, Length) and value.unit == "%")
    return next(shares, None)


def radius_in(scale: Table) -> float | None:
    if len(scale.columns.get("radius", ())) != 1:
        raise DataError("'scale' must be a table from object_size.")
    return scale["radius"][0]


def without_percentages(
    parameters: Mapping[str, Any], scale: Table | None, images: list[Image]
) -> dict[str, Any]:
    if not (name := first_percentage(parameters)):
        return dict(parameters)
    if scale is None:
        raise UsageError(f"'{name}' is a percentage, so 'scale' must be a table from object_size.")
    radius = radius_in(scale) or _VOXELS_WITHOUT_OBJECTS * min(images[0].spacing)
    return {key: v.given_radius(radius) if isinstance(v, Length) else v for key, v in parameters.items()}

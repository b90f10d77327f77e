"""Stages that make stacks of small images, and a row of features for each."""

from dataclasses import replace
from typing import Annotated, Any, Literal, cast, get_args

import numpy as np
from pydantic import Field

from imgpipe.compute import Array, to_host
from imgpipe.errors import DataError
from imgpipe.ops import projections
from imgpipe.stages.declare import stage
from imgpipe.stages.objects import objects_of
from imgpipe.values import Image, Labels, Stack, Table
from imgpipe.values.stacks import stack_of

_MOST_STACK_PIXELS = 1 << 31
_Line = Literal["rows", "columns", "diagonals", "antidiagonals"]
_LINES, _MEASURES = list(get_args(_Line)), cast(Any, ["sum", "derivative"])
_Axis = Literal["slices", "i", "j", "k", "z", "y", "x"]


@stage
def object_stack(
    labels: Labels,
    image: Image | None = None,
    size: Annotated[int, Field(ge=4, le=1024)] = 64,
    axis: _Axis = "slices",
) -> Stack:
    """Each object as an item of a stack, without its neighbours.

    Args:
        labels: The objects. Those of a mask are its connected components.
        image: The values to take. Without it, an object is 1.
        size: The side of an item. An object that does not fit is shrunk.
        axis: The axis to sum a 3D object along. The slices are z in a TIFF, and k in a scan.
    """
    objects = projections.ObjectSums(objects_of(labels), image.data if image else None)
    if not len(objects.labels):
        raise DataError("The labels are empty, so there is no object to stack.")
    if len(objects.labels) * size * size > _MOST_STACK_PIXELS:
        raise DataError(
            f"{len(objects.labels):,} objects of {size} × {size} are over 2³¹ pixels. Lower STEP.size."
        )
    squares = objects.squares(_planes(labels, axis)[-2:], size)
    return replace(stack_of(squares), items=Table({"object": objects.labels}))


@stage
def slice_stack(image: Image, axis: _Axis = "slices") -> Stack:
    """Each plane of a volume as an item of a stack.

    Args:
        image: The volume.
        axis: The axis to step along. The slices are z in a TIFF, and k in a scan.
    """
    planes = image.data.transpose(_planes(image, axis))
    return stack_of(planes.reshape(-1, *planes.shape[-2:]))


def _planes(image: Image, axis: str) -> list[int]:
    """The axes, with those of a plane last."""
    if len(image.shape) == 2:
        return [0, 1]
    name = image.slice_axis if axis == "slices" else axis
    if len(image.shape) < 2 or name not in image.axes:
        raise DataError(
            f"The image has the axes {', '.join(image.axes)}, so it has no planes across '{name}'."
        )
    return sorted(range(3), key=lambda each: image.axes[each] != name)


@stage(effort=0.25)
def normalise_glyphs(
    glyphs: Stack,
    size: Annotated[int, Field(ge=8, le=128)] = 32,
    slant: Annotated[float, Field(ge=0, le=1)] = 0.5,
    ink: Literal["auto", "bright", "dark"] = "auto",
) -> Stack:
    """Centre, scale and straighten each glyph by its moments, as ink from 0 to 255.

    Args:
        glyphs: The stack.
        size: The side of the result.
        slant: The share of a glyph's lean to take out.
        ink: Whether it is brighter or darker than the background. `auto` judges by the glyphs' rims.
    """
    from imgpipe.ops.glyphs.normalising import normalise  # the compiler is slow to import

    squares = normalise(_pictures(glyphs), size, slant, None if ink == "auto" else ink == "dark")
    return _made(glyphs, squares, "normalise_glyphs", size=size, slant=slant)


@stage(effort=0.25)
def profile_features(
    glyphs: Stack,
    lines: Annotated[list[_Line], Field(min_length=1)] = _LINES,
    measures: Annotated[list[Literal["sum", "derivative", "edges"]], Field(min_length=1)] = _MEASURES,
) -> Stack:
    """Each item's projection profiles, end to end, as its features.

    Args:
        glyphs: The stack.
        lines: What to project along. Diagonals run down to the right, and antidiagonals down to the left.
        measures: The sum along each line, the change in that from one line to the next, or as `edges` the
            summed absolute derivative along each line.
    """
    from imgpipe.ops.glyphs.features import profiles

    features = profiles(_pictures(glyphs), lines, measures)
    return _made(glyphs, features, "profile_features", lines="+".join(lines), measures="+".join(measures))


@stage(effort=0.25)
def directional_features(glyphs: Stack, bands: Annotated[int, Field(ge=1, le=12)] = 8) -> Stack:
    """Each item's derivatives in 8 directions, projected within bands, as its features.

    Args:
        glyphs: The stack.
        bands: How many bands of rows, and of columns. There are 8 × bands² features.
    """
    from imgpipe.ops.glyphs.features import directional_profiles

    return _made(glyphs, directional_profiles(_pictures(glyphs), bands), "directional_features", bands=bands)


@stage
def feature_table(features: Stack) -> Table:
    """A row for each item of a stack, and a column for each of its features.

    Args:
        features: The stack.
    """
    columns = (
        to_host(features.data).reshape(len(features.data), -1).T.astype(str).astype(float)
    )  # no false digits
    known = features.items.columns if features.items else {}
    return Table(
        {
            "index": range(len(features.data)),
            **known,
            **{f"f{n}": each for n, each in enumerate(columns.tolist())},
        }
    )


def _pictures(stack: Stack) -> Array:
    if stack.data.ndim != 3:
        raise DataError(f"It needs items with a height and a width, but these have the shape {stack.shape}.")
    data = stack.data
    return data.astype(np.float32) if data.dtype.char in "eg" or not data.dtype.isnative else data


def _made(source: Stack, data: Array, name: str, **settings: Any) -> Stack:
    """With a note of how, so that a model can tell features that it does not know."""
    items = source.items or Table({})
    step = f"{name} ({', '.join(f'{key}={value}' for key, value in settings.items())})"
    noted = replace(items, note=f"{items.note}, then {step}" if items.note else step)
    return replace(stack_of(data), items=noted)

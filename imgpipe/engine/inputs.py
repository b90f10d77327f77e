"""Turn the paths, Images and arrays that a user gives into a plan's inputs."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Any

from imgpipe import io
from imgpipe.errors import DataError, naming
from imgpipe.io.selecting import EVERYTHING, Selection
from imgpipe.pipeline import Plan
from imgpipe.values import Image, Model
from imgpipe.values.conform import as_kind, on_grid_of
from imgpipe.values.stacks import as_stack

Inputs = dict[str, Any]  # Images, and Models after the first


def load_inputs(plan: Plan, given: Mapping[str, Any], volume: int | None = None) -> Inputs:
    """In memory, and ready for the plan."""
    return conform_inputs(plan, given, open_inputs(plan, given, volume), Image.loaded)


def open_inputs(
    plan: Plan, given: Mapping[str, Any], volume: int | None = None, selection: Selection = EVERYTHING
) -> Inputs:
    """Large images stay lazy. `volume` picks one volume of the first."""
    opened: Inputs = {}
    for name, kind in plan.inputs.items():
        source = given[name]
        is_path = isinstance(source, str | PathLike)
        if kind == "model":
            opened[name] = io.read_model(source) if is_path else source
            if not isinstance(opened[name], Model):
                raise DataError(f"The input {name!r} must be a model, or the path of one.")
            continue
        with _naming(name, source):
            if is_path:
                image = (
                    io.read_beside(Path(source), selection)
                    if opened
                    else io.read(source, lazy=True, **selection.chosen())
                )
            elif not isinstance(image := source, Image):
                image = Image(source, kind="memberships" if kind == "memberships" else "intensity")
            opened[name] = image.pick(volume) if volume is not None and not opened else image
    return opened


def conform_inputs(
    plan: Plan, given: Mapping[str, Any], opened: Inputs, hold: Callable[[Image], Image]
) -> Inputs:
    """Each in its declared kind, with masks and labels on the first input's grid unless resampled.

    `hold` loads an image, or makes it lazy.
    """
    inputs: Inputs = {}
    for name, kind in plan.inputs.items():
        with _naming(name, given[name]):
            first = next(iter(inputs.values()), None)
            inputs[name] = (
                opened[name] if kind == "model" else _conformed(plan, name, kind, opened[name], first, hold)
            )
    return inputs


def _conformed(
    plan: Plan, name: str, kind: Any, image: Image, first: Image | None, hold: Callable[[Image], Image]
) -> Image:
    if kind == "stack":
        return as_stack(image.loaded())
    users = [step.stage for step in plan.steps if any(link.source == name for link in step.needs())]
    axis = image.leading_axis
    usable = axis and kind == "intensity" and all(stage.takes(axis) for stage in users)
    if axis and kind != "memberships" and not usable:
        option = "--channel N, --time N or --volume N, or in Python with " if first is None else ""
        raise DataError(
            f"It holds {image.describe_volumes()}. Pick one, counting from 0, with {option}"
            "imgpipe.read(path).pick(N)."
        )
    image = as_kind(hold(image), kind)
    own_grid = kind == "intensity" or any(stage.any_grid for stage in users)
    return on_grid_of(image, first) if first and not own_grid else image


def _naming(name: str, source: Any) -> AbstractContextManager[None]:
    return naming(Path(source).expanduser() if isinstance(source, str | PathLike) else f"The input {name!r}")


def images_among(inputs: Inputs) -> list[Image]:
    return [each for each in inputs.values() if isinstance(each, Image)]


def workload(inputs: Inputs, plan: Plan | None = None) -> int:
    """The size of a case in voxels. With a plan, as many as would be that much work for a usual one."""
    return int((plan.effort if plan else 1) * max(image.data.size for image in images_among(inputs)))

"""Turn the paths, Images and arrays that a user gives into a plan's inputs."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from imgpipe import io
from imgpipe.errors import DataError
from imgpipe.pipeline import Plan
from imgpipe.values import Image, Model
from imgpipe.values.conform import as_kind, on_grid_of
from imgpipe.values.stacks import as_stack

Inputs = dict[str, Any]  # Images, and Models after the first


def load_inputs(plan: Plan, given: Mapping[str, Any], volume: int | None = None) -> Inputs:
    """Each input in its declared kind, with masks and labels on the first input's grid unless resampled.

    `volume` picks one volume of the first input.
    """
    images: Inputs = {}
    for name, kind in plan.inputs.items():
        source = given[name]
        is_path = isinstance(source, str | PathLike)
        if kind == "model":
            images[name] = io.read_model(source) if is_path else source
            if not isinstance(images[name], Model):
                raise DataError(f"The input {name!r} must be a model, or the path of one.")
            continue
        image = io.read(source) if is_path else source
        first = next(iter(images.values()), None)
        users = [step.stage for step in plan.steps if any(link.source == name for link in step.needs())]
        try:
            if not isinstance(image, Image):
                image = Image(image, kind="memberships" if kind == "memberships" else "intensity")
            if volume is not None and first is None:
                image = image.pick(volume)
            if kind == "stack":
                images[name] = as_stack(image)
                continue
            axis = image.leading_axis
            usable = axis and kind == "intensity" and all(stage.takes(axis) for stage in users)
            if axis and kind != "memberships" and not usable:
                option = "--volume N, or in Python with " if first is None else ""
                raise DataError(
                    f"It holds {image.describe_volumes()}. Pick one, counting from 0, with {option}"
                    "imgpipe.read(path).pick(N)."
                )
            image = as_kind(image, kind)
            own_grid = kind == "intensity" or any(stage.any_grid for stage in users)
            images[name] = on_grid_of(image, first) if first and not own_grid else image
        except DataError as error:
            raise DataError(f"{source if is_path else f'The input {name!r}'}: {error}") from None
    return images


def images_among(inputs: Inputs) -> list[Image]:
    return [each for each in inputs.values() if isinstance(each, Image)]


def workload(inputs: Inputs, plan: Plan | None = None) -> int:
    """The size of a case in voxels. With a plan, as many as would be that much work for a usual one."""
    effort = max((step.stage.effort for step in plan.steps), default=1) if plan else 1
    return int(effort * max(image.data.size for image in images_among(inputs)))

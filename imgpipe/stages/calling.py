"""Call a stage's function with what its signature promises, and check what it returns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from imgpipe.chunks import kept, stack
from imgpipe.compute import device_of
from imgpipe.errors import DataError
from imgpipe.stages.chunkwise import by_chunks, images_in
from imgpipe.stages.ports import PLAIN_TYPES
from imgpipe.stages.scale import without_percentages
from imgpipe.values import Image, Value
from imgpipe.values.conform import as_kind, on_grid_of
from imgpipe.values.stacks import as_stack

if TYPE_CHECKING:
    from imgpipe.stages.declare import Stage

_WITH_AXIS = ("memberships", "stack")  # kinds that have an axis before space by nature
_DEEPEST_FUSION = 48  # of lazy arrays, which are pickled and walked by recursion


def call(stage: Stage, linked: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Value]:
    listed = {name: given if isinstance(given, list) else [given] for name, given in linked.items()}
    images = [value for values in listed.values() for value in values if isinstance(value, Image)]
    arguments = without_percentages(parameters, linked.get("scale"), images)
    for name, values in listed.items():
        if name in stage.arguments:
            conformed = [_conformed(stage, name, value, images) for value in values]
            arguments[name] = conformed if stage.ports[name].many else conformed[0]
    results = _on_each_volume(stage, arguments) if stage.maps_over_volumes else _once(stage, arguments)
    if not images:
        return results
    for value in results.values():
        if isinstance(value, Image) and getattr(value.data, "depth", 0) > _DEEPEST_FUSION:
            kept(value.data)
    device = device_of(images[0].data)
    return {name: value.on(device) if isinstance(value, Image) else value for name, value in results.items()}


def _conformed(stage: Stage, name: str, value: Value, images: list[Image]) -> Value:
    if not isinstance(value, Image):
        return value
    kind, axis = stage.ports[name].kind, value.leading_axis
    try:
        if axis and kind not in _WITH_AXIS and (kind in ("mask", "labels") or not stage.takes(axis)):
            raise DataError(
                f"It has {value.describe_volumes()}. Take one with the stage pick, or --volume N."
            )
        value = _as_kind(value, kind)
        value = value if name in stage.any_grid or kind == "stack" else on_grid_of(value, images[0])
    except DataError as error:
        raise DataError(f"'{name}' cannot be used. {error}") from None
    return value if stage.gpu else value.on("cpu")


def _on_each_volume(stage: Stage, arguments: dict[str, Any]) -> dict[str, Value]:
    stacks = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, Image) and value.leading_axis
        if name not in stage.any_grid and stage.ports[name].kind not in _WITH_AXIS
    }
    if not stacks:
        return _once(stage, arguments)
    first, *others = stacks.values()
    if any(len(other.data) != len(first.data) for other in others):
        raise DataError(f"{' and '.join(map(repr, stacks))} have different numbers of volumes.")
    (name,) = stage.results
    volumes: list[Any] = [
        _once(stage, arguments | {key: each.pick(n) for key, each in stacks.items()})[name]
        for n in range(len(first.data))
    ]
    data = stack([volume.data for volume in volumes])
    axes = first.axes[0], *volumes[0].spatial_axes
    return {
        name: replace(volumes[0], data=data, axes=axes, kind=first.kind, names=first.names, items=first.items)
    }


def _once(stage: Stage, arguments: dict[str, Any]) -> dict[str, Value]:
    if not stage.lazy and any(image.is_lazy for image in images_in(arguments)):
        return by_chunks(stage, arguments, partial(_once, stage))
    returned = stage.function(**arguments)
    results: dict[str, Value] = {}
    for name, port in stage.results.items():
        value = getattr(returned, name, None) if name else returned
        if not isinstance(value, plain := PLAIN_TYPES.get(port.kind, Image)):
            wanted = "an Image, as from image.with_data(array)" if plain is Image else f"a {plain.__name__}"
            raise DataError(f"{stage.name} returned {type(value).__name__}, but must return {wanted}.")
        results[name] = _as_kind(value, port.kind) if isinstance(value, Image) else cast(Value, value)
    return results


def _as_kind(image: Image, kind: Any) -> Image:
    return as_stack(image) if kind == "stack" else image if kind == "any" else as_kind(image, kind)

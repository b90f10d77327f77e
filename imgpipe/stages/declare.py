"""A stage's signature and docstring are the only source of its validation, schema and help."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, get_args, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from imgpipe.compute import device_of, namespace
from imgpipe.errors import DataError, UsageError
from imgpipe.stages.ports import Port
from imgpipe.values import Image, Length, Table, Value
from imgpipe.values.conform import as_kind, on_grid_of

declared: dict[str, "Stage"] = {}
_SCALE_HELP = "A table from object_size. Lengths in % are shares of its radius."
_VOXELS_WITHOUT_OBJECTS = 4  # stands in for the radius in a blank image


class Stage:
    """A function whose image and table arguments are linked to other steps. The rest are parameters."""

    def __init__(
        self,
        function: Callable[..., Any],
        halo: int | None,
        gpu: bool,
        whole: Collection[str],
        any_grid: Collection[str],
    ) -> None:
        self.function, self.name = function, function.__name__
        self.halo, self.gpu, self.whole, self.any_grid = halo, gpu, whole, any_grid
        self._hints = get_type_hints(function, include_extras=True)
        self._signature = inspect.signature(function).parameters
        if untyped := [name for name in (*self._signature, "return") if name not in self._hints]:
            raise UsageError(f"The stage {self.name} needs a type for '{untyped[0]}'.")
        self.ports = {name: port for name in self._signature if (port := Port.of(self._hints[name]))}
        if not self.ports or not self.results:
            raise UsageError(
                f"The stage {self.name} must take an Image or Table, and return one or a NamedTuple of them."
            )
        prose, _, arguments = (inspect.getdoc(function) or "").partition("\n\nArgs:\n")
        self.description = "\n\n".join(" ".join(paragraph.split()) for paragraph in prose.split("\n\n"))
        entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
        self.help = {name: " ".join(text.split()) for name, text in entries}
        if "scale" not in self._signature and any(Length in (h, *get_args(h)) for h in self._hints.values()):
            self.ports["scale"], self.help["scale"] = Port("table", optional=True), _SCALE_HELP

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    @property
    def built_in(self) -> bool:
        return self.function.__module__.startswith(f"{__package__}.")

    @cached_property
    def results(self) -> dict[str, Port]:
        """By name. A stage with a single result has it under the empty name."""
        returned = self._hints["return"]
        several = hasattr(returned, "_fields")
        fields = get_type_hints(returned, include_extras=True) if several else {"": returned}
        return {name: port for name, hint in fields.items() if (port := Port.of(hint))}

    @cached_property
    def parameters(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for name, given in self._signature.items():
            if name not in self.ports:
                default = given.default.plain() if isinstance(given.default, Length) else given.default
                field = Field(... if default is given.empty else default, description=self.help.get(name))
                fields[name] = self._hints[name], field
        config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=True)
        try:
            return create_model(self.name, __config__=config, **fields)
        except PydanticUserError:
            raise UsageError(
                f"A parameter of the stage {self.name} has a type that YAML cannot give."
            ) from None

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call it from Python as a pipeline would."""
        given = dict(zip(self._signature, arguments, strict=False)) | named
        linked = {name: value for name in self.ports if (value := given.pop(name, None)) is not None}
        results = self.run(linked, dict(self.parameters.model_validate(given)))
        return results[""] if "" in results else self._hints["return"](**results)

    def run(self, linked: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Value]:
        """Run with every image of the declared kind, and on the grid of the first."""
        images = [value for given in linked.values() for value in _listed(given) if isinstance(value, Image)]
        arguments = {**_with_radius(parameters, linked.get("scale"), images)}
        for name, given in linked.items():
            if name in self._signature:
                values = [self._conform(name, value, images) for value in _listed(given)]
                arguments[name] = values if self.ports[name].many else values[0]
        results = self._on_each_volume(arguments)
        if images and not self.gpu:
            device = device_of(images[0].data)
            return {
                name: each.on(device) if isinstance(each, Image) else each for name, each in results.items()
            }
        return results

    def takes(self, axis: str) -> bool:
        """Whether an image may have that axis before space."""
        return axis in self.whole or self._maps_over_volumes

    @property
    def _maps_over_volumes(self) -> bool:
        return not self.whole and [port.kind for port in self.results.values()] in (["intensity"], ["any"])

    def _conform(self, name: str, value: Value, images: list[Image]) -> Value:
        if isinstance(value, Table):
            return value
        kind, axis = self.ports[name].kind, value.leading_axis
        try:
            if axis and kind != "memberships" and not self.takes(axis):
                raise DataError(f"It has {value.describe_volumes()}. Take one with the stage pick.")
            value = value if kind in ("any", "table") else as_kind(value, kind)
            value = value if name in self.any_grid else on_grid_of(value, images[0])
        except DataError as error:
            raise DataError(f"'{name}' cannot be used. {error}") from None
        return value if self.gpu else value.on("cpu")

    def _on_each_volume(self, arguments: dict[str, Any]) -> dict[str, Value]:
        stacks = {
            name: value
            for name, value in arguments.items()
            if isinstance(value, Image) and value.leading_axis and name not in self.any_grid
            if self.ports[name].kind != "memberships"
        }
        if not stacks or not self._maps_over_volumes:
            return self._call(arguments)
        first, *others = stacks.values()
        if any(len(other.data) != len(first.data) for other in others):
            raise DataError(f"{' and '.join(map(repr, stacks))} have different numbers of volumes.")
        (name,) = self.results
        volumes: list[Any] = [
            self._call(arguments | {key: stack.pick(n) for key, stack in stacks.items()})[name]
            for n in range(len(first.data))
        ]
        data = namespace(first.data).stack([volume.data for volume in volumes])
        axes = first.axes[0], *volumes[0].spatial_axes
        return {name: replace(volumes[0], data=data, axes=axes, kind=first.kind, names=first.names)}

    def _call(self, arguments: dict[str, Any]) -> dict[str, Value]:
        returned = self.function(**arguments)
        results: dict[str, Value] = {}
        for name, port in self.results.items():
            value = getattr(returned, name, None) if name else returned
            if not isinstance(value, Table if port.kind == "table" else Image):
                hint = "a Table" if port.kind == "table" else "an Image, as from image.with_data(array)"
                raise DataError(f"{self.name} returned {type(value).__name__}, but must return {hint}.")
            as_given = isinstance(value, Table) or port.kind in ("any", "table")
            results[name] = value if as_given else as_kind(value, port.kind)  # type: ignore[arg-type]
        return results


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def needs_scale(parameters: Mapping[str, Any]) -> str | None:
    """The first parameter that is a percentage."""
    return next(
        (n for n, value in parameters.items() if isinstance(value, Length) and value.unit == "%"), None
    )


def radius_in(scale: Table) -> float | None:
    if len(scale.columns.get("radius", ())) != 1:
        raise DataError("'scale' must be a table from object_size.")
    return scale["radius"][0]


def _with_radius(
    parameters: Mapping[str, Any], scale: Table | None, images: list[Image]
) -> Mapping[str, Any]:
    if not (name := needs_scale(parameters)):
        return parameters
    if scale is None:
        raise UsageError(f"'{name}' is a percentage, so 'scale' must be a table from object_size.")
    radius = radius_in(scale) or _VOXELS_WITHOUT_OBJECTS * min(images[0].spacing)
    return {key: v.given_radius(radius) if isinstance(v, Length) else v for key, v in parameters.items()}


@overload
def stage(function: Callable[..., Any], /) -> Stage: ...
@overload
def stage(
    *, halo: int | None = None, gpu: bool = True, whole: Collection[str] = (), any_grid: Collection[str] = ()
) -> Callable[[Callable[..., Any]], Stage]: ...
def stage(
    function: Callable[..., Any] | None = None,
    /,
    *,
    halo: int | None = None,
    gpu: bool = True,
    whole: Collection[str] = (),
    any_grid: Collection[str] = (),
) -> Any:
    """Make a typed function a stage, which pipelines can use by its name.

    Args:
        halo: How many voxels away the input can affect a result, if that is a constant.
        gpu: False if the function takes only NumPy arrays. A run on the GPU then copies its images.
        whole: The axes before space that it handles itself, such as "channel" or "time". Without any,
            a stage from images to one intensity image runs on each volume, and others refuse several.
        any_grid: The images that need not lie on the grid of the first.
    """
    if function is None:
        return partial(stage, halo=halo, gpu=gpu, whole=whole, any_grid=any_grid)
    new = Stage(function, halo, gpu, whole, any_grid)
    old = declared.get(new.name, new)
    # A notebook's cell may run twice.
    if old.function.__module__ != function.__module__:
        owners = ("imgpipe" if each.built_in else each.function.__module__ for each in (old, new))
        raise UsageError(f"Both {' and '.join(owners)} have a stage called '{new.name}'. Rename one.")
    declared[new.name] = new
    return new

"""A stage's signature and docstring are the only source of its validation, schema and help."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints, overload

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PydanticUserError, create_model

from imgpipe.errors import UsageError
from imgpipe.stages import scale
from imgpipe.stages.calling import call
from imgpipe.stages.ports import PLAIN_TYPES, Port
from imgpipe.values import Length, Value

declared: dict[str, Stage] = {}
Halo = int | Callable[..., float] | None


class Stage:
    """A function whose image and table arguments are linked to other steps. The rest are parameters."""

    def __init__(
        self,
        function: Callable[..., Any],
        halo: Halo,
        gpu: bool,
        whole: Collection[str],
        any_grid: Collection[str],
        effort: float,
        lazy: bool,
        splits: bool,
    ) -> None:
        self.function, self.name = function, function.__name__
        self.file: str = inspect.unwrap(function).__code__.co_filename
        self.halo, self.gpu, self.whole, self.any_grid, self.effort = halo, gpu, whole, any_grid, effort
        self.lazy, self.splits = lazy, splits
        self._hints = get_type_hints(function, include_extras=True)
        self.arguments = inspect.signature(function).parameters
        if untyped := [name for name in (*self.arguments, "return") if name not in self._hints]:
            raise UsageError(f"The stage {self.name} needs a type for '{untyped[0]}'.")
        self.ports = {name: port for name in self.arguments if (port := Port.of(self._hints[name]))}
        if not self.ports or not self.results:
            raise UsageError(
                f"The stage {self.name} must take and return an Image, Table or Model, or several."
            )
        if callable(halo) and (unknown := inspect.signature(halo).parameters.keys() - self.arguments.keys()):
            raise UsageError(
                f"The halo of the stage {self.name} takes '{min(unknown)}', which the stage does not."
            )
        prose, _, arguments = (inspect.getdoc(function) or "").partition("\n\nArgs:\n")
        self.description = "\n\n".join(" ".join(paragraph.split()) for paragraph in prose.split("\n\n"))
        entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
        self.help = {name: " ".join(text.split()) for name, text in entries}
        if "scale" not in self.arguments and any(Length in (h, *get_args(h)) for h in self._hints.values()):
            self.ports["scale"], self.help["scale"] = Port("table", optional=True), scale.HELP

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    @property
    def built_in(self) -> bool:
        return self.function.__module__.startswith(f"{__package__}.")

    @property
    def importable(self) -> bool:
        """False for a stage from a notebook, a script or the inside of a function."""
        home = self.function.__module__
        return home != "__main__" and getattr(sys.modules.get(home), self.name, None) is self

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.importable:
            return resolve_name, (f"{self.function.__module__}:{self.name}",)
        state = {name: value for name, value in vars(self).items() if name != "parameters"}  # built on use
        return object.__new__, (Stage,), state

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
        for name, given in self.arguments.items():
            if name not in self.ports:
                default = given.default.plain() if isinstance(given.default, Length) else given.default
                field = Field(... if default is given.empty else default, description=self.help.get(name))
                fields[name] = _read_from_text(self._hints[name]), field
        config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=True)
        try:
            return create_model(self.name, __config__=config, **fields)
        except PydanticUserError:
            raise UsageError(
                f"A parameter of the stage {self.name} has a type that YAML cannot give."
            ) from None

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call it from Python as a pipeline would."""
        given = dict(zip(self.arguments, arguments, strict=False)) | named
        linked = {name: value for name in self.ports if (value := given.pop(name, None)) is not None}
        results = self.run(linked, vars(self.parameters.model_validate(given)))
        return results[""] if "" in results else self._hints["return"](**results)

    def run(self, linked: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Value]:
        """Run with every image of the declared kind, and on the grid of the first."""
        return call(self, linked, parameters)

    def takes(self, axis: str) -> bool:
        """Whether an image may have that axis before space."""
        return axis in self.whole or self.maps_over_volumes

    @property
    def runs_in_chunks(self) -> bool:
        taken, made = ({port.kind for port in ports.values()} for ports in (self.ports, self.results))
        is_local = self.halo is not None and not (
            self.any_grid or made & {*PLAIN_TYPES, "stack"} or "stack" in taken
        )
        return self.lazy or is_local or taken <= PLAIN_TYPES.keys()

    @cached_property
    def maps_over_volumes(self) -> bool:
        return not self.whole and [port.kind for port in self.results.values()] in (["intensity"], ["any"])


def _read_from_text(hint: Any) -> Any:
    """Values arrive as text, and pydantic would not take "2" for a Literal's 2."""
    spelt = {str(choice).lower(): choice for choice in _choices(hint) if not isinstance(choice, str)}
    if not spelt:
        return hint
    return Annotated[hint, BeforeValidator(lambda given: spelt.get(str(given).lower(), given))]


def _choices(hint: Any) -> list[Any]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for part in get_args(hint) for choice in _choices(part)]


@overload
def stage(function: Callable[..., Any], /) -> Stage: ...
@overload
def stage(
    *,
    halo: Halo = None,
    gpu: bool = True,
    whole: Collection[str] = (),
    any_grid: Collection[str] = (),
    effort: float = 1,
    lazy: bool = False,
    splits: bool = False,
) -> Callable[[Callable[..., Any]], Stage]: ...
def stage(
    function: Callable[..., Any] | None = None,
    /,
    *,
    halo: Halo = None,
    gpu: bool = True,
    whole: Collection[str] = (),
    any_grid: Collection[str] = (),
    effort: float = 1,
    lazy: bool = False,
    splits: bool = False,
) -> Any:
    """Make a typed function a stage, which pipelines can use by its name.

    Args:
        halo: How many voxels away the input can affect a result, which lets it run chunk by chunk. It can
            be a function of some of the stage's parameters, which is given lengths in voxels.
        gpu: False if the function takes only NumPy arrays. A run on the GPU then copies its images.
        whole: The axes before space that it handles itself, such as "channel" or "time". Without any,
            a stage from images to one intensity image runs on each volume, and others refuse several.
        any_grid: The images that need not lie on the grid of the first.
        effort: Its work for each voxel, against a usual stage's. More makes `auto` take a GPU sooner.
        lazy: Whether the function takes lazy images itself, as one made only of built-in stages does.
        splits: Whether it calls a random walker or a level set, which workers can share for a single case.
    """
    if function is None:
        return partial(
            stage, halo=halo, gpu=gpu, whole=whole, any_grid=any_grid, effort=effort, lazy=lazy, splits=splits
        )
    new = Stage(function, halo, gpu, whole, any_grid, effort, lazy, splits)
    old = declared.get(new.name, new)
    # A notebook's cell may run twice.
    if old.function.__module__ != function.__module__:
        owners = ("imgpipe" if each.built_in else each.file for each in (old, new))
        raise UsageError(f"Both {' and '.join(owners)} have a stage called '{new.name}'. Rename one.")
    declared[new.name] = new
    return new

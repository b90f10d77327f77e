"""A stage's signature and docstring are the only source of its validation, schema and help."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model

from imgpipe.errors import DataError
from imgpipe.values import Image, Kind, Table, Value
from imgpipe.values.conform import as_kind, on_grid_of

PortKind = Kind | Literal["table"]
_STANDS_IN_FOR = {"mask": ("intensity", "labels"), "labels": ("intensity", "mask")}


@dataclass(frozen=True)
class Port:
    """An argument or result that is an image or a table."""

    kind: PortKind
    optional: bool = False
    many: bool = False

    @classmethod
    def of(cls, hint: Any) -> "Port | None":
        origin, arguments = get_origin(hint), get_args(hint)
        if hint is Image or hint is Table:
            return cls("intensity" if hint is Image else "table")
        if origin is Annotated and arguments[0] is Image:
            return cls(arguments[1])
        if origin in (list, Union, UnionType) and (inner := cls.of(arguments[0])):
            return cls(inner.kind, NoneType in arguments, inner.many or origin is list)
        return None

    def accepts(self, kind: PortKind) -> bool:
        return kind == self.kind or self.kind in _STANDS_IN_FOR.get(kind, ())


class Stage:
    """A function whose image and table arguments are linked to other steps. The rest are parameters."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = function.__name__
        self._hints = get_type_hints(function, include_extras=True)
        self._signature = inspect.signature(function).parameters
        self.ports = {name: port for name in self._signature if (port := Port.of(self._hints[name]))}
        prose, _, arguments = (inspect.getdoc(function) or "").partition("\n\nArgs:\n")
        self.description = "\n\n".join(" ".join(paragraph.split()) for paragraph in prose.split("\n\n"))
        entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
        self.help = {name: " ".join(text.split()) for name, text in entries}

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    @cached_property
    def results(self) -> dict[str, Port]:
        """By name. A stage with a single result has it under the empty name."""
        returned = self._hints["return"]
        fields = {"": returned} if Port.of(returned) else get_type_hints(returned, include_extras=True)
        return {name: port for name, hint in fields.items() if (port := Port.of(hint))}

    @cached_property
    def parameters(self) -> type[BaseModel]:
        fields: dict[str, Any] = {
            name: (
                self._hints[name],
                Field(
                    ... if given.default is given.empty else given.default, description=self.help.get(name)
                ),
            )
            for name, given in self._signature.items()
            if name not in self.ports
        }
        return create_model(self.name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)

    def __call__(self, linked: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Value]:
        """Run with every image of the declared kind, and on the grid of the first."""
        arguments: dict[str, Any] = {}
        reference: Image | None = None
        for name, port in self.ports.items():
            if name not in linked:
                continue
            values = list(linked[name]) if port.many else [linked[name]]
            if port.kind != "table":
                reference = reference or values[0]
                try:
                    values = [_conform(value, port.kind, reference) for value in values]
                except DataError as error:
                    raise DataError(f"'{name}' cannot be used. {error}") from None
            arguments[name] = values if port.many else values[0]
        returned = self.function(**arguments, **parameters)
        return {name: getattr(returned, name) if name else returned for name in self.results}


def _conform(image: Image, kind: Kind, reference: Image) -> Image:
    return on_grid_of(as_kind(image, kind), reference)


def stage() -> Callable[[Callable[..., Any]], Stage]:
    return Stage

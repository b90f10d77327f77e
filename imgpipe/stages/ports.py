"""The arguments and results of a stage that are images, tables or models."""

from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from imgpipe.values import KINDS, Image, InputKind, Model, Table

# A result of the kind "any" has the kind of the stage's first image.
PortKind = InputKind | Literal["table", "any"]
PLAIN_TYPES: dict[PortKind, type] = {"table": Table, "model": Model}
_STANDS_IN_FOR = {
    "mask": ("intensity", "labels"),
    "labels": ("intensity", "mask"),
    "stack": ("intensity",),
    "intensity": ("stack",),  # as after a filter
}


@dataclass(frozen=True)
class Port:
    kind: PortKind
    optional: bool = False
    many: bool = False

    @classmethod
    def of(cls, hint: Any) -> Port | None:
        origin, arguments = get_origin(hint), get_args(hint)
        if hint is Image:
            return cls("intensity")
        for kind, plain in PLAIN_TYPES.items():
            if hint is plain:
                return cls(kind)
        if origin is Annotated and arguments[0] is Image and arguments[1] in (*KINDS, "stack", "any"):
            return cls(arguments[1])
        if origin in (list, Union, UnionType) and (inner := cls.of(arguments[0])):
            return cls(inner.kind, NoneType in arguments, inner.many or origin is list)
        return None

    def accepts(self, kind: PortKind) -> bool:
        if self.kind == "any":
            return kind not in PLAIN_TYPES
        return kind == self.kind or self.kind in _STANDS_IN_FOR.get(kind, ())

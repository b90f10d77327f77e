"""Steps' results, kept so that a change reruns only the steps downstream of it."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

from imgpipe.compute import Device
from imgpipe.files import digest_of
from imgpipe.pipeline import Link, Plan
from imgpipe.values import Image, Table, Value

_SPARE_BYTES = 512 << 20  # for results of earlier settings, which make going back instant
_SPARE_ENTRIES = 256
_CELL_BYTES = 32
_serials: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_counter = itertools.count()


def keys_of(plan: Plan, origins: Mapping[str, object]) -> dict[str, str]:
    """For each input and step, a digest of all that decides it.

    An input is known by the identity of its origin, which must be a new object whenever the voxels are new.
    """
    first = _serial(origins[next(iter(plan.inputs))])  # whose grid the others take
    keys = {name: _digest(kind, _serial(origins[name]), first) for name, kind in plan.inputs.items()}
    for step in plan.steps:
        linked = {
            port: [(keys[each.source], each.result) for each in step.links[port]] for port in step.links
        }
        keys[step.name] = _digest(step.name, _serial(step.stage), step.plain_parameters(), linked)
    return keys


def _serial(thing: object) -> int:
    """Unlike its `id`, it never passes to another object."""
    return _serials.setdefault(thing, next(_counter))


def _digest(*facts: object) -> str:
    return digest_of(ascii(facts).encode())


class Entry(NamedTuple):
    values: Mapping[Link, Value]
    warnings: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(map(_bytes_of, self.values.values()))


def _bytes_of(value: Value) -> int:
    if isinstance(value, Table):
        return _CELL_BYTES * len(value) * len(value.columns)
    return (
        value.data.nbytes if isinstance(value, Image) else sum(each.nbytes for each in value.arrays.values())
    )


class Store(Protocol):
    """What the evaluator needs of a cache. Names are those of inputs and steps."""

    def get(self, name: str, device: Device) -> Entry | None: ...
    def put(self, name: str, device: Device, entry: Entry) -> None: ...
    def clear(self) -> None: ...


class FixedSteps:
    """For one case: its inputs, and the steps that no change to the `varied` ones can affect."""

    def __init__(self, plan: Plan, varied: Iterable[str]) -> None:
        self._varied = set(varied)
        for step in plan.steps:
            if any(link.source in self._varied for link in step.needs()):
                self._varied.add(step.name)
        self._entries: dict[tuple[str, Device], Entry] = {}

    def get(self, name: str, device: Device) -> Entry | None:
        return self._entries.get((name, device))

    def put(self, name: str, device: Device, entry: Entry) -> None:
        if name not in self._varied:
            self._entries[name, device] = entry

    def clear(self) -> None:
        self._entries.clear()


class Cache:
    """For one thread. When it is full it keeps a plan's first steps, which changes affect least."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._entries: dict[tuple[str, Device], Entry] = {}  # the longest unused first
        self._keys: Mapping[str, str] = {}

    def turn_to(self, keys: Mapping[str, str]) -> None:
        """From now on, names of inputs and steps are those of the plan with these keys."""
        self._keys = keys
        self._trim_spare(_SPARE_BYTES)

    def get(self, name: str, device: Device) -> Entry | None:
        key = self._keys[name], device
        if key in self._entries:
            self._entries[key] = self._entries.pop(key)
        return self._entries.get(key)

    def put(self, name: str, device: Device, entry: Entry) -> None:
        room = self.most_bytes - entry.size - self._size(self._entries.keys() - self._spare())
        self._trim_spare(max(room, 0))
        if room >= 0:
            self._entries[self._keys[name], device] = entry

    def clear(self) -> None:
        self._entries.clear()

    def _spare(self) -> list[tuple[str, Device]]:
        current = set(self._keys.values())
        return [key for key in self._entries if key[0] not in current]

    def _size(self, keys: Iterable[tuple[str, Device]]) -> int:
        return sum(self._entries[key].size for key in keys)

    def _trim_spare(self, most_bytes: int) -> None:
        spare = self._spare()
        excess = self._size(spare) - most_bytes
        for age, key in enumerate(spare):
            if excess > 0 or age < len(spare) - _SPARE_ENTRIES:
                excess -= self._entries.pop(key).size

"""The code behind users' stages: a digest that changes with it, and its text for workers to load."""

import ast
import inspect
import io
import linecache
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from imgpipe.files import digest_of
from imgpipe.stages.declare import Stage, declared

_PACKAGE = Path(__file__).parent.parent
_INCIDENTAL = "__annotate", "__firstlineno__"  # what Python itself adds to a class


@dataclass(frozen=True)
class Source(SourceLoader):
    """A module's text. It loads as that text, whatever the file now holds."""

    file: str
    text: bytes = field(repr=False)

    def get_filename(self, name: str | None = None) -> str:
        return self.file

    def get_data(self, path: str) -> bytes:
        return self.text if path == self.file else Path(path).read_bytes()

    def exec_module(self, module: ModuleType) -> None:
        # Kernels are compiled from their text, and tracebacks show it.
        lines = io.StringIO(decode_source(self.text)).readlines()
        linecache.cache[self.file] = len(self.text), None, lines, self.file
        super().exec_module(module)

    def spec(self, name: str) -> Any:
        return spec_from_file_location(name, self.file, loader=self)


class StageCode:
    """A stage's module and those of the user's own that it imports, or for a notebook what it refers to."""

    def __init__(self, stage: Stage) -> None:
        self.sources: dict[str, Source] = {}
        self._package = stage.function.__module__.partition(".")[0]
        self._seen: set[int] = set()
        facts = ""
        if stage.importable:
            self._add_module(stage.function.__module__)
        else:
            facts = repr(self._describe(stage.function))
        self.digest = digest_of(facts.encode(), *sorted(source.text for source in self.sources.values()))

    def _add_module(self, name: str) -> None:
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None) or ""
        if name in (*self.sources, "__main__") or not file.endswith(".py"):
            return
        if name.partition(".")[0] != self._package and Path(file).resolve().as_posix().startswith(
            _libraries()
        ):
            return
        loader = getattr(module, "__loader__", None)
        source = self.sources[name] = (
            loader if isinstance(loader, Source) else Source(file, Path(file).read_bytes())
        )
        for imported in (name.rpartition(".")[0], *_imports(source, getattr(module, "__package__", None))):
            self._add_module(imported)

    def _describe(self, value: Any) -> Any:
        if isinstance(value, Stage):
            return self._describe(value.function)
        if isinstance(value, ModuleType):
            self._add_module(value.__name__)
            return value.__name__
        if isinstance(value, CodeType):
            constants = [
                sorted(map(repr, each)) if isinstance(each, frozenset) else each for each in value.co_consts
            ]
            return value.co_code, value.co_names, list(map(self._describe, constants))
        if not isinstance(value, FunctionType | type):
            with suppress(Exception):  # a file or a lock, which decides no result
                return digest_of(cloudpickle.dumps(value))
            return type(value).__name__
        if id(value) in self._seen:
            return value.__qualname__
        self._seen.add(id(value))
        if value.__module__ != "__main__" and "<locals>" not in value.__qualname__:
            self._add_module(value.__module__)
            return value.__qualname__
        parts: list[Any]
        if isinstance(value, type):
            parts = [
                part
                for name, part in sorted(vars(value).items())
                if isinstance(part, FunctionType | int | float) and not name.startswith(_INCIDENTAL)
            ]
        else:
            named = (value.__globals__.get(name) for name in _names(value.__code__))
            parts = [
                value.__code__,
                value.__defaults__,
                *inspect.getclosurevars(value).nonlocals.values(),
                *named,
            ]
        return list(map(self._describe, parts))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _imports(source: Source, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(source.text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


@cache
def _libraries() -> tuple[str, ...]:
    folders = str(_PACKAGE), sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    return tuple(f"{Path(folder).resolve().as_posix()}/" for folder in folders)


@cache
def package_digest() -> str:
    """Two builds of imgpipe can have one version number."""
    return digest_of(*map(Path.read_bytes, sorted(_PACKAGE.rglob("*.py"))))


class _Shipped(MetaPathFinder):
    def __init__(self) -> None:
        self.sources: Mapping[str, Source] = {}

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return self.sources[name].spec(name) if name in self.sources else None


_shipped = _Shipped()


def adopt(sources: Mapping[str, Source]) -> None:
    """In a worker, import these modules from their text, in place of what an earlier job brought."""
    if sources == _shipped.sources:
        return
    for name in (*_shipped.sources, *sources):
        sys.modules.pop(name, None)
    for name in [name for name, stage in declared.items() if not stage.built_in]:
        del declared[name]
    _shipped.sources = sources
    if _shipped not in sys.meta_path:
        sys.meta_path.insert(0, _shipped)

"""Machine code on disk, so that only the very first run pays for the compilers, or imports them."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from imgpipe.compute.kernels import Variant
from imgpipe.errors import notice
from imgpipe.files import atomic_write

_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("IMGPIPE_CACHE") or user_cache_path("imgpipe"))


def machine_code(variant: Variant, target: str, compile_variant: Callable[[], bytes]) -> bytes:
    name = hashlib.sha256(f"{_layer_digest()}{target}{variant.identity()}".encode()).hexdigest()[:32]
    path = cache_folder() / f"{variant.kernel.body.__name__.strip('_')}-{name}.bin"
    with suppress(OSError):
        stored = path.read_bytes()
        # Running a damaged file would crash the process.
        if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return stored[_CHECKSUM_BYTES:]
    _announce()
    code = compile_variant()
    with suppress(OSError):  # a read-only home only costs compiling again
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as stream:
            stream.write(hashlib.sha256(code).digest() + code)
    return code


@cache
def _layer_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@cache
def _announce() -> None:
    notice("Compiling kernels for this machine. This takes under a minute, and later runs reuse them.")

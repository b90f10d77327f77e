"""Run a stage that declares a halo on each chunk of lazy images."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from imgpipe.chunks import Chunk, apply
from imgpipe.chunks.boxes import shape_of
from imgpipe.compute import Array, to_device
from imgpipe.compute.gpus import gpu_fault
from imgpipe.errors import DataError, ImgpipeError, collect_warnings, describe_fault
from imgpipe.values import Image, Length, Value
from imgpipe.values.length import MAX_VOXELS

if TYPE_CHECKING:
    from imgpipe.stages.declare import Stage

Arguments = dict[str, Any]
_TRIAL_SIDE = 4, 64  # the least and the most


def images_in(arguments: Mapping[str, Any]) -> Iterator[Image]:
    for given in arguments.values():
        yield from (
            each for each in (given if isinstance(given, list) else [given]) if isinstance(each, Image)
        )


def by_chunks(stage: Stage, arguments: Arguments, run: Callable[[Arguments], Any]) -> dict[str, Value]:
    """The stage first runs on a few random voxels, to show what it makes. With no halo, it loads all."""
    if not stage.runs_in_chunks:
        return run(_changed(arguments, Image.loaded))
    images = list(images_in(arguments))
    first, halo = images[0], _halo(stage, arguments, images[0])
    side = np.clip(2 * halo + 2, *_TRIAL_SIDE)
    small = tuple(min(length, int(side)) for length in first.shape)
    chance = np.random.default_rng(0)
    trial = [
        chance.integers(0, 2, (*each.data.shape[: -len(small)], *small)).astype(each.data.dtype)
        for each in images
    ]
    template = _with_data(arguments, trial, [0] * len(small))
    with collect_warnings(), np.errstate(all="ignore"):
        samples = run(template)
    results: dict[str, Value] = {}
    for name, sample in samples.items():
        _check_shape(stage, sample, small)
        data = apply(
            _OnChunk(stage, run, template, name),
            *(image.data for image in images),
            dtype=sample.data.dtype,
            halo=(halo,) * len(small),
            leading=sample.data.shape[: -len(small)],
            costly=not stage.built_in,
        )
        results[name] = replace(sample, data=data)
    return results


@dataclass(frozen=True)
class _OnChunk:
    stage: Stage
    run: Callable[[Arguments], Any]
    template: Arguments
    result: str

    def __call__(self, chunk: Chunk) -> Array:
        stage = self.stage
        pieces = [to_device(piece, chunk.device if stage.gpu else "cpu") for piece in chunk.arrays]
        if not stage.built_in:  # it may write into them
            pieces = [piece.copy("K") for piece in pieces]
        try:
            made = self.run(_with_data(self.template, pieces, chunk.start))[self.result]
        except Exception as error:
            if stage.built_in or isinstance(error, ImgpipeError | MemoryError) or gpu_fault(error):
                raise
            # A later step may be the one that asked for this chunk.
            raise DataError(f"{stage.name} failed in {describe_fault(error, stage.file)}") from error
        _check_shape(stage, made, shape_of(chunk.box))
        return to_device(made.data, chunk.device)


def _halo(stage: Stage, arguments: Arguments, image: Image) -> int:
    halo: Any = stage.halo
    if callable(halo):
        given = {name: arguments[name] for name in inspect.signature(halo).parameters}
        halo = halo(
            **{name: max(v.voxels(image)) if isinstance(v, Length) else v for name, v in given.items()}
        )
    if not 0 <= halo <= MAX_VOXELS:
        raise DataError(f"The halo of {stage.name} is {halo}, but must be from 0 to {MAX_VOXELS:,} voxels.")
    return math.ceil(halo)


def _with_data(arguments: Arguments, pieces: Iterable[Array], start: Iterable[int]) -> Arguments:
    rest, corner = iter(pieces), list(start)

    return _changed(arguments, lambda image: image.shifted(next(rest), corner))


def _changed(given: Any, change: Callable[[Image], Image]) -> Any:
    if isinstance(given, dict):
        return {name: _changed(value, change) for name, value in given.items()}
    if isinstance(given, list):
        return [_changed(value, change) for value in given]
    return change(given) if isinstance(given, Image) else given


def _check_shape(stage: Stage, made: Image, shape: tuple[int, ...]) -> None:
    if made.shape != shape:
        raise DataError(
            f"{stage.name} declares a halo, so it must return an image of the shape that it was given."
        )

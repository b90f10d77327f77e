"""NumPy's archives, for stacks and for models. Nothing in one is ever unpickled."""

import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from imgpipe.errors import DataError
from imgpipe.files import atomic_write
from imgpipe.io.common import checked_size
from imgpipe.io.damage import parsing
from imgpipe.io.formats import Format
from imgpipe.io.notes import as_noted, note_of
from imgpipe.values import Image, Model, Table
from imgpipe.values.stacks import as_label, stack_of

FORMAT = Format(suffixes=(".npz",), results=".npz", stacks=True)
MODEL_VERSION = 1
_MODEL, _NOTE, _ITEMS = "imgpipe_model", "imgpipe_image", "imgpipe_items"
_NAMES_LABELS = re.compile(r"(^|_)(y|labels?|targets?|class(es)?)($|_)|^arr_1$", re.IGNORECASE)
_COLOURS = {1: 1, 3: 3, 4: 3}  # of so many samples


def _load(path: Path) -> dict[str, np.ndarray]:
    with parsing("a NumPy .npz archive"), zipfile.ZipFile(path) as archive:
        checked_size([1 + sum(entry.file_size for entry in archive.infolist())], 1)
        arrays = {}
        for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
            with archive.open(name) as stream:
                try:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(stream)
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
                    raise DataError(
                        f"Its array '{name.removesuffix('.npy')}' holds Python objects, which are "
                        "not safe to load. Save text with astype(str), and pad images to one size."
                    ) from None
        return arrays


def _save(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """With no dates, so that the same arrays give the same file."""
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)


def read(path: Path) -> Image:
    arrays = _load(path)
    if _MODEL in arrays:
        raise DataError(
            "It holds a model, and no images. Give it as -i model=PATH, or to imgpipe.read_model."
        )
    images = (
        arrays["images"]
        if "images" in arrays
        else _only("images", [n for n, a in arrays.items() if a.ndim > 2], arrays)
    )
    if images is None:
        raise DataError("It needs an array 'images' of shape (items, height, width), and can have 'labels'.")
    images = images.astype(
        np.float32 if images.dtype.char in "eg" else images.dtype.newbyteorder("="), copy=False
    )
    noted = _noted(images, arrays)
    if noted and not noted.is_stack:
        return noted
    named = [
        name
        for name, array in arrays.items()
        if _NAMES_LABELS.search(name) and array.shape[:1] == images.shape[:1]
    ]
    labels = (
        arrays["labels"]
        if "labels" in arrays
        else _only("labels", [n for n in named if arrays[n] is not images], arrays)
    )
    if labels is not None and labels.shape not in ((len(images),), (len(images), 1)):
        raise DataError(
            f"Its labels have the shape {labels.shape}, but must be one for each of {len(images):,} items."
        )
    stack = stack_of(noted or _grey(images), None if labels is None else labels.ravel())
    if noted and _ITEMS in arrays:
        with parsing("a stack of imgpipe's"):
            others = Table(**json.loads(str(arrays[_ITEMS])))
        stack = replace(
            stack, items=replace(others, columns={**(stack.items or others).columns, **others.columns})
        )
    return stack


def _only(role: str, names: list[str], arrays: Mapping[str, np.ndarray]) -> np.ndarray | None:
    if len(names) > 1:
        raise DataError(
            f"Both '{names[0]}' and '{names[1]}' could be its {role}. Call the right one '{role}'."
        )
    return arrays[names[0]] if names else None


def _noted(images: np.ndarray, arrays: Mapping[str, np.ndarray]) -> Image | None:
    if _NOTE not in arrays or not 1 <= images.ndim <= 4:
        return None
    plain = Image(images, axes=("item", *"zyx"[-(images.ndim - 1) :]) if images.ndim > 1 else ())
    noted = as_noted(plain, str(arrays[_NOTE]), placed=False)
    return None if noted is plain else noted


def _grey(images: np.ndarray) -> np.ndarray:
    for axis in (3, 1) if images.ndim == 4 else ():
        if colours := _COLOURS.get(images.shape[axis]):
            samples = np.moveaxis(images, axis, 0)[:colours]
            return samples[0] if colours == 1 else samples.mean(axis=0, dtype=np.float32)
    if images.ndim != 3:
        raise DataError(f"Its images have the shape {images.shape}, but need (items, height, width).")
    return images


def write(image: Image, path: Path) -> None:
    arrays = {"images": image.data, _NOTE: np.array(note_of(image))}
    if image.items:
        others = dict(image.items.columns)
        if (labels := others.pop("label", None)) is not None:
            arrays["labels"] = np.array(["" if as_label(each) is None else each for each in labels])
        arrays[_ITEMS] = np.array(json.dumps({"columns": others, "note": image.items.note}, default=str))
    _save(path, arrays)


def read_model(path: Path) -> Model:
    arrays = _load(path)
    if _MODEL not in arrays:
        raise DataError("It is no model of imgpipe's. The pipeline glyphs-train writes one as model.npz.")
    with parsing("a model of imgpipe's"):
        facts = json.loads(str(arrays.pop(_MODEL)))
        if facts["format_version"] > MODEL_VERSION:
            raise DataError("It was written by a newer imgpipe. Upgrade to use it.")
        return Model(str(facts["method"]), arrays, str(facts["features"]))


def write_model(model: Model, path: Path) -> None:
    if objects := [name for name, array in model.arrays.items() if np.asarray(array).dtype.hasobject]:
        raise DataError(f"A model holds only numbers and text, but '{objects[0]}' holds Python objects.")
    facts = {"format_version": MODEL_VERSION, "method": model.method, "features": model.features}
    _save(path, {_MODEL: np.array(json.dumps(facts)), **model.arrays})

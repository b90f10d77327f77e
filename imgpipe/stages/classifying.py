"""Stages that fit a classifier to features, apply it, and judge it."""

from collections import Counter
from importlib import import_module
from types import ModuleType
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from imgpipe.compute import Array, namespace
from imgpipe.errors import DataError, plural, warn
from imgpipe.stages.declare import stage
from imgpipe.values import Model, Stack, Table
from imgpipe.values.stacks import Label, as_label, in_order, labels_of

_MOST_FEATURES, _MOST_CLASSES = 8192, 10_000
# The shape of each method's arrays. A letter stands for one length throughout.
_SHAPES = {
    "hamming": {"thresholds": "f", "patterns": "nb", "answers": "n"},
    "kernel_ridge": {"mean": "f", "projection": "fc", "centres": "nc", "weights": "nk"},
}


@stage(effort=3)
def fit_classifier(
    features: Stack,
    method: Literal["kernel_ridge", "hamming"] = "kernel_ridge",
    components: Annotated[int, Field(ge=1)] = 160,
    centres: Annotated[int, Field(ge=1, le=16_384)] = 2560,
    gamma: Annotated[float, Field(gt=0, le=100)] = 0.35,
    ridge: Annotated[float, Field(ge=1e-4)] = 0.01,
) -> Model:
    """Learn the labels of a stack's items from their features.

    Args:
        features: A labelled stack.
        method: Kernel ridge regression on principal components, or a Hamming network, which answers with the
            nearest stored bit pattern and needs none of the settings below.
        components: How many principal components to keep.
        centres: How many items to centre a Gaussian on. Time and memory grow with its square.
        gamma: How fast a Gaussian falls, against the total variance.
        ridge: The penalty on a rough fit.
    """
    rows, labels = _rows(features), labels_of(features)
    classes = in_order(labels)
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise DataError(
            f"It needs 2 to {_MOST_CLASSES:,} classes, but the stack has {len(classes):,}. Put each "
            "class in a folder of its own, or give an .npz file the array 'labels'."
        )
    numbers: dict[Label | None, int] = {label: n for n, label in enumerate(classes)}
    answers = np.array([numbers.get(label, -1) for label in labels])
    if unlabelled := int((answers < 0).sum()):
        warn(f"It leaves out {plural(unlabelled, 'item')} with no label.")
        rows, answers = rows[namespace(rows).asarray(answers >= 0)], answers[answers >= 0]
    settings = (components, centres, gamma, ridge) if method == "kernel_ridge" else ()
    arrays = _module(method).fit(rows, answers, *settings)
    return Model(method, {"classes": np.array(list(map(str, classes))), **arrays}, _origin(features))


@stage(effort=0.25)
def classify(features: Stack, model: Model) -> Table:
    """The class of each item of a stack, beside its label if it has one.

    Args:
        features: The stack, with features made as they were for the model.
        model: From fit_classifier.
    """
    rows, length = _rows(features), _feature_count(model)
    if (model.features, length) != (_origin(features), rows.shape[1]):
        raise DataError(
            f"The model learnt from {length:,} features of {model.features or 'raw values'}. These are "
            f"{rows.shape[1]:,} of {_origin(features) or 'raw values'}. "
            "Give both pipelines the same settings."
        )
    classes = np.array(list(map(as_label, model.arrays["classes"].tolist())), object)
    predicted = classes[_module(model.method).predict(rows, model.arrays)]
    if strangers := in_order(set(labels_of(features)) - set(classes)):
        warn(f"The model does not know {plural(len(strangers), 'label')}, such as '{strangers[0]}'.")
    return Table(
        {
            "index": range(len(rows)),
            "predicted": predicted,
            **(features.items.columns if features.items else {}),
        }
    )


@stage(effort=0.25)
def accuracy(predictions: Table) -> Table:
    """How many of the labelled items were classified rightly.

    Args:
        predictions: From classify.
    """
    pairs = _pairs(predictions)
    count, errors = pairs.total(), sum(n for (label, predicted), n in pairs.items() if label != predicted)
    share = round(100 * (1 - errors / count), 4) if count else None
    return Table(
        {"accuracy": [share], "errors": [errors if count else None], "labelled": [count]}, {"accuracy": "%"}
    )


@stage(effort=0.25)
def confusion(predictions: Table, most: Annotated[int, Field(ge=2, le=200)] = 100) -> Table:
    """How often each label was taken for each class.

    Args:
        predictions: From classify.
        most: Of more classes than this, those with the most errors are shown.
    """
    pairs = _pairs(predictions)
    errors: Counter[Label] = Counter()
    for pair, count in pairs.items():
        errors.update(dict.fromkeys(pair, count * (pair[0] != pair[1])))
    classes = in_order(label for label, _ in errors.most_common(most))
    columns = {f"as {predicted}": [pairs[label, predicted] for label in classes] for predicted in classes}
    note = f"The confusion matrix shows the {most} classes with the most errors." * (len(errors) > most)
    return Table({"label": classes, **columns}, note=note, is_matrix=True)


def _module(method: str) -> ModuleType:
    return import_module(f"imgpipe.ops.glyphs.{method}")


def _pairs(predictions: Table) -> Counter[tuple[Label, Label]]:
    if "predicted" not in predictions.columns:
        raise DataError("'predictions' must be a table from classify.")
    labels = predictions.columns.get("label", ())
    return Counter(
        pair for pair in zip(labels, predictions["predicted"], strict=False) if pair[0] is not None
    )


def _origin(features: Stack) -> str:
    return features.items.note if features.items else ""


def _rows(features: Stack) -> Array:
    xp = namespace(features.data)
    rows = features.data.reshape(len(features.data), -1).astype(np.float32, copy=False)
    if rows.shape[1] > _MOST_FEATURES:
        raise DataError(f"An item has {rows.shape[1]:,} features, but can have {_MOST_FEATURES:,}.")
    if not (is_finite := xp.isfinite(rows).all(axis=1)).all():
        raise DataError(f"Item {int(is_finite.argmin())} has features that are NaN or infinite.")
    return rows


def _feature_count(model: Model) -> int:
    """A model comes from a file, so all its arrays are checked."""
    arrays, lengths = model.arrays, dict[str, int]()
    shapes = {"classes": "k", **_SHAPES.get(model.method, {"": ""})}
    is_whole = all(
        name in arrays
        and arrays[name].ndim == len(letters)
        and arrays[name].dtype.kind in {"classes": "U", "patterns": "u", "answers": "i"}.get(name, "f")
        and all(
            0 < lengths.setdefault(key, n) == n for key, n in zip(letters, arrays[name].shape, strict=True)
        )
        for name, letters in shapes.items()
    )
    if is_whole and model.method == "hamming":
        is_whole = lengths["b"] == -(-lengths["f"] // 8) and bool(
            np.isin(arrays["answers"], range(lengths["k"])).all()
        )
    if not is_whole:
        raise DataError(f"The model ({model.method}) is damaged, or not from fit_classifier.")
    return lengths["f"]

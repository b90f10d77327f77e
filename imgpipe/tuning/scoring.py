"""Score an output against truth that may be only partly labelled."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from imgpipe.compute import Array, device_of, to_device
from imgpipe.engine.trials import Example
from imgpipe.errors import DataError, UsageError, suggest
from imgpipe.ops import scores
from imgpipe.ops.labels import connected_components
from imgpipe.values import Image
from imgpipe.values.conform import as_kind, on_grid_of

METRICS = {"dice": "Dice", "f1": "object F1"}
Unlabelled = int | Literal["slices"] | None
_MOST_CLASSES = 64


@dataclass(frozen=True)
class Scoring:
    """Negative truth is unlabelled too."""

    metric: str = "auto"
    unlabelled: Unlabelled = None

    def __post_init__(self) -> None:
        if self.metric not in ("auto", *METRICS):
            raise UsageError(f"Unknown metric '{self.metric}'. {suggest(self.metric, METRICS)}")
        if not (self.unlabelled in (None, "slices") or isinstance(self.unlabelled, int)):
            raise UsageError(
                f"What is unlabelled must be a whole number or 'slices', not {self.unlabelled!r}."
            )

    def example(self, inputs: dict[str, Image], truth: Image) -> Example:
        return Example(inputs, _Truth(self, truth).score)

    def settled(self, has_classes: bool, truth: Image) -> Scoring:
        """Masks, named labels and labels of many pieces are classes. Other labels are objects."""
        if self.metric != "auto":
            return self
        if has_classes:
            return replace(self, metric="dice")
        from skimage.measure import label

        known = _Truth(self, truth)
        labels, pieces = len(known.labels), label(known.image.data, return_num=True)[1]
        return replace(self, metric="dice" if 1 < labels <= _MOST_CLASSES and pieces > 2 * labels else "f1")


def checked_truth(truth: Image) -> Image:
    if truth.leading_axis:
        raise DataError(
            f"It holds {truth.describe_volumes()}, but the truth must be one number for each voxel."
        )
    return as_kind(truth, "labels")


class _Truth:
    def __init__(self, scoring: Scoring, truth: Image) -> None:
        self._scoring, data = scoring, truth.data
        unknown = data < 0
        self._slices = None
        if scoring.unlabelled == "slices" and data.ndim == 3:
            self._slices = truth.with_data(_slice_numbers(data > 0))
            unknown |= self._slices.data == 0
        elif isinstance(scoring.unlabelled, int):
            unknown |= data == scoring.unlabelled
        if unknown.all():
            raise DataError("Nothing in it is labelled.")
        self.image = truth.with_data(
            np.where(unknown, 0, data).astype(np.result_type(data, np.uint8)), "labels"
        )
        self._unknown = truth.with_data(unknown, "mask") if unknown.any() else None
        self.labels = [label for label in np.unique(self.image.data).tolist() if label]
        if scoring.metric == "f1" and len(self.labels) == 1:  # a mask, whose objects are its pieces
            self.image = self.image.with_data(connected_components(self.image.data > 0))
        if scoring.metric == "dice" and scoring.unlabelled == 0 and len(self.labels) < 2:
            raise DataError(
                "With 0 unlabelled it marks no background, so Dice would reward labelling everything. "
                "Keep 0 for the background, and give what is unlabelled another value."
            )

    def score(self, output: Image) -> float:
        found = output.data
        truth, unknown = (
            _beside(self.image, output),
            _beside(self._unknown, output) if self._unknown else None,
        )
        if self._scoring.metric == "f1":
            slices = _beside(self._slices, output) if self._slices else None
            found = found if slices is None else found * (slices > 0)
            found = connected_components(found) if found.dtype == bool else found
            if slices is not None:  # people number each slice's objects anew
                count = int(slices.max())
                found, truth = (
                    (each.astype(np.int64) * count + slices) * (each != 0) for each in (found, truth)
                )
            return scores.match_objects(found, truth, unlabelled=unknown).f1
        found = found if unknown is None else found * ~unknown
        if output.kind == "mask" or (len(self.labels) < 2 and not output.names[1:]):
            return scores.dice(found != 0, truth != 0)
        classes = [label for label in self.labels if label <= len(output.names) or not output.names]
        if len(classes) > _MOST_CLASSES or not classes:
            raise DataError(
                "The truth's labels are not the output's classes. For objects, take the metric f1."
            )
        return float(np.mean([scores.dice(found == label, truth == label) for label in classes]))


def _beside(image: Image, output: Image) -> Array:
    try:
        return to_device(on_grid_of(image, output).data, device_of(output.data))
    except DataError as error:
        raise DataError(f"The truth does not fit the output. {error}") from None


def _slice_numbers(marked: np.ndarray) -> np.ndarray:
    """From 1, and 0 for blank slices. They lie across the axis along which they are most apart."""
    others = (1, 2), (0, 2), (0, 1)
    used = min((marked.any(axes, keepdims=True) for axes in others), key=_density)
    return np.broadcast_to(used * used.cumsum(dtype=np.int32).reshape(used.shape), marked.shape).copy()


def _density(used: Any) -> tuple[float, int]:
    """Of neighbours among the labelled slices. A lone slice has none."""
    line = used.ravel()
    return (line[1:] & line[:-1]).sum() / max(line.sum(), 1), int(line.sum())

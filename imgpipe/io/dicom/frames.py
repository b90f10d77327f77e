"""One DICOM file as frames, each with its place and its scaling, whether classic or enhanced."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom

from imgpipe.errors import DataError, naming
from imgpipe.io.common import checked_size
from imgpipe.io.damage import logged_by, parsing
from imgpipe.io.dicom.attributes import numbers, stored, tag_of, text
from imgpipe.io.dicom.pixels import PIXELS, Encoding, encoding_of

_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "MREchoSequence",
)
_ORDERING = ("TemporalPositionIndex", "EffectiveEchoTime", "EchoTime", "AcquisitionNumber", "InstanceNumber")
_MAX_FRAMES = 1 << 20


class Frame(NamedTuple):
    position: list[float] | None  # of the first pixel, in LPS
    orientation: list[float] | None  # along a row, then down a column
    spacing: list[float] | None  # between rows, then between columns
    slope: float
    intercept: float
    identity: tuple[str, int]
    sources: list[pydicom.Dataset]  # where its attributes stand, the most particular first

    def number(self, *keywords: str) -> float:
        return (numbers(self.sources, *keywords) or [0.0])[0]

    def rank(self) -> list[float]:
        """Its order among the frames of one position."""
        return [self.number(keyword) for keyword in _ORDERING]


class Instance:
    def __init__(self, path: Path, dataset: pydicom.Dataset, encoding: Encoding, alone: bool) -> None:
        self._path, self._dataset, self._alone, self.encoding = path, dataset, alone, encoding
        if "MOSAIC" in text(dataset, "ImageType"):
            raise DataError(
                "It is a Siemens mosaic, which tiles a volume in one image. Convert it with dcm2niix."
            )
        self.series = text(dataset, "SeriesInstanceUID"), int((numbers([dataset], "SeriesNumber") or [0])[0])
        count = encoding.frames
        checked_size((count, *encoding.shape), encoding.dtype.itemsize)
        if count > _MAX_FRAMES:
            raise DataError(f"Its header claims {count:,} frames; the limit is {_MAX_FRAMES:,}.")
        shared = [*_groups((_items(dataset, "SharedFunctionalGroupsSequence") or [None])[0]), dataset]
        own = _items(dataset, "PerFrameFunctionalGroupsSequence") or [None] * count
        self.frames = [self._frame(n, [*_groups(own[n]), *shared]) for n in range(count)]
        if count > 1 and (offsets := numbers([dataset], "GridFrameOffsetVector")):  # a dose grid
            along = np.cross(*np.reshape(self.frames[0].orientation or [], (2, 3)))
            places = (self.frames[0].position + np.subtract(offsets, offsets[0])[:, None] * along).tolist()
            self.frames = [frame._replace(position=at) for frame, at in zip(self.frames, places, strict=True)]

    def _frame(self, index: int, sources: list[pydicom.Dataset]) -> Frame:
        position, orientation = (
            numbers(sources, f"Image{name}Patient") for name in ("Position", "Orientation")
        )
        spacing = numbers(sources, "PixelSpacing", "ImagerPixelSpacing")
        (slope,) = numbers(sources, "RescaleSlope", "DoseGridScaling") or [1.0]
        (intercept,) = numbers(sources, "RescaleIntercept") or [0.0]
        identity = text(self._dataset, "SOPInstanceUID") or str(self._path), index
        return Frame(
            orientation and position, orientation, spacing, slope or 1.0, intercept, identity, sources
        )

    def decode(self) -> np.ndarray:
        with _naming(self._path, self._alone):
            return self.encoding.decode(self._dataset)


def read_instance(path: Path, alone: bool, encodings: dict[Any, Encoding]) -> Instance | None:
    """None for a report, or anything else that is not an image. The files of a series share `encodings`."""
    with _naming(path, alone):
        dataset = pydicom.dcmread(path, force=True)
        if any(stored(dataset, keyword) for keyword in PIXELS):
            return Instance(path, dataset, encoding_of(dataset, encodings), alone)
        # A file that is cut short can end inside the name of its class.
        kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        if not (kind and len(dataset) and kind.is_valid) or "Image Storage" in kind.name or "Rows" in dataset:
            raise ValueError("it has no pixels")
        return None


@contextmanager
def _naming(path: Path, alone: bool) -> Iterator[None]:
    with nullcontext() if alone else naming(path.name), parsing("DICOM"), logged_by(pydicom.config.logger):
        yield


def _items(dataset: pydicom.Dataset, keyword: str) -> Any:
    return stored(dataset, keyword) and dataset[tag_of(keyword)].value


def _groups(item: Any) -> list[pydicom.Dataset]:
    return [] if item is None else [group[0] for keyword in _GROUPS if (group := _items(item, keyword))]

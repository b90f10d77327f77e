"""One DICOM file as frames, each with its place and its scaling, whether classic or enhanced."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, get_decoder
from pydicom.pixels.utils import pixel_dtype

from imgpipe.errors import DataError
from imgpipe.io.common import checked_size, parsing
from imgpipe.io.dicom import jpeg

_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "MREchoSequence",
)
_ORDERING = ("TemporalPositionIndex", "EffectiveEchoTime", "EchoTime", "AcquisitionNumber", "InstanceNumber")
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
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
        """The first of these that it states, or 0."""
        return next((found[0] for keyword in keywords if (found := _numbers(self.sources, keyword))), 0.0)

    def rank(self) -> list[float]:
        """Its order among the frames of one position."""
        return [self.number(keyword) for keyword in _ORDERING]


class Instance:
    def __init__(self, path: Path, dataset: pydicom.Dataset, alone: bool) -> None:
        self._path, self._dataset, self._alone = path, dataset, alone
        if "MOSAIC" in dataset.get("ImageType", ""):
            raise DataError(
                "It is a Siemens mosaic, which tiles a volume in one image. Convert it with dcm2niix."
            )
        self.series = dataset.get("SeriesInstanceUID"), int(dataset.get("SeriesNumber") or 0)
        self._palette = dataset.PhotometricInterpretation == "PALETTE COLOR"
        colour = self._palette or dataset.SamplesPerPixel > 1
        self.shape = (dataset.Rows, dataset.Columns, *[3] * colour)
        self.compressed = dataset.file_meta.TransferSyntaxUID.is_compressed
        count = int(dataset.get("NumberOfFrames") or 1)
        checked_size((count, *self.shape), max(dataset.BitsAllocated // 8, 1))
        if count > _MAX_FRAMES:
            raise DataError(f"Its header claims {count:,} frames; the limit is {_MAX_FRAMES:,}.")
        shared = [*_groups(dataset.get("SharedFunctionalGroupsSequence", [None])[0]), dataset]
        own = dataset.get("PerFrameFunctionalGroupsSequence") or [None] * count
        self.frames = [self._frame(n, [*_groups(own[n]), *shared]) for n in range(count)]
        if count > 1 and "GridFrameOffsetVector" in dataset:  # a dose grid
            along = np.cross(*np.reshape(self.frames[0].orientation or [], (2, 3)))
            offsets = np.array(_numbers([dataset], "GridFrameOffsetVector"))
            places = (self.frames[0].position + (offsets - offsets[0])[:, None] * along).tolist()
            self.frames = [
                frame._replace(position=place) for frame, place in zip(self.frames, places, strict=True)
            ]

    def _frame(self, index: int, sources: list[pydicom.Dataset]) -> Frame:
        position, orientation = (
            _numbers(sources, f"Image{name}Patient") for name in ("Position", "Orientation")
        )
        spacing = _numbers(sources, "PixelSpacing") or _numbers(sources, "ImagerPixelSpacing")
        (slope,) = _numbers(sources, "RescaleSlope") or _numbers(sources, "DoseGridScaling") or [1.0]
        (intercept,) = _numbers(sources, "RescaleIntercept") or [0.0]
        identity = self._dataset.get("SOPInstanceUID") or str(self._path), index
        return Frame(
            orientation and position, orientation, spacing, slope or 1.0, intercept, identity, sources
        )

    def real_dtype(self) -> np.dtype:
        """The narrowest that holds every value that the scaling can give."""
        stored = pixel_dtype(self._dataset, as_float="PixelData" not in self._dataset).newbyteorder("=")
        scalings = {(frame.slope, frame.intercept) for frame in self.frames}
        if self._palette or scalings == {(1, 0)}:
            return np.dtype(np.uint16) if self._palette else stored
        if stored.itemsize <= 2 and all(
            slope == 1 and shift.is_integer() and abs(shift) < 1 << 16 for slope, shift in scalings
        ):
            fits = self._dataset.BitsStored < 15 and all(abs(shift) < 1 << 14 for _, shift in scalings)
            return np.dtype(np.int16 if fits else np.int32)
        return np.result_type(stored, np.float32)

    def decode(self) -> np.ndarray:
        with _naming(self._path, self._alone):
            syntax = self._dataset.file_meta.TransferSyntaxUID
            stored, _ = get_decoder(syntax).as_array(self._dataset, decoding_plugin=jpeg.plugin_for(syntax))
            stored = apply_color_lut(stored, self._dataset) if self._palette else stored
            return stored.reshape(len(self.frames), *self.shape)


def read_instance(path: Path, alone: bool) -> Instance | None:
    """None for a report, or anything else that is not an image."""
    with _naming(path, alone):
        dataset = pydicom.dcmread(path, force=True)
        if "TransferSyntaxUID" not in dataset.file_meta:  # old files have no preamble
            implicit = dataset.original_encoding[0]
            syntaxes = pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian
            dataset.file_meta.TransferSyntaxUID = syntaxes[bool(implicit)]
        if any(keyword in dataset for keyword in _PIXELS):
            return Instance(path, dataset, alone)
        kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
        if not kind or "Image Storage" in kind.name or not kind.is_valid or "Rows" in dataset:
            raise ValueError("it has no pixels")
        return None


@contextmanager
def _naming(path: Path, alone: bool) -> Iterator[None]:
    try:
        with parsing("DICOM"):
            yield
    except DataError as error:
        raise DataError(f"{'' if alone else f'{path.name}: '}{error}") from None


def _groups(item: Any) -> list[pydicom.Dataset]:
    return [group[0] for keyword in _GROUPS if item is not None and (group := item.get(keyword))]


def _numbers(sources: list[pydicom.Dataset], keyword: str) -> list[float] | None:
    for source in sources:
        if (value := source.get(keyword)) is not None and value != "":
            return np.array(value, float, ndmin=1).tolist()
    return None

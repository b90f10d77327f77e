"""How a DICOM file's pixels are encoded, and what holds their real values."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, as_pixel_options, get_decoder
from pydicom.pixels.utils import pixel_dtype

from imgpipe.io.dicom import jpeg
from imgpipe.io.dicom.attributes import stored, text

PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_DESCRIPTION = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PlanarConfiguration"),
    *("PhotometricInterpretation", "BitsAllocated", "BitsStored", "PixelRepresentation"),
)


class Encoding:
    def __init__(self, dataset: pydicom.Dataset, syntax: pydicom.uid.UID) -> None:
        self.compressed, self._syntax = syntax.is_compressed, syntax
        self._keyword = next(keyword for keyword in PIXELS if keyword in dataset)
        self._options = as_pixel_options(
            dataset, pixel_keyword=self._keyword, pixel_vr=dataset[self._keyword].VR
        )
        self._options.pop("extended_offsets", None)  # they differ from file to file, and can be found again
        self._palette = dataset.PhotometricInterpretation == "PALETTE COLOR"
        self.frames = int(self._options["number_of_frames"])
        self.shape = (dataset.Rows, dataset.Columns, *[3] * (self._palette or dataset.SamplesPerPixel > 1))
        dataset.file_meta.TransferSyntaxUID = syntax
        self.dtype = pixel_dtype(dataset, as_float=self._keyword != PIXELS[0]).newbyteorder("=")

    def decode(self, dataset: pydicom.Dataset) -> np.ndarray:
        encoded, plugin = stored(dataset, self._keyword), jpeg.plugin_for(self._syntax)
        pixels, _ = get_decoder(self._syntax).as_array(encoded, decoding_plugin=plugin, **self._options)
        return (apply_color_lut(pixels, dataset) if self._palette else pixels).reshape(
            self.frames, *self.shape
        )

    def real_dtype(self, scalings: Collection[tuple[float, float]]) -> np.dtype:
        """The narrowest that holds every value that these slopes and intercepts can give."""
        if self._palette:
            return np.dtype(np.uint16)
        if set(scalings) == {(1, 0)}:
            return self.dtype
        whole = all(slope == 1 and shift.is_integer() and abs(shift) < 1 << 14 for slope, shift in scalings)
        if whole and self.dtype.itemsize <= 2:
            return np.dtype(np.int16 if self._options["bits_stored"] < 15 else np.int32)
        return np.result_type(self.dtype, np.float32)


def encoding_of(dataset: pydicom.Dataset, known: dict[Any, Encoding]) -> Encoding:
    # Old files have no preamble, and so state no syntax.
    unstated = (
        pydicom.uid.ImplicitVRLittleEndian
        if dataset.original_encoding[0]
        else pydicom.uid.ExplicitVRLittleEndian
    )
    syntax = text(dataset.file_meta, "TransferSyntaxUID") or unstated
    key = syntax, *(stored(dataset, keyword) for keyword in _DESCRIPTION)
    if key not in known:
        known[key] = Encoding(dataset, pydicom.uid.UID(syntax))
    return known[key]

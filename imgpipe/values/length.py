"""A length as people write it in a pipeline."""

import math
import re
from dataclasses import dataclass
from typing import Any

from imgpipe.errors import DataError
from imgpipe.values.image import MILLIMETRES, Image

MAX_VOXELS = 4096
_MILLIMETRES = MILLIMETRES | {"nm": 1e-6, "cm": 10.0, "inch": 25.4}
_SPELLINGS = {
    **dict.fromkeys(["μm", "micron", "microns", "micrometer", "micrometre", r"\u00b5m"], "um"),
    **dict.fromkeys(["px", "pixel", "pixels", "voxel", "voxels"], ""),
    **{"nanometer": "nm", "millimeter": "mm", "centimeter": "cm", "meter": "m"},
}
_FORM = re.compile(r"(.*[\d.])\s*([^\d\s.]*)")


def _spelt(unit: str) -> str:
    unit = unit.strip().casefold()
    return _SPELLINGS.get(unit, unit)


def known_unit(unit: str) -> tuple[str | None, float]:
    """An Image's nearest unit to one that a file names, and how many of them that is."""
    if _spelt(unit) not in _MILLIMETRES:
        return None, 1.0
    size = _MILLIMETRES[_spelt(unit)]
    return ("um", size / MILLIMETRES["um"]) if size < 1 else ("mm", size)


@dataclass(frozen=True)
class Length:
    """In voxels, in a physical unit, or in "%" of the radius that `object_size` found."""

    value: float
    unit: str = ""

    @classmethod
    def parse(cls, given: Any) -> Length:
        if isinstance(given, cls):
            return given
        match = _FORM.fullmatch(str(given).strip()[:100])
        try:
            value, unit = (float(match[1]), _spelt(match[2])) if match else (math.nan, "")
        except ValueError:
            value, unit = math.nan, ""
        if not 0 <= value < math.inf or unit not in ("", "%", *_MILLIMETRES):
            raise ValueError("It must be a length of 0 or more, such as 2 (voxels), 0.5 um, 2 mm or 10%")
        return cls(value, unit)

    def plain(self) -> float | str:
        return f"{self.value:.12g}{'' if self.unit == '%' else ' '}{self.unit}" if self.unit else self.value

    def in_unit_of(self, image: Image) -> float:
        """A bare number stays as it is."""
        if self.unit in ("", "native"):
            return self.value
        if image.unit is None:
            raise DataError(
                f"The image has no voxel size, so give {self.plain()} in voxels, as a bare number."
            )
        return self.value * _MILLIMETRES[self.unit] / MILLIMETRES[image.unit]

    def voxels(self, image: Image) -> tuple[float, ...]:
        """Along each of the image's spatial axes."""
        spacing = image.square_spacing if self.unit else (1.0,) * len(image.shape)
        counts = tuple(self.in_unit_of(image) / size for size in spacing)
        if max(counts) > MAX_VOXELS:
            raise DataError(
                f"A length is {max(counts):,.0f} voxels, but can be at most {MAX_VOXELS:,}. Check its unit."
            )
        return counts

    def given_radius(self, radius: float) -> Length:
        """With a percentage turned into the unit of the image that the radius was measured on."""
        return Length(self.value / 100 * radius, "native") if self.unit == "%" else self

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        dump = core_schema.plain_serializer_function_ser_schema(lambda given: cls.parse(given).plain())
        return core_schema.no_info_plain_validator_function(cls.parse, serialization=dump)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {"type": ["number", "string"], "format": "length"}

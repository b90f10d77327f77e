"""PNG and JPEG. Neither states a pixel's true size, and pixels are taken as they are stored."""

from pathlib import Path

import numpy as np
from PIL import Image as Picture
from PIL import ImageFile, PngImagePlugin

from imgpipe.errors import DataError
from imgpipe.files import atomic_write
from imgpipe.io.common import in_dtype, stacked_image, without_colour
from imgpipe.io.damage import ignoring, parsing
from imgpipe.io.formats import Format
from imgpipe.io.notes import as_noted, note_of
from imgpipe.values import Image

FORMAT = Format(suffixes=(".png", ".jpg", ".jpeg"), results=".tif")
_PLAIN = {"CMYK": "RGB", "1": "L"}
_JPEG_QUALITY = 95
_WHITE = 255  # a mask of 0 and 1 would look blank


def read(path: Path) -> Image:
    with parsing("PNG or JPEG"):
        with _opened(path) as picture:
            picture.verify()  # decoding skips a PNG's checksums
        with _opened(path) as picture:
            if picture.format == "PNG" and getattr(picture, "n_frames", 1) > 1:
                raise DataError("It is an animation. Save it as a TIFF stack.")
            channels = _channels(picture, path)
            note = picture.info.get("imgpipe")
    return as_noted(
        stacked_image(channels, "channel", "yx", np.eye(4), None), note, placed=False, inside=_WHITE
    )


def _opened(path: Path) -> ImageFile.ImageFile:
    try:
        with ignoring(Picture.DecompressionBombWarning):
            return Picture.open(path, formats=["PNG", "JPEG"])
    except Picture.DecompressionBombError:
        limit = 2 * (Picture.MAX_IMAGE_PIXELS or 0)
        raise DataError(f"Its header claims too many pixels; the limit is {limit:,}. Use TIFF.") from None


def _channels(picture: ImageFile.ImageFile, path: Path) -> np.ndarray:
    if picture.format == "PNG" and picture.mode in ("RGB", "RGBA", "LA") and "16" in str(picture.tile[0][3]):
        from imagecodecs import png_decode  # Pillow would cut 16-bit colour to 8 bits

        pixels = png_decode(path.read_bytes())
    else:
        pixels = np.array(picture.convert(_PLAIN[picture.mode]) if picture.mode in _PLAIN else picture)
    if picture.mode == "P":
        # A palette of one hue holds intensities. In any other, the indices are labels or values.
        palette = np.reshape(picture.getpalette() or [], (-1, 3)).astype(np.uint8)[: int(pixels.max()) + 1]
        lit = palette.T[palette.any(axis=0)]
        if len(lit) and len(without_colour(lit)) == 1:
            pixels = lit[0][pixels]
    samples = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    return without_colour(samples[: 3 if len(samples) > 2 else 1])


def write(image: Image, path: Path) -> None:
    if len(image.shape) != 2 or len(image.volumes()) not in (1, 3):
        raise DataError("A picture holds one 2D image, grey or with three channels. Use TIFF.")
    image = image if len(image.volumes()) == 3 else image.with_data(image.volumes()[0])
    lossy = path.suffix.lower() != ".png"
    if lossy and image.kind != "intensity":
        raise DataError(f"JPEG changes values, and would spoil the {image.kind}. Use PNG or TIFF.")
    data = image.data * np.uint8(_WHITE) if image.data.dtype == bool else image.data
    data = in_dtype(data, [np.uint8] if lossy or image.leading_axis else [np.uint8, np.uint16])
    picture = Picture.fromarray(np.ascontiguousarray(np.moveaxis(data, 0, -1) if data.ndim == 3 else data))
    text = PngImagePlugin.PngInfo()
    text.add_text("imgpipe", note_of(image))
    with atomic_write(path) as stream:
        if lossy:
            picture.save(stream, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
        else:
            picture.save(stream, "PNG", pnginfo=text, compress_level=1)

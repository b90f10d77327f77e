"""A pydicom plugin that decodes lossless JPEG, 12-bit JPEG, JPEG-LS and JPEG 2000 through imagecodecs."""

from typing import Any

from pydicom import uid
from pydicom.pixels import get_decoder

_NAME = "imgpipe"
_DECODERS = {
    uid.JPEGExtended12Bit: "jpeg_decode",
    uid.JPEGLossless: "jpeg_decode",
    uid.JPEGLosslessSV1: "jpeg_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    **dict.fromkeys(
        [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K],
        "jpeg2k_decode",
    ),
}


def plugin_for(syntax: uid.UID) -> str:
    """Empty where pydicom needs no help."""
    return _NAME if syntax in _DECODERS else ""


def is_available(syntax: uid.UID) -> bool:
    return syntax in _DECODERS


def decode_frame(encoded: bytes, runner: Any) -> bytearray:
    import imagecodecs

    pixels = getattr(imagecodecs, _DECODERS[runner.transfer_syntax])(encoded)
    runner.set_option("planar_configuration", 0)
    return bytearray(pixels.astype(runner.pixel_dtype, copy=False).tobytes())


for _syntax in _DECODERS:
    get_decoder(_syntax).add_plugin(_NAME, (__name__, decode_frame.__name__))

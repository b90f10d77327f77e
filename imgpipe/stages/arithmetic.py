"""Stages that compute each voxel from the same voxel of their inputs."""

from typing import Literal

import numpy as np

from imgpipe.compute import namespace
from imgpipe.stages.declare import stage
from imgpipe.values import Image


@stage(halo=0)
def arithmetic(
    image: Image,
    other: Image,
    operation: Literal["add", "subtract", "multiply", "divide", "minimum", "maximum"],
) -> Image:
    """Combine two images voxel by voxel, in floating point, so that nothing wraps around.

    Args:
        image: The first image.
        other: The second image. Multiplying by a mask blanks the rest.
        operation: How to combine them. Dividing by 0 gives NaN.
    """
    xp, real = namespace(image.data), np.result_type(image.data.dtype, other.data.dtype, np.float32)
    with np.errstate(all="ignore"):
        result = getattr(xp, operation)(image.data, other.data, dtype=real)
    return image.with_data(
        xp.where(other.data == 0, real.type("nan"), result) if operation == "divide" else result
    )


@stage(halo=0)
def rescale(image: Image, factor: float = 1.0, offset: float = 0.0) -> Image:
    """Multiply by one number and add another.

    Args:
        image: The image.
        factor: The multiplier. -1 turns dark objects bright.
        offset: What to add after that.
    """
    with np.errstate(all="ignore"):
        result = namespace(image.data).multiply(image.data, np.float32(factor), dtype=np.float32)
        result += np.float32(offset)
    return image.with_data(result)

"""An array with its place in the world and the meaning of its values."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np

from imgpipe.chunks import Lazy, as_array
from imgpipe.compute import Array, Device, to_device
from imgpipe.compute.memory import available_memory, gigabytes
from imgpipe.errors import DataError, UsageError, suggest
from imgpipe.values.table import Table

Kind = Literal["intensity", "mask", "labels", "memberships"]
KINDS: tuple[Kind, ...] = get_args(Kind)
MILLIMETRES = {"um": 1e-3, "mm": 1.0, "m": 1e3}
LEADING_AXES = ("channel", "class", "item", "time")
_MOST_SHEAR = 0.02  # as a cosine


class Frame(NamedTuple):
    """One of the transforms that a file stated. Tools differ in which they trust, so all are kept."""

    name: str
    code: int
    affine: np.ndarray


class _Voxel(NamedTuple):
    spacing: tuple[float, ...]
    size: float
    shear: float  # the greatest cosine between two axes


@lru_cache
def _voxel_of(affine: bytes, rank: int) -> _Voxel:
    """Cached, because working it out for each new image takes longer than many a stage."""
    matrix = np.frombuffer(affine).reshape(4, 4)
    if not np.isfinite(matrix).all():
        return _Voxel((), 0, 0)
    products = matrix[:3, :rank].T @ matrix[:3, :rank]
    spacing, size = np.linalg.norm(matrix[:3, :rank], axis=0), float(np.sqrt(max(np.linalg.det(products), 0)))
    shear = np.abs(np.triu(products, 1) / np.outer(spacing, spacing)).max() if size > 0 else 0
    return _Voxel(tuple(spacing.tolist()), size, shear)


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """An image. It is immutable: stages make new ones.

    Attributes:
        data: A NumPy or CuPy array, or a lazy one. A Dask, Zarr or HDF5 array becomes lazy.
        affine: The 4 × 4 matrix from spatial indices, in the array's order, to RAS world coordinates.
        unit: The affine's unit: "um", "mm", "m", or None if the voxel size is unknown.
        kind: What the values mean.
        axes: A name for each axis. A "channel", "class", "item" or "time" axis can only come first.
        names: The names of labels 1, 2, ..., or of the channels or classes.
        frames: The source file's transforms, written back while one of them is still `affine`.
        items: For a stack, a row for each item, with such columns as its "label" and its "file".
        pyramid: For each coarser level that the source file has, how much it shrinks each spatial axis.
    """

    data: Array
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    unit: str | None = None
    kind: Kind = "intensity"
    axes: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    frames: tuple[Frame, ...] = ()
    items: Table | None = None
    pyramid: tuple[tuple[int, ...], ...] = ()

    def __post_init__(self) -> None:
        data = as_array(self.data)
        leading = ("class",) if self.kind == "memberships" else ()
        axes = tuple(self.axes) or (*leading, *"ijk"[: data.ndim - len(leading)])
        for name, value in ("data", data), ("axes", axes), ("affine", np.array(self.affine, float)):
            object.__setattr__(self, name, value)
        if self.kind not in KINDS:
            raise UsageError(f"Unknown kind '{self.kind}'. {suggest(self.kind, KINDS)}")
        if self.unit is not None and self.unit not in MILLIMETRES:
            raise UsageError(f"Unknown unit '{self.unit}'. {suggest(self.unit, MILLIMETRES)}")
        if data.dtype.kind not in "biuf":
            raise DataError(f"The image holds {data.dtype} values, but must hold real numbers.")
        if len(axes) != data.ndim or not 1 <= len(self.shape) <= 3 or data.size == 0:
            raise DataError(
                f"An image of shape {data.shape} cannot have the axes {axes}. It needs one to three "
                f"spatial axes, none empty, and may have one of {LEADING_AXES} before them."
            )
        if self.pyramid and len(self.pyramid[0]) != len(self.shape):
            object.__setattr__(self, "pyramid", ())
        if self.leading_axis != "item":
            object.__setattr__(self, "items", None)
        elif self.items and self.items.columns and len(self.items) != len(data):
            raise DataError(f"The stack has {len(data):,} items, but {len(self.items):,} labels.")
        if self.affine.shape != (4, 4) or not self.voxel_size > 0:
            raise DataError("The affine must be a finite 4 × 4 matrix that gives voxels a size.")

    def __repr__(self) -> str:
        axes = ", ".join(f"{axis}: {length}" for axis, length in zip(self.axes, self.data.shape, strict=True))
        voxels = f", {' × '.join(f'{size:.3g}' for size in self.spacing)} {self.unit}" if self.unit else ""
        return f"<Image {self.kind} ({axes}) {self.data.dtype}{voxels}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.data, dtype, copy=copy)

    @property
    def leading_axis(self) -> str | None:
        return self.axes[0] if self.axes and self.axes[0] in LEADING_AXES else None

    @property
    def is_stack(self) -> bool:
        """A TIFF's times and channels together are items too, but have names."""
        return self.leading_axis == "item" and not self.names and len(self.shape) < 3

    @property
    def spatial_axes(self) -> tuple[str, ...]:
        return self.axes[self.leading_axis is not None :]

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the spatial axes."""
        return self.data.shape[self.leading_axis is not None :]

    @property
    def slice_axis(self) -> str:
        """z in a TIFF, and k in a scan."""
        return "z" if "z" in self.axes else self.axes[-1]

    @property
    def spacing(self) -> tuple[float, ...]:
        """The voxel's size along each spatial axis, in `unit`."""
        return self._voxel.spacing

    @property
    def spacing_mm(self) -> np.ndarray:
        """The spacing in millimetres, or as it is if the unit is unknown."""
        return np.linalg.norm(self.affine_mm[:3, : len(self.shape)], axis=0)

    @property
    def square_spacing(self) -> tuple[float, ...]:
        """The spacing, for work that takes the axes to be at right angles."""
        if self._voxel.shear > _MOST_SHEAR:
            raise DataError(
                "The grid is sheared, as by a tilted gantry. Square it with the stage resample first."
            )
        return self.spacing

    @property
    def has_own_axes(self) -> bool:
        """Whether the world's axes are the array's, as for a microscope, and not a scanner's RAS."""
        return self.spatial_axes != tuple("ijk"[: len(self.shape)])

    @property
    def world_axes(self) -> tuple[str, ...]:
        """What the affine's first rows measure."""
        return ("x", "y", "z") if self.unit and not self.has_own_axes else self.spatial_axes

    @property
    def voxel_size(self) -> float:
        """A voxel's volume, or a pixel's area, in powers of `unit`."""
        return self._voxel.size

    @property
    def _voxel(self) -> _Voxel:
        return _voxel_of(self.affine.tobytes(), len(self.shape))

    @property
    def voxel_ml(self) -> float | None:
        """None if the image is not 3D or has no unit."""
        if self.unit is None or len(self.shape) != 3:
            return None
        return self.voxel_size * MILLIMETRES[self.unit] ** 3 / 1000

    @property
    def affine_mm(self) -> np.ndarray:
        """The affine in millimetres, or as it is if the unit is unknown."""
        return np.diag([*[MILLIMETRES[self.unit or "mm"]] * 3, 1]) @ self.affine

    def with_data(self, data: Array, kind: Kind | None = None, names: tuple[str, ...] | None = None) -> Image:
        """Other values on the same grid."""
        kind = kind or self.kind
        leading = "class" if kind == "memberships" else self.leading_axis or "channel"
        axes = self.spatial_axes if data.shape == self.shape else (leading, *self.spatial_axes)
        if data.shape[-len(self.shape) :] != self.shape:
            raise DataError(f"Data of shape {data.shape} does not fit a grid of shape {self.shape}.")
        if names is None:
            names = self.names if (kind, data.shape) == (self.kind, self.data.shape) else ()
        return replace(self, data=data, kind=kind, axes=axes, names=tuple(names))

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.data, Lazy)

    def on(self, device: Device) -> Image:
        """A lazy image stays as it is: its chunks go to the device that works on them."""
        data = self.data if self.is_lazy else to_device(self.data, device)
        return self if data is self.data else replace(self, data=data)

    def loaded(self) -> Image:
        """With its voxels in memory."""
        if not self.is_lazy:
            return self
        if self.data.nbytes > (room := available_memory()):
            raise DataError(
                f"It takes {gigabytes(self.data.nbytes)}, but only {gigabytes(room)} of memory is free."
            )
        return replace(self, data=np.asarray(self.data))

    def shifted(self, data: Array, start: Sequence[int]) -> Image:
        """A box of this image, from its voxels and the index of its corner."""
        affine = self.affine.copy()
        affine[:3, 3] += affine[:3, : len(start)] @ start
        return replace(self, data=data, affine=affine)

    def pick(self, index: int) -> Image:
        """One volume of a series, channel or class, counting from 0."""
        count = len(self.data) if self.leading_axis else 1
        if not 0 <= index < count:
            raise DataError(f"There is no volume {index}: they are numbered from 0 to {count - 1}.")
        return self.with_data(self.data[index], "intensity") if self.leading_axis else self

    def volumes(self) -> list[Array]:
        return list(self.data) if self.leading_axis else [self.data]

    def describe_volumes(self) -> str:
        names = [f"{n}: {name}" for n, name in enumerate(self.names[:12])] + ["..."] * (len(self.names) > 12)
        noun = "channels" if self.leading_axis == "channel" else "items" if self.is_stack else "volumes"
        return f"{len(self.data)} {noun}" + (f" ({', '.join(names)})" if names else "")


def channels_of(images: Sequence[Image]) -> list[Array]:
    """The volumes of each image in turn."""
    return [volume for image in images for volume in image.volumes()]


# In a stage's signature, these say which kind an image must be.
Mask = Annotated[Image, "mask"]
Labels = Annotated[Image, "labels"]
Memberships = Annotated[Image, "memberships"]
Stack = Annotated[Image, "stack"]
AnyImage = Annotated[Image, "any"]

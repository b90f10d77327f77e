"""Stages that make tables."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from imgpipe.compute import namespace
from imgpipe.errors import warn
from imgpipe.ops import projections, scores
from imgpipe.ops.labels import label_sizes
from imgpipe.ops.objects import UNIT_BALL, Objects, principal_variances
from imgpipe.stages.declare import stage
from imgpipe.stages.objects import objects_of
from imgpipe.values import Image, Labels, Table

_DIGITS = 7


@stage(lazy=True)
def volumes(
    labels: Labels,
    column: Annotated[str, Field(pattern=r"^\w+$")] = "label",
    note: str = "",
) -> Table:
    """The volume of each label, in millilitres.

    Args:
        labels: The regions to measure. They are listed by name if they have names.
        column: The heading of the column that names them.
        note: A remark to show beside the table in the report.
    """
    found, sizes = label_sizes(labels.data)
    is_named, named = (found > 0) & (found <= len(labels.names)), np.zeros(len(labels.names), np.int64)
    named[found[is_named] - 1] = sizes[is_named]
    names, counts = [*labels.names, *found[~is_named].tolist()], np.append(named, sizes[~is_named])
    voxel = labels.voxel_ml
    if voxel is None:
        warn(f"Volumes are left empty: the image {'is not 3D' if labels.unit else 'has no voxel size'}.")
    millilitres = [None] * len(names) if voxel is None else _rounded(counts * voxel, digits=9)
    return Table({column: names, "ml": millilitres}, {"ml": "mL"}, note)


@stage(whole=["channel"], lazy=True)
def measure(labels: Labels, image: Image | None = None) -> Table:
    """Each object's size, position, shape and intensity.

    Lengths are in `unit`, and `size` in its square or cube. The axes are those of the ellipsoid with
    the same moments.

    Args:
        labels: The objects.
        image: Where to measure intensities. Each channel gets its own columns.
    """
    objects = Objects(labels.data, image.volumes() if image else ())
    world = objects.centres @ labels.affine[:3, : len(labels.shape)].T + labels.affine[:3, 3]
    size, shape = _size_and_shape(objects, labels)
    figures = {
        f"centroid_{name}": along for name, along in zip(labels.world_axes, world.T, strict=False)
    } | shape
    for n, found in enumerate(objects.intensities):
        ending = f"_{n}" if image and image.leading_axis else ""
        figures |= {f"{name}_intensity{ending}": values for name, values in found._asdict().items()}
    columns = {"label": objects.labels.tolist(), "voxels": objects.voxels.tolist(), "size": _rounded(size)}
    columns["unit"] = [labels.unit or "px"] * len(size)
    return Table(columns | {name: _rounded(values) for name, values in figures.items()})


@stage
def profiles(image: Image, labels: Labels | None = None) -> Table:
    """Projection profiles along each axis, and in 2D along the diagonals, with their derivatives.

    A row holds the sum of the voxels at one position: an index along the axis, or for the diagonals
    column − row and for the antidiagonals column + row. NaN voxels count as 0.

    Args:
        image: What to sum. A mask gives counts.
        labels: Objects, to give each its own profiles.
    """
    normals = dict(zip(image.axes, np.eye(len(image.shape), dtype=int).tolist(), strict=True))
    normals |= {"diagonals": [-1, 1], "antidiagonals": [1, 1]} if len(image.shape) == 2 else {}
    objects = labels and projections.ObjectSums(objects_of(labels), image.data)
    parts = [
        objects.profiles(n) if objects else projections.image_profile(image.data, n) for n in normals.values()
    ]
    owners, positions, sums = map(np.concatenate, zip(*parts, strict=True))
    axes = np.repeat(list(normals), [len(part.sums) for part in parts])
    is_first = np.concatenate([np.diff(part.labels, prepend=np.nan) != 0 for part in parts])
    with np.errstate(invalid="ignore"):
        derivatives = np.where(is_first, sums, np.diff(sums, prepend=0))
    order = np.argsort(owners, kind="stable")
    columns = {"label": owners} if labels else {}
    columns |= {"position": positions, "axis": axes, "sum": sums, "derivative": derivatives}
    return Table({name: cells[order].tolist() for name, cells in columns.items()})


@stage
def score(labels: Labels, truth: Labels, overlap: Annotated[float, Field(ge=0.5, lt=1)] = 0.5) -> Table:
    """Dice, surface distances and object F1 against the truth.

    Dice and the distances compare all that is labelled with all that is true. Distances are in `unit`.

    Args:
        labels: What was found. The objects of a mask are its connected components.
        truth: What is right.
        overlap: Two objects match if their intersection is over this share of their union.
    """
    found, true = labels.data != 0, truth.data != 0
    gaps = scores.surface_distances(found, true, labels.square_spacing)
    summary = (
        [float(each) for each in (gaps.mean(), namespace(gaps).percentile(gaps, 95), gaps.max())]
        if gaps.size
        else [np.nan] * 3
    )
    matches = scores.match_objects(objects_of(labels), objects_of(truth), overlap)
    names = "dice", "f1", "mean_surface_distance", "hausdorff_95", "hausdorff"
    figures = _rounded(np.array([scores.dice(found, true), matches.f1, *summary]))
    row = dict(zip(names, figures, strict=True)) | {"unit": labels.unit or "px"} | matches._asdict()
    return Table({name: [value] for name, value in row.items()})


def _size_and_shape(objects: Objects, labels: Labels) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    # A single slice is measured as 2D.
    spread = [axis for axis, length in enumerate(labels.shape) if length > 1] or [0]
    rank, edges = len(spread), np.linalg.qr(labels.affine[:3, spread]).R
    size = objects.voxels * abs(np.linalg.det(edges))
    covariances = objects.covariances[:, spread][:, :, spread].reshape(-1, rank * rank)
    variances = principal_variances((covariances @ np.kron(edges, edges).T).reshape(-1, rank, rank))
    variances[variances < 1e-6 * min(labels.spacing) ** 2] = 0  # what rounding leaves of a flat object
    longest, shortest = variances[:, 0], variances[:, -1]
    return size, {
        "diameter": 2 * (size / UNIT_BALL[rank]) ** (1 / rank),
        "major_axis": 2 * np.sqrt((rank + 2) * longest),
        "minor_axis": 2 * np.sqrt((rank + 2) * shortest),
        "eccentricity": np.sqrt(
            1 - np.divide(shortest, longest, np.ones(len(size)), where=longest > 0)
        ).round(6),
    }


def _rounded(values: np.ndarray, digits: int = _DIGITS) -> list[float | None]:
    """By default to the digits that both devices agree on, with None for NaN."""
    values = values.astype(np.float64)
    sizes = np.abs(values, out=np.ones_like(values), where=np.isfinite(values) & (values != 0))
    factors = 10.0 ** (digits - 1 - np.floor(np.log10(sizes))).clip(0, 60)
    listed = (np.rint(values * factors) / factors).tolist()
    return [None if math.isnan(value) else value for value in listed] if np.isnan(values).any() else listed

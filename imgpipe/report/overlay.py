"""A 2D image, or three planes through a volume: once with the mask's outline, and once with its labels."""

import io
from collections.abc import Mapping
from functools import cache

import numpy as np
from PIL import Image as Picture
from PIL import ImageColor, ImageDraw

from imgpipe.ops.grid import bounding_box, widened
from imgpipe.values import Image

type Drawing = tuple[bytes, dict[str, str]]  # a JPEG, and the colour of each thing that it shows

_LONGEST_SIDE = {1: 640, 3: 400}  # pixels, by the number of planes
_MOST_ZOOM = 3  # pixels for a voxel: a viewer can enlarge a small image as well
_GAP, _LETTER = 6, 16
_MARGIN = 0.12  # around the regions, as a share of their length
_LEAST_VIEW = 0.6  # of the image, so that a small region is seen in its place
MASK_COLOUR = "#ff4d4d"
# Okabe and Ito's palette, which stays distinct with colour blindness.
NAMED_COLOURS = ("#56b4e9", "#e69f00", "#f0f0f0", "#009e73", "#cc79a7", "#f0e442", "#0072b2", "#d55e00")
_NAMED = np.array([ImageColor.getrgb(colour) for colour in NAMED_COLOURS])
_NUMBERED = np.delete(_NAMED, 2, axis=0)  # a bright object in white would look unlabelled
_TINT = 0.55
# For the plane across each of the RAS axes: what lies to its left and to its right.
_SIDES = ("PA", "LR", "LR")
_OFF_CENTRE = (0.04, 0.0, 0.1)  # of the region's extent: the very middle shows little but the fissure


def draw_overlay(scan: Image | None, regions: Mapping[str, Image]) -> Drawing:
    """Without a scan, the labels are drawn on black."""
    if scan:
        scan = scan.with_data(scan.data.max(0)) if scan.leading_axis and scan.has_own_axes else scan.pick(0)
    grid = scan or regions["labels"]
    regions = {kind: image for kind, image in regions.items() if image.shape == grid.shape}
    volumes = {kind: _upright(image) for kind, image in {"scan": scan, **regions}.items() if image}
    steps = np.array(_upright(grid).shape) // (2 * max(_LONGEST_SIDE.values())) + 1
    volumes = {kind: volume[:: steps[0], :: steps[1], :: steps[2]] for kind, volume in volumes.items()}
    spacing, shown = _upright_spacing(grid) * steps, "labels" if "labels" in volumes else "mask"
    if shown in volumes and not grid.has_own_axes:
        view = _view_around(volumes[shown], spacing)
        volumes = {kind: volume[view] for kind, volume in volumes.items()}
    shape = next(iter(volumes.values())).shape
    sizes = spacing * shape
    axes = range(3) if min(shape) > 1 else [int(np.argmin(shape))]
    cuts = [(axis, _cut(volumes.get(shown), shape, axis)) for axis in axes]
    planes = [
        {kind: np.moveaxis(volume, axis, 0)[cut].T[::-1] for kind, volume in volumes.items()}
        for axis, cut in cuts
    ]
    window = _window(planes) if scan else (0, 1)
    names = regions["labels"].names if "labels" in regions else ()
    panels, zoom = [], min(_LONGEST_SIDE[len(axes)] / sizes.max(), _MOST_ZOOM / spacing.min())
    for axis, plane in zip(axes, planes, strict=True):
        width, height = np.maximum(np.delete(sizes, axis) * zoom, 1).astype(int).tolist()
        sides = _SIDES[axis] if grid.unit and len(planes) == 3 and not grid.has_own_axes else ""
        panels.append(_panels(plane, window, (width, height), sides, _NAMED if names else _NUMBERED))
    sheet = _tile(panels if len(panels) > 1 else [[panel] for panel in panels[0]])
    legend = dict(zip(names, NAMED_COLOURS, strict=False))
    return as_jpeg(sheet), ({"mask": MASK_COLOUR} if "mask" in regions else {}) | legend


def as_jpeg(picture: Picture.Image) -> bytes:
    picture.save(encoded := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return encoded.getvalue()


def _orientation(image: Image) -> np.ndarray:
    if image.has_own_axes or (image.unit is None and len(image.shape) == 2):  # rows run downwards
        return np.array([[2, 1], [1, -1], [0, 1]] if len(image.shape) == 3 else [[1, -1], [0, 1], [2, 1]])
    if len(image.shape) == 3:
        from nibabel.orientations import io_orientation  # a tenth of a second, which a TIFF can spare

        return io_orientation(image.affine)
    return np.array([[0, 1], [1, 1], [2, 1]])


def _upright(image: Image) -> np.ndarray:
    targets, directions = _orientation(image).T.astype(int)
    volume = image.data.reshape(*image.shape, *[1] * (3 - len(image.shape)))
    return np.flip(volume, tuple(np.flatnonzero(directions < 0))).transpose(targets.argsort())


def _upright_spacing(image: Image) -> np.ndarray:
    spacing = np.array([*image.spacing, *[min(image.spacing)] * (3 - len(image.shape))])
    return spacing[np.argsort(_orientation(image)[:, 0])]


def _view_around(region: np.ndarray, spacing: np.ndarray) -> tuple[slice, ...]:
    box = bounding_box(region != 0)
    if box is None:
        return (slice(None),) * 3
    extent = (spacing * [part.stop - part.start for part in box]).max()
    margins = max(_MARGIN * extent, (_LEAST_VIEW * (spacing * region.shape).max() - extent) / 2) / spacing
    return widened(box, np.ceil(margins).astype(int))


def _cut(focus: np.ndarray | None, shape: tuple[int, ...], axis: int) -> int:
    """The slice to show: near the middle of the regions, and one that holds some of them."""
    if focus is not None:
        sparse = np.moveaxis(focus, axis, 0)[:, ::4, ::4]
        areas = np.count_nonzero(sparse, axis=(1, 2))
        if areas.any():
            return int(np.searchsorted(areas.cumsum(), (0.5 + 2 * _OFF_CENTRE[axis]) * areas.sum()))
    return shape[axis] // 2


def _window(planes: list[dict[str, np.ndarray]]) -> tuple[float, float]:
    values = np.concatenate([plane["scan"].ravel() for plane in planes]).astype(float)
    inside = np.concatenate(
        [plane.get("labels", plane.get("mask", plane["scan"])).ravel() != 0 for plane in planes]
    )
    finite = np.isfinite(values)
    if not finite.any():
        return 0, 1
    low = np.percentile(values[finite], 1)
    high = np.percentile(values[finite & inside] if (finite & inside).any() else values[finite], 99)
    return low, (low + 1.15 * (high - low) if high > low else low + 1)


def _panels(
    plane: Mapping[str, np.ndarray],
    window: tuple[float, float],
    size: tuple[int, int],
    sides: str,
    palette: np.ndarray,
) -> list[Picture.Image]:
    grey, panels = Picture.new("L", size), []
    if "scan" in plane:
        levels = np.interp(np.nan_to_num(plane["scan"].astype(float)), window, (0, 255)).astype(np.uint8)
        grey = Picture.fromarray(levels).resize(size, Picture.Resampling.BICUBIC)
        panels.append(grey.convert("RGB"))
    if "mask" in plane:
        smooth = Picture.fromarray(plane["mask"] * np.uint8(255)).resize(size, Picture.Resampling.BILINEAR)
        inside = np.pad(np.asarray(smooth) > 127, 1, "edge")
        interior = inside[:-2, 1:-1] & inside[2:, 1:-1] & inside[1:-1, :-2] & inside[1:-1, 2:]
        panels[0].paste(MASK_COLOUR, mask=Picture.fromarray((inside[1:-1, 1:-1] & ~interior) * np.uint8(255)))
    if "labels" in plane:
        labels = plane["labels"].astype(np.int64)
        indices = np.where(labels, (labels - 1) % len(palette) + 1, 0).astype(np.uint8)
        tint = Picture.fromarray(indices).resize(size, Picture.Resampling.NEAREST)
        colours = np.insert(palette, 3, round(255 * _TINT) if "scan" in plane else 255, axis=1)
        tint.putpalette([0] * 4 + colours.ravel().tolist(), "RGBA")
        tint = tint.convert("RGBA")
        panels.append(grey.convert("RGB"))
        panels[-1].paste(tint, mask=tint)
    for letter, x in zip(sides, (2, size[0] - _LETTER - 2), strict=False):
        panels[0].paste("#ffffff", (x, (size[1] - _LETTER) // 2), _stencil(letter))
    return panels


@cache
def _stencil(letter: str) -> Picture.Image:
    stencil = Picture.new("L", (_LETTER, _LETTER))
    ImageDraw.Draw(stencil).text((_LETTER // 2, _LETTER // 2), letter, 255, anchor="mm", font_size=14)
    return stencil


def _tile(columns: list[list[Picture.Image]]) -> Picture.Image:
    height = max(column[0].height for column in columns)
    width = sum(column[0].width + _GAP for column in columns) - _GAP
    sheet = Picture.new("RGB", (width, len(columns[0]) * (height + _GAP) - _GAP))
    left = 0
    for column in columns:
        for row, panel in enumerate(column):
            sheet.paste(panel, (left, row * (height + _GAP) + (height - panel.height) // 2))
        left += column[0].width + _GAP
    return sheet

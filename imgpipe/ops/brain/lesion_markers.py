"""From a lesion's rough core, and intensity classes around it, to the markers of a watershed."""

from collections.abc import Sequence

import numpy as np

from imgpipe.compute import Array, namespace, to_host
from imgpipe.errors import ImplausibleError
from imgpipe.ops.components import fill_holes, largest_component
from imgpipe.ops.grid import Layout, as_float32, bounding_box, count
from imgpipe.ops.histogram import histogram
from imgpipe.ops.morphology import dilate, erode

_DEPTH_MM = 1.5
_UNDECIDED_MM = 4
_MOST_STRAYS = 0.01  # of the surroundings
_MOST_GROWTH = 1.3


def lesion_markers(image: Array, classes: Array, core: Array, spacing_mm: Sequence[float]) -> Array:
    """1 well inside the lesion and 2 outside it. The band between them is 0."""
    layout, xp = Layout(image), namespace(image)
    volumes = layout.volume(as_float32(image), "image"), layout.volume(classes, "classes"), layout.mask(core)
    box = bounding_box(volumes[1] > 0)
    if box is None or not count(volumes[2][box] & (volumes[1][box] > 0)):
        raise ImplausibleError("The lesion's core is empty.")
    per_mm = 1 / np.array(layout.per_axis(spacing_mm, 1.0))
    values, classes, core = (xp.ascontiguousarray(each[box]) for each in volumes)
    inner, outer = _inner_and_outer(values, classes, core, per_mm)
    markers = xp.full(volumes[0].shape, 2, np.uint8)
    markers[box] = inner + np.uint8(2) * outer
    return layout.restore(markers)


def _inner_and_outer(values: Array, classes: Array, core: Array, per_mm: np.ndarray) -> tuple[Array, Array]:
    depth, undecided = ((mm * per_mm).tolist() for mm in (_DEPTH_MM, _UNDECIDED_MM))
    own = np.bincount(to_host(classes[core]), minlength=int(classes.max()) + 1)
    own[0] = 0
    alike = namespace(classes).asarray(own >= 0.3 * own.max())[classes]  # a mottled lesion fills several
    near = dilate(core, undecided)
    level, top = histogram(values, alike & core).quantiles(0.5, 0.95)
    darker = histogram(values, near & ~core & (values < np.float32(level)))
    if not darker.levels.size:
        raise ImplausibleError("The lesion's core is no brighter than its surroundings.")
    step = level - darker.quantiles(0.3)[0]
    # Fluid beside the lesion can be brighter still.
    unlike = (values < np.float32(level - 0.7 * step)) | ((values > np.float32(top + 0.3 * step)) & ~core)
    alike &= ~unlike & (values > np.float32(level - 0.4 * step))
    deep = erode(alike, depth)
    inner = largest_component(deep, core) if count(deep & core) else alike & core
    # Where normal tissue or fluid is as bright, the lesion must not run away along it.
    strays = alike & ~dilate(inner, undecided)
    if count(strays) > _MOST_STRAYS * count(classes > 0) or count(inner) > _MOST_GROWTH * count(core):
        inner &= near
    inner = fill_holes(inner)
    return inner, ~dilate(inner, undecided) | (unlike & ~inner)

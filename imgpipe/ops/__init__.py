"""Algorithms on plain arrays: NumPy in, NumPy out; CuPy in, CuPy out."""

from imgpipe.ops.brain.mask import brain_mask
from imgpipe.ops.clustering.fcm import Clusters, fuzzy_cmeans
from imgpipe.ops.flooding.peaks import peaks
from imgpipe.ops.flooding.watershed import watershed
from imgpipe.ops.level_sets.moving import move_front, reinitialise, weno_derivatives
from imgpipe.ops.level_sets.refining import Surface, level_set
from imgpipe.ops.principal_components import Components, pca
from imgpipe.ops.walker.walker import Walk, random_walker

__all__ = [
    "Clusters",
    "Components",
    "Surface",
    "Walk",
    "brain_mask",
    "fuzzy_cmeans",
    "level_set",
    "move_front",
    "pca",
    "peaks",
    "random_walker",
    "reinitialise",
    "watershed",
    "weno_derivatives",
]

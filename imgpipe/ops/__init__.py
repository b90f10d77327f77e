"""Algorithms on plain arrays: NumPy in, NumPy out; CuPy in, CuPy out."""

from imgpipe.ops.brain.mask import brain_mask
from imgpipe.ops.clustering.fcm import Clusters, fuzzy_cmeans
from imgpipe.ops.flooding.peaks import peaks
from imgpipe.ops.flooding.watershed import watershed

__all__ = ["Clusters", "brain_mask", "fuzzy_cmeans", "peaks", "watershed"]

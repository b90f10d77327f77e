"""Users' plain Python, compiled for either device. See docs/kernels.md.

The two compilers of `compute` differ on many constructs. So a user's function is first rewritten as
kernel code in which every type and every special case is spelt out.
"""

from imgpipe.dialect.batches import Bulk, bulk
from imgpipe.dialect.voxels import VoxelKernel, kernel

__all__ = ["Bulk", "VoxelKernel", "bulk", "kernel"]

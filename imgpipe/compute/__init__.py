"""Devices, and kernels that are written once and run on either. See docs/architecture.md."""

from imgpipe.compute.devices import (
    Array,
    Device,
    batch_size,
    constant,
    device_of,
    group_size,
    namespace,
    ndimage,
    team_size,
    to_device,
    to_host,
)
from imgpipe.compute.kernels import Kernel, helper, kernel

__all__ = [
    "Array",
    "Device",
    "Kernel",
    "batch_size",
    "constant",
    "device_of",
    "group_size",
    "helper",
    "kernel",
    "namespace",
    "ndimage",
    "team_size",
    "to_device",
    "to_host",
]

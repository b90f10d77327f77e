"""Devices, and kernels that are written once and run on either. See docs/architecture.md."""

from imgpipe.compute.devices import (
    Array,
    Device,
    batch_size,
    device_of,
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
    "device_of",
    "helper",
    "kernel",
    "namespace",
    "ndimage",
    "team_size",
    "to_device",
    "to_host",
]

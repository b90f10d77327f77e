"""A BIDS App: `brain-tissue` on every T1-weighted scan, written as BIDS derivatives."""

from imgpipe.bids.app import run_group, run_participants

__all__ = ["run_group", "run_participants"]

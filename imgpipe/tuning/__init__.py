"""Tune a pipeline's parameters on labelled images."""

from imgpipe.tuning.outcome import Tuned
from imgpipe.tuning.run import tune

__all__ = ["Tuned", "tune"]

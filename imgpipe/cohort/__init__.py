"""Run a whole dataset, with progress, tables and a report."""

from imgpipe.cohort.run import Cohort, batch

__all__ = ["Cohort", "batch"]

"""Run pipelines."""

from imgpipe.engine.single import Result, run

__all__ = ["Result", "run"]

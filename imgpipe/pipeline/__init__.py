"""From a YAML file to a validated graph of steps."""

from imgpipe.pipeline.graph import Link, Pipeline, Plan, Step
from imgpipe.pipeline.load import built_in_pipelines, load_pipeline

__all__ = ["Link", "Pipeline", "Plan", "Step", "built_in_pipelines", "load_pipeline"]

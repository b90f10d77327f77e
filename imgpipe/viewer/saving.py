"""Save a draft, with what `imgpipe run` needs to give the same results."""

import itertools
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from imgpipe import io
from imgpipe.engine.inputs import load_inputs
from imgpipe.errors import UsageError
from imgpipe.files import write_text
from imgpipe.pipeline import built_in_pipelines
from imgpipe.pipeline.editing import edited_text
from imgpipe.pipeline.load import SUFFIXES
from imgpipe.stages.plugins import MODULE_PREFIX
from imgpipe.viewer.draft import Draft
from imgpipe.viewer.sources import Source


def save_draft(draft: Draft, path: Path) -> None:
    pipeline = draft.pipeline
    if path.suffix not in SUFFIXES:
        raise UsageError(f"{path}: A pipeline's name must end in .yaml.")
    if path.resolve() in map(Path.resolve, built_in_pipelines().values()):
        raise UsageError(f"{path} is part of imgpipe. Save your pipeline in another folder.")
    write_text(path.resolve(), edited_text(pipeline.path, pipeline.changes_from(draft.original), path))


def save_inputs(draft: Draft, sources: Mapping[str, Source], path: Path) -> str:
    """Inputs that no file holds go into new files beside the pipeline. Returns the command that runs it."""
    pipeline = draft.pipeline
    plugins = dict.fromkeys(
        step.stage.file for step in pipeline.steps if step.stage.function.__module__.startswith(MODULE_PREFIX)
    )
    words = ["SCANS"]
    if all(name in sources for name in pipeline.required) and pipeline.first_input in sources:
        images = load_inputs(pipeline.plan(sources), {name: source.image for name, source in sources.items()})
        words = []
        for name, image in images.items():
            source = sources[name]
            if not (source.path and source.path.exists()):
                case = re.sub(r"[^\w-]+", "_", sources[pipeline.first_input].name)[:60]
                suffix = ".tif" if image.has_own_axes else ".nii.gz"
                file = _unused(path.parent, f"{path.stem}-{case}-{name}", suffix)
                io.write(image, file)
                source.path, source.options = file, ()
            words += ["-i", f"{name}={source.path}"] if words else [str(source.path), *source.options]
    words = [*words, *(word for plugin in plugins for word in ("--plugin", plugin))]
    return shlex.join(["imgpipe", "run", str(path), *words, "-o", "out"])


def _unused(folder: Path, stem: str, suffix: str) -> Path:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(path for ending in endings if not os.path.lexists(path := folder / f"{stem}{ending}{suffix}"))

"""The manual's examples run."""

import re
import runpy
from pathlib import Path

import pytest

from benchmarks.data import head_path
from imgpipe.pipeline import load_pipeline
from imgpipe.stages.declare import declared

ROOT = Path(__file__).parent.parent


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/stages.md",
        "docs/swarms.md",
        "docs/kernels.md",
        "docs/three-ways.md",
        "docs/glyphs.md",
        "docs/large-images.md",
        "docs/refining.md",
        "docs/architecture.md",
    ],
)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("T1.nii.gz").symlink_to(head_path("colin27"))
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples(page, "python")))
    assert script.stat().st_size
    try:
        runpy.run_path(str(script))
    finally:
        for name in "gamma", "sharpen", "laplacian":
            declared.pop(name, None)


@pytest.mark.parametrize(
    "page", ["docs/pipelines.md", "docs/refining.md", "docs/glyphs.md", "docs/stages.md", "docs/tuning.md"]
)
def test_pipeline_examples(page, tmp_path):
    assert examples(page, "yaml")
    for text in examples(page, "yaml"):
        (tmp_path / "example.yaml").write_text(text)
        assert len(load_pipeline(tmp_path / "example.yaml").steps) >= 3


def test_every_stage_is_listed():
    page = (ROOT / "docs/stages.md").read_text("utf-8")
    assert not [name for name, stage in declared.items() if stage.built_in and f"`{name}`" not in page]

"""The manual's examples run."""

import re
import runpy
from pathlib import Path

import pytest

from benchmarks.data import head_path
from imgpipe.pipeline import load_pipeline

ROOT = Path(__file__).parent.parent


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/architecture.md"])
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("T1.nii.gz").symlink_to(head_path("colin27"))
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples(page, "python")))
    assert script.stat().st_size
    runpy.run_path(str(script))


@pytest.mark.parametrize("text", examples("docs/pipelines.md", "yaml"), ids=["stages", "another pipeline"])
def test_pipeline_examples(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text)
    assert len(load_pipeline(tmp_path / "example.yaml").plan(["image"]).steps) >= 3

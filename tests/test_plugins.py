import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import imgpipe
from imgpipe import Image, ImgpipeError, Length, Mask, Table
from imgpipe.cli import main
from imgpipe.compute import device_of

PLUGIN = """
from typing import Annotated
from pydantic import Field
import imgpipe

@imgpipe.stage(halo=0)
def gamma(image: imgpipe.Image, power: Annotated[float, Field(gt=0)] = 1.0) -> imgpipe.Image:
    return image.with_data(image.data**power)
"""
PIPELINE = "version: 1\ninputs: {image: intensity}\nsteps: {a: {use: %s, image: image%s}}\noutputs: {out: %s}"


@pytest.fixture(autouse=True)
def files(workplace):
    Path("mine.py").write_text(PLUGIN)
    Path("p.yaml").write_text(PIPELINE % ("gamma", ", power: 2", "a"))
    imgpipe.write(np.float32([[1, 2], [3, 4]]), "a.tif")


def test_a_plugin_file_runs_and_is_checked_and_described(capsys, device):
    assert main(["check", "p.yaml"]) == 2
    assert "--plugin" in capsys.readouterr().err
    assert main(f"run p.yaml a.tif -o out --plugin mine.py --device {device}".split()) == 0
    assert imgpipe.read("out/a/out.tif").data.tolist() == [[1, 4], [9, 16]]
    assert main("check p.yaml --plugin mine.py --set a.power=-1".split()) == 2  # noqa: SIM905
    assert main("stages gamma --plugin mine.py".split()) == main("schema --plugin mine.py".split()) == 0  # noqa: SIM905
    shown = capsys.readouterr()
    assert "must be greater than 0" in shown.err
    assert "number > 0" in shown.out


def test_an_entry_point_needs_no_option():
    Path("mine-1.0.dist-info").mkdir()
    Path("mine-1.0.dist-info/METADATA").write_text("Name: mine\nVersion: 1.0\n")
    Path("mine-1.0.dist-info/entry_points.txt").write_text("[imgpipe.stages]\nmine = mine\n")
    subprocess.run([sys.executable, "-m", "imgpipe", "run", "p.yaml", "a.tif", "-o", "out"], check=True)
    assert imgpipe.read("out/a/out.tif").data.max() == 16


@pytest.mark.parametrize(
    ("old", "new", "status", "cause"),
    [
        ("import imgpipe", "import absent", 2, "mine.py, line 4: ModuleNotFoundError"),
        ("def gamma", "def gamma(", 2, "SyntaxError"),
        ("image: imgpipe.Image", "image", 2, "needs a type for 'image'"),
        ("-> imgpipe.Image", "-> float", 2, "must take and return an Image, Table or Model"),
        ("def gamma", "def gaussian", 2, "have a stage called 'gaussian'"),
        ("@imgpipe.stage(halo=0)", "", 2, "declares no stage"),
        ("image.with_data(image.data**power)", "image.data", 1, "returned ndarray, but must return an Image"),
        ("**power", "[9]", 1, "mine.py, line 8: IndexError"),
    ],
)
def test_a_faulty_plugin_is_explained(capsys, old, new, status, cause):
    Path("mine.py").write_text(PLUGIN.replace(old, new))
    assert main(["run", "p.yaml", "a.tif", "-o", "out", "--plugin", "mine.py"]) == status
    assert cause in "".join(capsys.readouterr())


class Found(NamedTuple):
    mask: Mask
    table: Table


def test_a_stage_without_a_gpu_form_gets_host_arrays(put, device, capsys):
    @imgpipe.stage(gpu=False)
    def on_host(image: Image, reach: Length = Length(1)) -> Found:
        assert type(image.data) is np.ndarray
        return Found(image.with_data(image.data > 0), Table({"voxels": np.array(reach.voxels(image))}))

    Path("p.yaml").write_text(PIPELINE % ("on_host", ", reach: 4 mm", "a.mask, reach: a.table"))
    result = imgpipe.run("p.yaml", image=Image(put(np.eye(2)), np.diag([1, 2, 1, 1]), "mm"), device=device)
    assert (device_of(result["out"].data), result["out"].kind, result["reach"]["voxels"]) == (
        device,
        "mask",
        [4, 2],
    )
    assert main(["check", "p.yaml"]) == 0
    assert "cpu only" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("2", 2),
        ("1e-1", 0.1),
        ("2mm", "2 mm"),
        ("0.5 µm", "0.5 um"),
        ("0.5 μm", "0.5 um"),
        ("3 px", 3),
        ("10 %", "10%"),
    ],
)
def test_lengths_as_people_type_them(typed, plain):
    assert Length.parse(typed).plain() == plain


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("2 parsec", "must be a length"),
        ("-1", "0 or more"),
        ("'0,5 mm'", "with a point"),
        ("10%", "add `scale: STEP`"),
    ],
)
def test_a_wrong_length_is_refused_before_reading(typed, cause):
    Path("p.yaml").write_text(PIPELINE % ("gaussian", f", sigma: {typed}", "a"))
    with pytest.raises(ImgpipeError, match=rf"p\.yaml, line 3: .*{cause}"):
        imgpipe.run("p.yaml", image="absent.tif")

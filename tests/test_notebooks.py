"""The notebooks run, and images and results show themselves in them."""

import base64
import io
import re
from pathlib import Path

import dask.array
import nbformat
import numpy as np
import pytest
from IPython.core.formatters import HTMLFormatter
from nbclient import NotebookClient
from PIL import Image as Picture

import imgpipe
from imgpipe import Image, Table, notebook, samples
from tests.cohorts import make_cohort, spots

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
MARKUP = "<script>alert(1)</script>"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_in_any_folder_and_shows_its_results(path, workplace):
    book = nbformat.read(path, as_version=4)
    cells = [cell for cell in book.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    assert set(re.findall(r"\bimgpipe\.(\w+)", "\n".join(cell.source for cell in cells))) <= set(dir(imgpipe))
    NotebookClient(book).execute()
    outputs = [output for cell in cells for output in cell.outputs]
    shown = [output.data for output in outputs if output.output_type == "execute_result"]
    assert "UserWarning" not in str(outputs)
    assert all("text/html" in each for each in shown)
    assert sum("<img" in each["text/html"] for each in shown) >= 3


@pytest.fixture
def html(monkeypatch):
    """What Jupyter would show."""
    formatter = HTMLFormatter()
    shell = type(
        "Shell", (), {"display_formatter": type("All", (), {"formatters": {"text/html": formatter}})}
    )
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    notebook.register()
    return lambda thing: formatter.lookup(thing)(thing)


def pictures(page):
    encoded = re.findall(r'src="data:image/jpeg;base64,([^"]*)"', page)
    return [np.asarray(Picture.open(io.BytesIO(base64.b64decode(each)))) for each in encoded]


@pytest.mark.parametrize("kind", ["intensity", "mask", "labels"])
@pytest.mark.parametrize("axes", ["x", "y x", "z y x", "i j k", "channel y x", "time z y x"])
def test_every_kind_of_image_has_a_picture(html, put, kind, axes):
    shape = (2, 12, 13, 14)[-len(axes.split()) :]
    data = np.indices(shape).sum(0) // 4 % 3
    image = Image(put(data > 0 if kind == "mask" else data), kind=kind, axes=axes.split())
    drawn = pictures(html(image))
    assert len(drawn) == (min(shape[0], 6) if image.leading_axis else 1)
    assert all(picture.std() > 20 for picture in drawn)


def test_channels_are_named_and_counted(html):
    page = html(Image(np.full((9, 5, 5), np.nan), kind="memberships", names=(MARKUP, *"bcdefghi")))
    assert len(pictures(page)) == 6
    assert "the first 6 of 9" in page
    assert "&lt;script&gt;" in page
    assert MARKUP not in page


def test_a_stack_is_one_sheet(html, put):
    stack = samples.glyphs(40)
    (sheet,) = pictures(html(stack.with_data(put(stack.data))))
    assert sheet.shape[:2] == (3 * 60, 16 * 60)


@pytest.mark.parametrize("axes", ["z y x", "channel z y x", "item y x"])
def test_only_the_middle_of_a_lazy_image_is_read(html, axes):
    read = []

    class Vast:
        shape, dtype, chunks = (40_000,) * len(axes.split()), np.dtype("uint8"), None

        def __getitem__(self, box):
            read.append(np.zeros([part.stop - part.start for part in box], np.uint8))
            return read[-1]

    page = html(Image(Vast(), axes=axes.split()))
    assert "only its middle" in page
    assert pictures(page)
    assert sum(part.size for part in read) <= 1 << 23


def test_a_table_is_cut_short_and_stays_text(html):
    table = Table({MARKUP: [MARKUP] * 5000, "ml": range(5000)}, {"ml": "mL"}, note=MARKUP)
    page = html(table)
    assert (page.count("<tr>"), page.count("&lt;script&gt;")) == (11, 12)
    assert "The first 10 of 5,000 rows" in page
    assert len(repr(table)) < 400


def test_a_model_and_its_predictions(html):
    trained = imgpipe.run("glyphs-train", glyphs=samples.glyphs(50), params={"fit.method": "hamming"})
    assert "patterns" in html(trained["model"])
    assert "Model hamming" in html(trained)
    assert "misread" in html(imgpipe.run("glyphs", glyphs=samples.glyphs(90, 1), model=trained["model"]))


def test_a_result_from_chunks_is_drawn_on_its_input(html, workplace, put):
    make_cohort(0)
    whole = imgpipe.run("count.yaml", image=put(spots(5)))
    chunked = imgpipe.run("count.yaml", image=dask.array.from_array(spots(5), 20), chunks=20)
    np.testing.assert_array_equal(pictures(html(chunked)), pictures(html(whole)))


def test_a_cohort_shows_its_failures_and_outliers_first(html, workplace):
    make_cohort(9)
    Path("scans/<b>.tif").touch()
    imgpipe.write(spots(25), "scans/crowded.tif")
    page = html(imgpipe.batch("count.yaml", "scans", "out", progress=False))
    assert "11 cases: 10 ok, 1 failed" in page
    assert page.index("&lt;b&gt;") < page.index("crowded is an outlier. objects: count is 25")
    assert (len(pictures(page)), "<b>" in page) == (4, False)
    assert 'href="out/report.html"' in page

"""Folders, globs, manifests and series become the right cases."""

import os
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import imgpipe
from imgpipe import io
from imgpipe.dataset import find_cases
from imgpipe.dataset.case import folder_name
from imgpipe.pipeline import load_pipeline
from tests.cohorts import counts, failures, make_cohort, rows, save, spots

pytestmark = pytest.mark.usefixtures("workplace")
DICOM = bytes(128) + b"DICM"


def touch(*names, content=b"x"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def found(*sources, **others):
    here = Path.cwd()
    paths = {name: here / path for name, path in others.items()}
    cases = find_cases(load_pipeline("brain-tissue"), [here / source for source in sources], paths)
    return {case.name: case.problem or " ".join(map(os.path.relpath, case.inputs.values())) for case in cases}


def test_a_case_is_named_by_its_path_below_the_root():
    touch("d/a.nii.gz", "d/x/a.NII", "d/x/y/b.img", "d/x/y/b.hdr", "d/a.json", "d/._a.nii", "d/.git/c.nii")
    touch("d/p/t1/IM1", "d/p/t1/IM2", "d/q/t1/1.dcm", content=DICOM)
    touch("d/p/t1/preview.jpg")
    Path("d/x/up").symlink_to("..")
    Path("d/gone.nii").symlink_to("nowhere")
    everything = {"a": "d/a.nii.gz", "x/a": "d/x/a.NII", "x/y/b": "d/x/y/b.hdr", "gone": "d/gone.nii"}
    assert found("d") == everything | {"p/t1": "d/p/t1", "q/t1": "d/q/t1"}
    assert found("d/*/t1") == {"p/t1": "d/p/t1", "q/t1": "d/q/t1"}
    assert found("d/[ap]*") == {"a": "d/a.nii.gz", "p/t1": "d/p/t1"}
    assert found("d/p/**") == found("d/p") == found("d/p/t1") == {"t1": "d/p/t1"}


def test_brackets_in_a_real_name_are_no_pattern():
    touch("run [2]/a [1].nii", "run [2]/a 1.nii")
    assert list(found("run [2]/a [1].nii")) == ["a [1]"]
    assert list(found("run [2]/*.nii")) == ["a 1", "a [1]"]


def test_a_folder_of_masks_is_paired_by_name():
    touch("d/a.nii", "d/x/b.nii", "d/c.nii", "d/e.nii", "m/a.nii.gz", "m/x/b_mask.mgz", "m/e.nii", "m/e.mgz")
    cases = found("d", mask="m")
    assert (cases["a"], cases["x/b"]) == ("d/a.nii m/a.nii.gz", "d/x/b.nii m/x/b_mask.mgz")
    assert "has no mask called 'c' or 'c_mask'" in cases["c"]
    assert "could be the mask of 'e'" in cases["e"]


def test_masks_among_the_scans_are_no_cases():
    touch("d/a.nii", "d/a_mask.nii", "e/a.nii", "e/all.nii", "f/a.nii", "f/masks/a.nii")
    assert found("d", mask="d") == {"a": "d/a.nii d/a_mask.nii"}
    assert found("e", mask="e/all.nii") == {"a": "e/a.nii e/all.nii"}
    assert found("f", mask="f/masks") == {"a": "f/a.nii f/masks/a.nii"}


@pytest.mark.parametrize(
    "text",
    [
        "case,image,mask\n007,x/a.nii,m.nii\né,b.nii,\n",
        "\ufeffCase;Image;MASK\r\n007;x/a.nii;m.nii\r\né;b.nii;\r\n",
        "sep=;\nOur study, by site;;\n\ncase;image;mask\n;;\n007;x\\a.nii;m.nii\n\né;b.nii\n;;\n",
        'age\t mask \tcase\timage\t\n61\t"m.nii"\t 007 \t./x/a.nii\t\n\t\té\tb.nii\n',
        'case, image, mask, note\r007, "x/a.nii", m.nii, "two\nlines"\rcase, image, mask, note\ré,b.nii,,',
    ],
)
def test_a_manifest_as_people_save_it(text):
    touch("study/list.csv", content=text.encode())
    assert found("study/list.csv") == {"007": "study/x/a.nii study/m.nii", "é": "study/b.nii"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "needs a row of headings"),
        (b"subject,image\na,a.nii", "needs a row of headings"),
        (b"case,image\n", "lists no case"),
        (b"case,t1\na,a.nii", "line 1: It needs a column 'image'"),
        (b"case,image,masks\na,a.nii,m.nii", "Did you mean 'mask'"),
        (b"case,image,mask path\na,a.nii,m.nii", "Did you mean 'mask'"),
        (b"case,image,Image\na,a.nii,b.nii", "Two columns are called 'image'"),
        (b"case,image\na,a.nii\n\na,b.nii", "line 4: The case 'a' is also on line 2"),
        (b"case,image\n,a.nii", "line 2: The case has no name"),
        (b"case,image\nSmith, J,a.nii", "line 2: It has more cells"),
        (b'case,image\na,"a.nii\nb,b.nii', "closing quote"),
        (b'case,image,note\na,a.nii,"moved\nb,b.nii,\n', "line 2: .*closing quote"),
        (b'case,image,note\na,a.nii,"moved\nb,b.nii,"still"\n', "line 2: .*closing quote"),
        (b"case,image\n\x1b[32ma,a.nii", r"line 2: '\\x1b\[32ma' holds a control character"),
        (b"case,image\na,a.nii\0\0", "line 2: .*control character"),
        (b"case,image\n\xe9,a.nii", "not UTF-8"),
    ],
)
def test_an_unclear_manifest_is_refused_with_the_cause(content, cause):
    touch("list.csv", content=content)
    with pytest.raises(imgpipe.ImgpipeError, match=rf"list\.csv.*{cause}"):
        found("list.csv")


def test_an_accent_matches_however_it_is_stored():
    joined, apart = "\xe9", "e\u0301"
    touch(f"d/{apart}.nii", f"m/{joined}.nii")
    touch("list.csv", content=f"case,image,mask\na,d/{joined}.nii,m/{apart}.nii".encode())
    for cases in found("d", mask="m"), found("list.csv"):
        assert [Path(name).exists() for name in cases.popitem()[1].split()] == [True, True]


def test_too_many_cases_are_refused_before_the_rest_is_read(monkeypatch):
    monkeypatch.setattr("imgpipe.dataset.finding.MAX_CASES", 2)
    touch("list.csv", content=b"case,image\na,a.nii\nb,b.nii\nc,c.nii\n,no name")
    with pytest.raises(imgpipe.ImgpipeError, match="over 2 cases"):
        found("list.csv")


@given(st.text('case,image;"\n\t\0 ~\\/.', max_size=40))
def test_any_manifest_is_read_or_refused_by_name(tail):
    touch("list.csv", content=f"case,image\n{tail}".encode())
    try:
        answered = bool(found("list.csv"))
    except imgpipe.ImgpipeError as error:
        answered = "list.csv" in str(error)
    assert answered


@given(st.text("./\\a\0", min_size=1, max_size=8))
def test_no_name_leaves_the_output_folder(name):
    assert os.path.normpath(f"/out/{folder_name(name)}") == f"/out/{folder_name(name)}"


def test_odd_names_and_bad_rows_of_a_manifest(command):
    make_cohort(1)
    names = ["=1+1", "<b>", "../x", "/abs", "a/b", ".locks"]
    listed = [f"{name},scans/s0000.tif" for name in [*names, "n" * 300]]
    Path("list.csv").write_text("\n".join(["case,image", *listed, "lost,none.tif"]))
    before = set(Path().iterdir())
    command("run count.yaml list.csv -o out", status=1)
    assert set(Path().iterdir()) - before == {Path("out")}
    assert counts() == dict.fromkeys(["'=1+1", *names[1:]], 1)
    assert "none.tif: No such file" in failures()["lost"]
    assert "too long" in failures()["n" * 300]


@pytest.mark.parametrize(
    ("files", "scans", "cause"),
    [
        (["d/a.nii", "d/A.tif"], "d", "would both be the case"),
        (["d/x/a.nii", "d/y/a.nii"], "d/x/a.nii d/y/a.nii", "quote the glob"),
        (["d/x/a.nii", "d/y/a.nii"], "d/x d/y", "Name the folder above both"),
        (["d/a.nii", "d/a/previous.nii"], "d", "among the files of 'a'"),
        (["d/cases.csv.nii"], "d", "cannot name a case's folder"),
        (["d/notes.txt"], "d", "no image in it"),
        (["list.xlsx"], "list.xlsx", "Save the sheet as 'CSV UTF-8'"),
        (["d/a.nii"], "d/*.tif", "no image that matches"),
        (["d/a.nii", "m/b.nii"], "d -i mask=m", "No case has its mask"),
    ],
)
def test_a_cohort_that_makes_no_sense_is_refused(command, files, scans, cause):
    touch(*files)
    assert cause in command(f"run brain-tissue {scans} -o out", status=2)
    assert not Path("out").exists()


@pytest.mark.parametrize("out", ["scans/out", "scans"])
def test_results_among_the_scans_do_not_become_cases(command, out):
    truth = make_cohort(2)
    command(f"run count.yaml scans -o {out}")
    save("scans/more/new.tif", 9)
    Path("scans/more/cohort.json").write_text('{"site": "a file of their own"}')
    assert "Skipping 2 cases" in command(f"run count.yaml scans -o {out}")
    assert counts(out) == truth | {"more/new": 9}


def test_each_time_point_is_a_case_and_the_series_is_not_read_for_each(command, monkeypatch):
    make_cohort(0)
    series = np.stack([spots(n) for n in range(1, 13)])
    nibabel.save(nibabel.Nifti1Image(series.T[:, :, None], np.eye(4)), "film.nii.gz")
    tifffile.imwrite(
        "two.tif", np.stack([series[:2], series[4:6]], 1), imagej=True, metadata={"axes": "TCYX"}
    )
    reads, read = [], io.read
    monkeypatch.setattr(io, "read", lambda path, **options: reads.append(path) or read(path, **options))
    command("run count.yaml film.nii.gz --time-points -o out")
    assert counts() == {f"film/t{n:04}": n + 1 for n in range(12)}
    assert "Skipping 12" in command("run count.yaml film.nii.gz --time-points -o out")
    assert len(reads) == 3
    command("run count.yaml two.tif --time-points --volume 1 -o channel")
    assert counts("channel") == {"two/t0000": 5, "two/t0001": 6}

    nibabel.save(nibabel.Nifti1Image(series[3:5].T[:, :, None], np.eye(4)), "film.nii.gz")
    command("run count.yaml film.nii.gz --time-points -o out")
    assert counts() == {"film/t0000": 4, "film/t0001": 5}
    assert len(rows("out/cases.csv")) == 2

"""`imgpipe bids` writes derivatives that the BIDS schema and validator accept."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from bidsschematools.rules import regexify_filename_rules
from bidsschematools.schema import load_schema

import imgpipe
from tests.cohorts import contents, ending, rows, started

SCANS = [
    "sub-01/anat/sub-01_T1w.nii.gz",
    "sub-02/ses-a/anat/sub-02_ses-a_acq-fast_run-1_T1w.nii",
    "sub-02/ses-a/anat/sub-02_ses-a_acq-fast_run-2_T1w.nii",
    "sub-03/anat/sub-03_echo-1_part-mag_T1w.nii",
]


@pytest.fixture(autouse=True)
def dataset(workplace, colin):
    head = imgpipe.Image(colin.data[::2, ::2, ::2], colin.affine @ np.diag([2, 2, 2, 1]), "mm")
    for name in (*SCANS, "sub-01/anat/sub-01_T2w.nii", "sub-03/anat/sub-03_echo-1_part-phase_T1w.nii"):
        imgpipe.write(head, f"raw/{name}")
    Path("raw/dataset_description.json").write_text('{"Name": "heads", "BIDSVersion": "1.10.0"}')
    return head


def test_parallel_participants_then_the_group(command, dataset):
    expected = imgpipe.run("brain-tissue", image=f"raw/{SCANS[0]}")  # first, or both runs would compile
    with (
        started("bids raw out participant --participant_label 01 03") as first,
        started("bids raw out participant --participant-label sub-02") as second,
    ):
        ending(first)
        ending(second)
    assert {path.name for path in Path("out").glob("*.*")} == {
        "dataset_description.json",
        "dseg.tsv",
        ".bidsignore",
    }
    assert "Skipping 4" in command("bids raw out participant")
    command("bids raw out group")
    assert [row["case"] for row in rows("out/cases.csv")] == [Path(name).name.split(".")[0] for name in SCANS]
    assert len(rows("out/volumes.csv")) == 12

    stems = [
        "dseg",
        "desc-brain_mask",
        "desc-preproc_T1w",
        *(f"label-{t}_probseg" for t in ("GM", "WM", "CSF")),
    ]
    names = {
        f"{scan.split('T1w')[0]}{stem}{end}"
        for scan in SCANS
        for stem in stems
        for end in (".nii.gz", ".json")
    }
    assert {
        path.relative_to("out").as_posix() for path in contents("out") if path.parts[1][:4] == "sub-"
    } == names
    schema = load_schema()
    allowed = regexify_filename_rules(schema.rules.files.deriv, schema, level=2)
    assert all(any(re.fullmatch(rule["regex"], name) for rule in allowed) for name in names)
    assert not any(
        re.fullmatch(rule["regex"], "sub-01/anat/sub-01_desc-a_label-GM_probseg.json") for rule in allowed
    )

    lookup = {
        row["abbreviation"]: int(row["index"])
        for row in csv.DictReader(Path("out/dseg.tsv").read_text().splitlines(), delimiter="\t")
    }
    assert lookup == {"GM": 1, "WM": 2, "CSF": 3}
    labels = np.asarray(nibabel.load("out/sub-01/anat/sub-01_dseg.nii.gz").dataobj)
    for n, name in enumerate(["CSF", "GM", "WM"]):
        np.testing.assert_array_equal(labels == lookup[name], expected["tissue"].data == n + 1)
        shares = nibabel.load(f"out/sub-01/anat/sub-01_label-{name}_probseg.nii.gz")
        np.testing.assert_array_equal(shares.dataobj, expected["memberships"].data[n])
        np.testing.assert_allclose(shares.affine, dataset.affine)
    assert json.loads(Path("out/sub-01/anat/sub-01_dseg.json").read_text()) == {
        "Sources": [f"bids:raw:{SCANS[0]}"]
    }

    validator = Path(sys.executable).with_name("bids-validator-deno")
    verdict = subprocess.run(
        [validator, "out", "--json"],
        capture_output=True,
        text=True,
        env=os.environ | {"DENO_NO_UPDATE_CHECK": "1"},
    )
    assert [
        issue for issue in json.loads(verdict.stdout)["issues"]["issues"] if issue["severity"] == "error"
    ] == []


def test_the_group_names_what_failed_and_what_has_not_run(command):
    Path("raw", SCANS[3]).write_bytes(b"")
    command("bids raw out participant --participant-label 01 03", status=1)
    assert "leave out 2 cases not yet run" in command("bids raw out group", status=1)
    assert [row["status"] for row in rows("out/cases.csv")] == ["ok", "failed"]
    command("bids raw out group --participant-label 01")
    assert len(rows("out/cases.csv")) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("raw raw participant", "is the raw dataset"),
        ("raw other participant", "did not write"),
        ("raw/sub-01 out participant", "not a BIDS dataset"),
        ("raw out participant --participant-label 1", "Did you mean 'sub-01'"),
        ("raw out group", "participant first"),
    ],
)
def test_a_wrong_call_writes_nothing(command, line, cause):
    Path("other").mkdir()
    Path("other/dataset_description.json").write_text('{"GeneratedBy": [{"Name": "another tool"}]}')
    before = contents(".")
    assert cause in command(f"bids {line}", status=2)
    assert contents(".") == before

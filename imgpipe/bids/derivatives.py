"""An output folder that is a BIDS derivative dataset."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from imgpipe import __version__
from imgpipe.bids.scans import DESCRIPTION_FILE, anat_folder
from imgpipe.dataset import Case
from imgpipe.errors import UsageError
from imgpipe.files import write_text
from imgpipe.results.folder import OutputFolder, table_file
from imgpipe.results.guards import refuse_if_present
from imgpipe.results.recipe import Recipe
from imgpipe.values import Value

BIDS_VERSION = "1.10.0"
# BIDS numbers them in this order, from 1.
_TISSUES = {"GM": "Gray Matter", "WM": "White Matter", "CSF": "Cerebrospinal Fluid"}
RECORDS_FOLDER = "logs"
_LOOKUP_FILE, _IGNORE_FILE = "dseg.tsv", ".bidsignore"


class Derivatives(OutputFolder):
    """Records and pictures go under `logs`, which BIDS leaves to each tool."""

    def __init__(self, path: Path, recipe: Recipe, dataset: Path) -> None:
        super().__init__(path, recipe)
        self.records, self.dataset = path / RECORDS_FOLDER, dataset

    def place(self, case: str, file: str) -> Path:
        return derivative_path(self.path, case, file) or super().place(case, file)

    def file_names(self, case: Case) -> list[str]:
        images = [stem + suffix for stem in _stems(case.name) for suffix in (".nii.gz", ".json")]
        return [*images, *map(table_file, self.recipe.tables)]

    def contents(self, case: Case, outputs: Mapping[str, Any]) -> Mapping[str, Value | str]:
        tissue, shares = outputs["tissue"], outputs["memberships"]
        numbers = np.array([0, *(1 + list(_TISSUES).index(name) for name in tissue.names)], np.uint8)
        images: list[tuple[Value, dict[str, Any]]] = [
            (tissue.with_data(numbers[tissue.data], names=tuple(_TISSUES)), {}),
            *((shares.pick(shares.names.index(name)), {}) for name in _TISSUES),
            (outputs["mask"], {"Type": "Brain"}),
            (outputs["corrected"], {"SkullStripped": False, "Description": "Divided by its bias field."}),
        ]
        source = {"Sources": [f"bids:raw:{case.scan.relative_to(self.dataset).as_posix()}"]}
        with_sidecars = [each for image, facts in images for each in (image, _as_json(source | facts))]
        tables = [outputs[name] for name in self.recipe.tables]
        return dict(zip(self.file_names(case), [*with_sidecars, *tables], strict=True))

    def check_is_ours(self) -> None:
        """The raw dataset has a description too, and so has another tool's output."""
        if self.path.resolve() == self.dataset.resolve():
            raise UsageError(
                f"{self.path} is the raw dataset. Choose another, such as derivatives/imgpipe in it."
            )
        present = [path for path in (self.path / DESCRIPTION_FILE, self.path / _LOOKUP_FILE) if path.exists()]
        with suppress(OSError, ValueError, LookupError, TypeError):
            if json.loads((self.path / DESCRIPTION_FILE).read_bytes())["GeneratedBy"][0]["Name"] == "imgpipe":
                return
        refuse_if_present(present)

    def describe(self) -> None:
        """Write the files at the top. What a user has added to them, such as authors, stays."""
        description: dict[str, Any] = {
            "Name": "imgpipe brain-tissue",
            "BIDSVersion": BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [
                {"Name": "imgpipe", "Version": __version__, "Description": self.recipe.pipeline.description}
            ],
            "DatasetLinks": {"raw": self.dataset.as_uri()},
        }
        path = self.path / DESCRIPTION_FILE
        earlier = json.loads(path.read_bytes()) if path.exists() else description
        if earlier is description or earlier["GeneratedBy"][0].get("Version") != __version__:
            earlier["GeneratedBy"][0]["Version"] = __version__
            write_text(path, _as_json(earlier))
        lookup = (f"{n}\t{name}\t{short}\n" for n, (short, name) in enumerate(_TISSUES.items(), start=1))
        texts = {
            _LOOKUP_FILE: "index\tname\tabbreviation\n" + "".join(lookup),
            _IGNORE_FILE: "".join(f"/{name}\n" for name in self.shared_files),
        }
        for name, text in texts.items():
            if not (self.path / name).exists():
                write_text(self.path / name, text)


def derivative_path(root: Path, case: str, file: str) -> Path | None:
    """None for a file that BIDS has no place for."""
    return root / anat_folder(case) / file if file.startswith("sub-") else None


def _stems(case: str) -> list[str]:
    """With every entity of the source. A name has one `desc`, so the source's own is joined to ours."""
    entities, own = re.split("_desc-|$", case.removesuffix("_T1w"))[:2]
    desc = f"_desc-{own}" if own else ""
    return [
        f"{entities}{desc}_dseg",
        *(f"{entities}_label-{name}{desc}_probseg" for name in _TISSUES),
        f"{entities}_desc-{own}brain_mask",
        f"{entities}_desc-{own}preproc_T1w",
    ]


def _as_json(document: Mapping[str, Any]) -> str:
    return json.dumps(document, indent=2) + "\n"

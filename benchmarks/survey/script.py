"""What a user would write in place of a one-step pipeline: read, call a library, and write."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tifffile

from benchmarks.survey.rivals import JOBS, library

if __name__ == "__main__":
    title, peer, device, folder = sys.argv[1:]
    arrays = {path.stem: tifffile.imread(path) for path in Path(folder).glob("[!_]*.tif")}
    arrays |= {path.stem: np.load(path)["images"] for path in Path(folder).glob("*.npz")}
    xp = library("numpy", device)
    scene = {name: xp.asarray(each > 0 if name.endswith("mask") else each) for name, each in arrays.items()}
    job = next(job for job in JOBS if job.title == title)
    result = job.peers[peer](library(peer, device), SimpleNamespace(**scene))
    for part in result if isinstance(result, tuple) else [result]:
        if getattr(part, "ndim", 0) > 1:
            tifffile.imwrite(Path(folder, "_result.tif"), part.get() if hasattr(part, "get") else part)
            break

"""NIfTI-1 and -2, as one file or a pair, and Analyze, which is a pair without an orientation."""

import re
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filename_parser import types_filenames
from nibabel.openers import ImageOpener

from imgpipe.errors import DataError
from imgpipe.io.common import ALL_DTYPES
from imgpipe.io.formats import Format
from imgpipe.io.notes import as_noted_kind
from imgpipe.io.streams import write_parts
from imgpipe.io.voxels import in_file_order, load_header, read_voxels
from imgpipe.values import Frame, Image

FORMAT = Format(suffixes=(".nii.gz", ".nii", ".hdr.gz", ".img.gz", ".hdr", ".img"), lazy=True)
# Files that state no unit are in millimetres by every tool's convention.
_UNITS = {1: "m", 3: "um"}
_UNIT_NAMES = {"m": "meter", "mm": "mm", "um": "micron", None: "unknown"}
_ANALYZE_UNITS = {b"um": "um", b"m": "m"}
_ALIGNED = 2
# The description field carries the kind and the names of what imgpipe wrote.
_DESCRIPTION = re.compile(r"imgpipe (mask|labels|memberships)(?:: (.*))?")
_NO_SIZE = "imgpipe: voxel size unknown"


def files(path: Path) -> list[Path]:
    if not _is_pair(path):
        return [path]
    names = types_filenames(path, (("image", ".img"), ("header", ".hdr")), trailing_suffixes=(".gz",))
    return [Path(names["image"]), Path(names["header"])]


def _is_pair(path: Path) -> bool:
    return not path.name.lower().endswith((".nii", ".nii.gz"))


def read(path: Path, lazy: bool = False) -> Image:
    if not (header_file := files(path)[-1]).exists():
        raise DataError(f"Its header should be in {header_file.name}, which is missing.")
    stored = load_header(path, nibabel.AnalyzeImage)
    data, axes = read_voxels(stored, lazy)
    header = stored.header
    frames: tuple[Frame, ...] = ()
    if isinstance(header, nibabel.Nifti1Header):
        frames = _frames(header)
        unit = _UNITS.get(int(header["xyzt_units"]) & 7, "mm")
    else:
        unit = _ANALYZE_UNITS.get(header["vox_units"].item().strip(b" ."), "mm")
    description = header["descrip"].item().decode(errors="replace")
    sized = description != _NO_SIZE and (
        any(frame.name == "sform" for frame in frames) or _states_voxel_size(header, header_file, data.ndim)
    )
    return _as_described(
        Image(data, stored.affine, unit if sized else None, axes=axes, frames=frames), description
    )


def _frames(header: Any) -> tuple[Frame, ...]:
    frames = []
    for name, get in ("sform", header.get_sform), ("qform", header.get_qform):
        try:
            affine, code = get(coded=True)
        except ValueError:  # a broken quaternion, in a file whose sform serves
            continue
        if code and np.isfinite(affine).all():
            frames.append(Frame(name, int(code), affine))
    # With neither, each tool has its own default, which an output must then leave to it as well.
    return tuple(frames) or (Frame("none", 0, header.get_base_affine()),)


def _states_voxel_size(header: Any, header_file: Path, rank: int) -> bool:
    with ImageOpener(str(header_file)) as stream:  # on loading, nibabel turns a size of 0 into 1
        raw = type(header)(stream.read(header.template_dtype.itemsize), check=False)
    return bool(raw["pixdim"][1 : 1 + min(rank, 3)].all())


def _as_described(image: Image, description: str) -> Image:
    match = _DESCRIPTION.fullmatch(description)
    return as_noted_kind(image, match[1], match[2].split("|") if match[2] else ()) if match else image


def write(image: Image, path: Path) -> None:
    data = in_file_order(image, ALL_DTYPES)
    if image.leading_axis == "channel":
        data = data[:, :, :, None]
    wide = max(data.shape) > 32767
    header: Any
    if _is_pair(path):
        header = nibabel.nifti2.Nifti2PairHeader() if wide else nibabel.nifti1.Nifti1PairHeader()
    else:
        header = nibabel.Nifti2Header() if wide else nibabel.Nifti1Header()
        header.set_data_offset(header.single_vox_offset)
    header.set_data_shape(data.shape)
    header.set_data_dtype(data.dtype)
    header.set_slope_inter(1, 0)
    header.set_xyzt_units(_UNIT_NAMES[image.unit])
    header["descrip"] = _description(image)
    _set_geometry(header, image)
    if _is_pair(path):
        image_file, header_file = files(path)
        write_parts(image_file, data)
        write_parts(header_file, header.binaryblock)
    else:
        write_parts(path, header.binaryblock + bytes(4), data)


def _description(image: Image) -> bytes:
    if image.unit is None:
        return _NO_SIZE.encode()
    if image.kind == "intensity":
        return b""
    named = f"imgpipe {image.kind}: {'|'.join(image.names)}".encode()
    fits = image.names and len(named) < 80 and not any("|" in name for name in image.names)
    return named if fits else f"imgpipe {image.kind}".encode()


def _set_geometry(header: Any, image: Image) -> None:
    frames = image.frames
    if not frames or not np.array_equal(frames[0].affine, image.affine):
        frames = (Frame("sform", _ALIGNED, image.affine),)
        edges = image.affine[:3, :3]
        products = edges.T @ edges
        # A quaternion cannot hold a shear.
        if np.linalg.det(edges) and np.allclose(
            products, np.diag(products.diagonal()), atol=1e-5 * products.max()
        ):
            frames += (Frame("qform", _ALIGNED, image.affine),)
    header["pixdim"][1 : 1 + len(image.shape)] = image.spacing
    for frame in frames:
        if frame.name != "none":
            getattr(header, f"set_{frame.name}")(frame.affine, frame.code)

"""Files as other libraries write them, placed at AFFINE or sized in MICROMETRES."""

import struct
import zlib

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image as Picture
from PIL import PngImagePlugin

from tests.samples import AFFINE

sitk = pytest.importorskip("SimpleITK")
pydicom = pytest.importorskip("pydicom")
imagecodecs = pytest.importorskip("imagecodecs")

SECRET = "PATIENT-7"
MICROMETRES = (2.0, 0.5, 0.25)
FLIP = np.diag([-1, -1, 1, 1])
LPS = FLIP @ AFFINE
SPACING = np.linalg.norm(AFFINE[:3, :3], axis=0)


def nifti(data, path):
    image = nibabel.Nifti1Image(data, AFFINE)
    image.header["descrip"] = SECRET
    nibabel.save(image, path)


def itk(data, path, compressed=False):
    image = sitk.GetImageFromArray(data.T)
    image.SetSpacing(SPACING)
    image.SetDirection((LPS[:3, :3] / SPACING).ravel())
    image.SetOrigin(LPS[:3, 3])
    image.SetMetaData("PatientName", SECRET)
    sitk.WriteImage(image, path, compressed)


def compressed_itk(data, path):
    itk(data, path, compressed=True)


def _dataset(pixels, **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.PatientName = pydicom.uid.MRImageStorage, SECRET
    dataset.SeriesInstanceUID, dataset.SeriesNumber, dataset.InstanceNumber = "1.2.3", 4, 1
    dataset.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 8 * pixels.itemsize)
    dataset.update(attributes)
    return dataset


def _place(k):
    return {
        "ImagePositionPatient": (LPS @ [0, 0, k, 1])[:3].round(4).tolist(),
        "ImageOrientationPatient": (LPS[:3, :2] / SPACING[:2]).T.ravel().tolist(),
        "PixelSpacing": SPACING[1::-1].tolist(),
    }


def dicom_slice(pixels, path, k, compressed=False, **attributes):
    dataset = _dataset(pixels.T, **_place(k) | attributes)
    if compressed:
        encoded = imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels.T), lossless=True, predictor=1)
        dataset.PixelData = pydicom.encaps.encapsulate([encoded])
        dataset["PixelData"].is_undefined_length = True
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def classic_dicom(data, folder, compressed=False):
    """With shuffled names, and the same InstanceNumber throughout."""
    for k, name in enumerate(np.random.default_rng(0).permutation(data.shape[2])):
        dicom_slice(data[..., k], folder / f"{name}.dcm", k, compressed)


def compressed_dicom(data, folder):
    classic_dicom(data, folder, compressed=True)


def enhanced_dicom(data, path):
    """With shuffled frames, each scaled in its own way."""

    def item(**attributes):
        dataset = pydicom.Dataset()
        dataset.update(attributes)
        return [dataset]

    order = np.random.default_rng(0).permutation(data.shape[2])
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=_place(0)["ImageOrientationPatient"]),
        PixelMeasuresSequence=item(PixelSpacing=_place(0)["PixelSpacing"]),
    )
    frames = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=_place(k)["ImagePositionPatient"]),
            PixelValueTransformationSequence=item(RescaleSlope=0.5, RescaleIntercept=-k),
        )[0]
        for k in order.tolist()
    ]
    stored = np.stack([2 * (data[..., k].T.astype(np.uint16) + k) for k in order.tolist()])
    groups = {"SharedFunctionalGroupsSequence": shared, "PerFrameFunctionalGroupsSequence": frames}
    _dataset(stored, SOPClassUID=pydicom.uid.EnhancedMRImageStorage, **groups).save_as(
        path, enforce_file_format=True
    )


def ome_tiff(data, path):
    z, y, x = MICROMETRES
    sizes = {"PhysicalSizeZ": z, "PhysicalSizeY": y, "PhysicalSizeX": 1000 * x, "PhysicalSizeXUnit": "nm"}
    tifffile.imwrite(path, data, photometric="minisblack", metadata={"axes": "ZYX", "Name": SECRET, **sizes})


def imagej_tiff(data, path):
    z, y, x = MICROMETRES
    metadata = {"axes": "ZYX", "spacing": z, "unit": "micron", "Info": SECRET}
    tifffile.imwrite(path, data, imagej=True, byteorder=">", resolution=(1 / x, 1 / y), metadata=metadata)


def plain_tiff(data, path):
    first, *others = map(Picture.fromarray, data)
    first.save(
        path, save_all=True, append_images=others, compression="tiff_lzw", dpi=(300, 300), artist=SECRET
    )


def picture(data, path):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", SECRET)
    Picture.fromarray(data).convert("RGB").save(path, quality=100, comment=SECRET, pnginfo=text)


def read_elsewhere(path):
    """The array in imgpipe's axis order, and the affine where the format has one."""
    if path.suffix.lower() in (".gz", ".nii", ".hdr", ".img", ".mgz", ".mgh"):
        image = nibabel.load(path)
        return image.get_fdata(), image.affine
    if path.suffix.lower() in (".tif", ".tiff", ".png"):
        return tifffile.imread(path) if path.suffix != ".png" else np.array(Picture.open(path)), None
    image, affine = sitk.ReadImage(path), np.eye(4)
    affine[:3] = np.column_stack(
        [np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()]
    )
    return sitk.GetArrayFromImage(image).T, FLIP @ affine


def boastful(path):
    small = np.zeros((4, 4), np.uint16)
    if path.suffix == ".nrrd":
        path.write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 20000 20000 20000\nencoding: gzip\n\nxx")
    elif path.suffix == ".mha":
        path.write_text(
            "NDims = 3\nDimSize = 20000 20000 20000\nElementType = MET_UCHAR\nElementDataFile = LOCAL\nxx"
        )
    elif path.suffix == ".tif":
        tifffile.imwrite(path, small, metadata=None, compression="zlib")
        with tifffile.TiffFile(path, mode="r+b") as file:
            for tag in "ImageWidth", "ImageLength", "RowsPerStrip":
                file.pages[0].tags[tag].overwrite(2_000_000, dtype=4)
    elif path.suffix == ".png":
        Picture.fromarray(small).save(path)
        content = bytearray(path.read_bytes())
        content[16:24] = struct.pack(">II", 2_000_000, 2_000_000)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        path.write_bytes(content)
    else:
        dicom_slice(small, path, 0, Rows=60_000, Columns=60_000, NumberOfFrames=900)


def ome_zarr(data, path, version="0.5", levels=1, channels=()):
    """With voxels of 2 × 0.5 × 0.5 µm, from (10, 20, 30). Each level halves y and x."""
    import zarr

    rank, space = data.ndim, [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}, *space][-rank:]
    group, datasets = zarr.open_group(path, mode="w", zarr_format=2 if version == "0.4" else 3), []
    for level in range(levels):
        step = 2**level
        chunks = (1, 1, 4, 17, 19)[-rank:]
        group.create_array(str(level), data=data[..., ::step, ::step], chunks=chunks)
        scale = {"type": "scale", "scale": [1, 1, 2, step / 2, step / 2][-rank:]}
        shift = {"type": "translation", "translation": [0, 0, 10, 20, 30][-rank:]}
        datasets.append({"path": str(level), "coordinateTransformations": [scale, shift]})
    facts = {"multiscales": [{"version": version, "name": SECRET, "axes": axes, "datasets": datasets}]}
    facts |= {"omero": {"channels": [{"label": name} for name in channels]}}
    group.attrs.update(facts if version == "0.4" else {"ome": {"version": version, **facts}})

"""Score imgpipe against truth: `python -m benchmarks.accuracy [--device cuda] [--peers PYTHON]`."""

import argparse
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

import imgpipe
from benchmarks import data, nuclei_peers, peers
from imgpipe import Image
from imgpipe.compute import Device, to_device, to_host
from imgpipe.stages import find_stage

Segmenter = Callable[[Image, np.ndarray], np.ndarray]


def show(what: str, scores: Iterable[float], digits: int = 3) -> None:
    print(f"{what:58}", *(f"{score:.{digits}f}" for score in scores), flush=True)


def tissues(name: str, segment: Segmenter) -> None:
    scan, truth = data.brainweb()
    show(f"{name}: BrainWeb, Dice CSF GM WM", data.tissue_dice(segment(scan, truth > 0), truth))
    noisy = [data.tissue_dice(segment(data.degraded(scan, seed), truth > 0), truth) for seed in range(3)]
    show(f"{name}: with noise and bias, mean of 3", np.mean(noisy, axis=0))
    found = [(segment(scan, truth > 0), truth) for scan, truth in map(data.ibsr, data.IBSR_SCANS)]
    show(f"{name}: IBSR, mean Dice GM WM", np.mean([data.ibsr_dice(*pair) for pair in found], axis=0))
    show(f"{name}: IBSR, all voxels scored", np.mean([data.tissue_dice(*pair)[1:] for pair in found], axis=0))
    found = [
        (segment(data.shaded(scan), truth > 0), truth) for scan, truth in map(data.ibsr, data.IBSR_SCANS)
    ]
    show(f"{name}: IBSR, strongly shaded", np.mean([data.ibsr_dice(*pair) for pair in found], axis=0))


def masks(device: Device) -> None:
    scan, truth = data.brainweb()
    mask = imgpipe.run("brain-tissue", image=scan, device=device)["mask"].data
    show("Mask: BrainWeb, GM + WM kept, and non-brain", data.mask_shares(mask, truth), 4)
    show("Mask: BrainWeb, Dice", [data.dice(mask, truth > 0)])
    for name in data.HEADS:
        scan, reference = data.head(name)
        result = imgpipe.run("brain-tissue", image=scan, device=device)
        show(f"Mask: {name}, Dice", [data.dice(result["mask"].data, reference)])
        if device == "cuda":
            on_cpu = imgpipe.run("brain-tissue", image=scan, device="cpu")["tissue"].data
            show(
                "  brain voxels labelled as on the CPU",
                [(result["tissue"].data == on_cpu)[on_cpu > 0].mean()],
                6,
            )


def watersheds(device: Device) -> None:
    def agreement(heights: np.ndarray, markers: np.ndarray, other: Callable[..., Any] = watershed) -> float:
        labels = to_host(imgpipe.ops.watershed(to_device(heights, device), markers))
        return float((labels == other(heights, markers)).mean())

    heights, markers = data.smoothed_noise((192,) * 3, 500)
    show("Watershed: equal to scikit-image, no ties", [agreement(data.without_ties(heights), markers)], 8)
    shapes = [(192, 192, 192), (64, 90, 120), (1000, 1000)]
    cases = [data.smoothed_noise(shape, count, count) for shape in shapes for count in (20, 500, 5000)]
    cases = [(data.to_8_bit(heights), markers) for heights, markers in cases]
    shares = [agreement(*case) for case in cases]
    show("Watershed: 8-bit, mean and least of 9", [np.mean(shares), min(shares)], 4)
    if device == "cuda":
        show(
            "Watershed: 8-bit, equal to the CPU",
            [min(agreement(*c, imgpipe.ops.watershed) for c in cases)],
            8,
        )


def nuclei(device: Device) -> None:
    def segment(image: np.ndarray, on: Device = device) -> np.ndarray:
        return imgpipe.run("nuclei", image=image, device=on)["labels"].data

    def textbook(image: np.ndarray) -> np.ndarray:
        return nuclei_peers.textbook(image, find_stage("object_size")(Image(image))["radius"][0])[0]

    images, rng = data.nuclei_images(), np.random.default_rng(0)
    noisy = [
        (i + rng.normal(0, (np.median(i[t > 0]) - np.median(i[t == 0])) / 3, i.shape), t) for i, t in images
    ]
    sets = {
        "20 images": images,
        "at half the magnification": [data.magnified(*pair, 0.5) for pair in images],
        "at three times": [data.magnified(*pair, 3) for pair in images],
        "with noise": noisy,
        "the demo's sample": [data.nuclei_sample()],
        "the 3D volume": [data.nuclei_volume()],
    }
    for name, pairs in sets.items():
        scores = [
            np.mean([data.object_f1(find(image), truth) for image, truth in pairs])
            for find in (segment, textbook)
        ]
        show(f"Nuclei: F1, then the textbook's, {name}", scores)
    if device == "cuda":
        every = [image for pairs in sets.values() for image, _ in pairs]
        show(
            "Nuclei: images labelled as on the CPU",
            [np.mean([np.array_equal(segment(i), segment(i, "cpu")) for i in every])],
        )


def _hosts() -> dict[str, tuple[Image, np.ndarray, float]]:
    """Scans to plant lesions in, each with its brain and a contrast."""
    (t1, truth), (t2, _) = data.brainweb(), data.brainweb("t2")
    brain = ndimage.binary_fill_holes(truth)
    scans = {name: (*data.head(name), 2.0) for name in data.HEADS}
    scans["FLAIR stand-in"] = data.flair(t1, t2), brain, 1.5
    scans |= {f"BrainWeb T2 at {contrast}": (t2, brain, contrast) for contrast in (1.6, 2.1, 2.8)}
    return scans


def lesions(device: Device) -> None:
    def outline(scan: Image) -> np.ndarray | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return imgpipe.run("lesion", image=scan, device=device)["lesion"].data
        except imgpipe.ImgpipeError:
            return None

    for name, (scan, inside, contrast) in _hosts().items():
        planted = (data.with_lesion(scan, inside, contrast, seed) for seed in range(300, 310))
        scores = [
            data.dice(found, lesion) for image, lesion in planted if (found := outline(image)) is not None
        ]
        healthy = "none" if outline(scan) is None else "one"
        show(
            f"Lesion: {name}, {len(scores)} of 10, healthy: {healthy}; mean, least",
            [np.mean(scores), min(scores)],
        )


def refined_lesions(device: Device) -> None:
    """The same lesions, but for those where the search takes another mass."""
    for name, (scan, inside, contrast) in _hosts().items():
        scores = []
        for image, lesion in (data.with_lesion(scan, inside, contrast, seed) for seed in range(300, 310)):
            with warnings.catch_warnings(action="ignore"):
                found = imgpipe.run("refine", image=image, device=device)
            scores.append([data.dice(found[each].data, lesion) for each in ("flooded", "walked", "lesion")])
        scores = [each for each in scores if any(each)]
        show(f"Refine: {name}, {len(scores)}; flood, walker, level set", np.mean(scores, axis=0))


def with_a_t2(device: Device) -> None:
    (t1, truth), (t2, _) = data.brainweb(), data.brainweb("t2")
    moves = {
        "in place": [(0, 0, 0)] * 2,
        "moved": [(5, -4, 7), (6, -4, 3)],
        "moved far": [(12, -10, 15), (15, -12, 8)],
    }
    for name, move in moves.items():
        run = partial(imgpipe.run, "brain-tissue-t1-t2", mask=truth > 0, device=device)
        pairs = (
            (data.degraded(t1, seed), data.degraded(data.moved(t2, *move), 10 + seed)) for seed in range(3)
        )
        scores = [
            data.tissue_dice(run(image=first, t2=second)["tissue"].data, truth) for first, second in pairs
        ]
        show(f"T1 and T2 {name}: with noise and bias, mean of 3", np.mean(scores, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", help="a Python that has the packages in peers.txt")
    parts = {part.__name__: part for part in (masks, watersheds, nuclei, lesions, refined_lesions, with_a_t2)}
    parser.add_argument("--only", nargs="+", choices=["tissues", *parts], default=["tissues", *parts])
    options = parser.parse_args()
    for name in filter(parts.get, options.only):
        parts[name](options.device)
    if "tissues" not in options.only:
        return
    run = partial(imgpipe.run, "brain-tissue", device=options.device)
    tissues("imgpipe", lambda scan, mask: run(image=scan, mask=mask)["tissue"].data)
    if options.peers:
        ants = partial(peers.ask, options.peers, "n4_atropos")
        tissues(
            "N4 + Atropos",
            lambda scan, mask: ants(image=scan.data, mask=mask, spacing=scan.spacing)["labels"],
        )


if __name__ == "__main__":
    main()

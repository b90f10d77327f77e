"""Score imgpipe against truth: `python -m benchmarks.accuracy [--device cuda] [--peers PYTHON]`."""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from skimage.segmentation import watershed

import imgpipe
from benchmarks import data, peers
from imgpipe import Image
from imgpipe.compute import Device, to_device, to_host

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", help="a Python that has the packages in peers.txt")
    options = parser.parse_args()
    run = partial(imgpipe.run, "brain-tissue", device=options.device)
    tissues("imgpipe", lambda scan, mask: run(image=scan, mask=mask)["tissue"].data)
    if options.peers:
        ants = partial(peers.ask, options.peers, "n4_atropos")
        tissues(
            "N4 + Atropos",
            lambda scan, mask: ants(image=scan.data, mask=mask, spacing=scan.spacing)["labels"],
        )
    masks(options.device)
    watersheds(options.device)


if __name__ == "__main__":
    main()

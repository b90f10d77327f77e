"""Reading handwriting: accuracy on Hoda and AHCD, and the speed of the features."""

import argparse
import subprocess
import tempfile
from functools import partial

import numpy as np

import imgpipe
from benchmarks import glyph_peer
from benchmarks.data import ahcd, hoda
from benchmarks.timing import median_seconds, timed
from imgpipe import Image
from imgpipe.compute import Device, namespace
from imgpipe.compute.devices import wait_for
from imgpipe.compute.threads import thread_count
from imgpipe.stages import find_stage
from imgpipe.values.stacks import labels_of


def accuracy(name: str, train: Image, test: Image, device: Device) -> None:
    for method in "kernel_ridge", "hamming":
        fit = partial(imgpipe.run, "glyphs-train", glyphs=train, device=device, params={"fit.method": method})
        fit()
        fitting, trained = timed(fit)
        read = partial(imgpipe.run, "glyphs", glyphs=test, model=trained["model"], device=device)
        (share, errors, count), reading = read()["accuracy"].rows()[0], median_seconds(read, 3)
        print(
            f"{name}, {method}: {share:.2f}% ({errors} of {count:,} wrong), "
            f"fit {fitting:.2f} s, read {reading:.3f} s"
        )


def cross_validate(name: str, train: Image, device: Device) -> None:
    """On runs of the training set, which in AHCD keeps each writer's letters together."""
    labels, shares = np.array(labels_of(train)), []
    for part in range(4):
        held = np.arange(len(labels)) * 4 // len(labels) == part
        fitted, unseen = (imgpipe.stack_of(train.data[each], labels[each]) for each in (~held, held))
        model = imgpipe.run("glyphs-train", glyphs=fitted, device=device)["model"]
        shares += imgpipe.run("glyphs", glyphs=unseen, model=model, device=device)["accuracy"]["accuracy"]
    print(
        f"{name}, quarters of the training set held out: {np.mean(shares):.2f}%, from {np.round(shares, 2)}"
    )


def peer_accuracy(name: str, train: Image, test: Image, python: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{part}.npz" for part in ("train", "test")]
        for stack, path in zip((train, test), paths, strict=True):
            imgpipe.write(stack, path)
        found = subprocess.check_output([python, "-m", "benchmarks.glyph_peer", *paths], text=True)
    print(f"{name}, the loop with scikit-learn's SVM: {found.strip()}")


def feature_speed(glyphs: np.ndarray, device: Device) -> None:
    loop = median_seconds(lambda: glyph_peer.features(glyphs[:1000]), 3) / 1000
    print(f"A loop of SciPy and NumPy: {1 / loop:,.0f} glyphs a second")
    for place in dict.fromkeys(("cpu", device)):
        stack = imgpipe.stack_of(glyphs).on(place)
        stack = imgpipe.stack_of(namespace(stack.data).tile(stack.data, (75 if place == "cuda" else 1, 1, 1)))
        upright = find_stage("normalise_glyphs")(stack)
        for title, work in {
            "normalised and directional": lambda s, _: find_stage("directional_features")(
                find_stage("normalise_glyphs")(s)
            ),
            "directional alone": lambda _, u: find_stage("directional_features")(u),
            "four plain profiles and their derivatives": lambda s, _: find_stage("profile_features")(s),
        }.items():
            each = median_seconds(lambda: (work(stack, upright), wait_for(place)), 5) / len(stack.data)  # noqa: B023
            where = "GPU" if place == "cuda" else f"{thread_count()} threads"
            ratio = f", {loop / each:,.0f}× the loop" * title.startswith("normalised")
            print(f"{where}, {len(stack.data):,} glyphs, {title}: {1 / each:,.0f} a second{ratio}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", help="The Python that has scikit-learn.")
    options, letters = parser.parse_args(), ahcd()
    feature_speed(letters[0].data[letters[0].data.any(axis=(1, 2))], options.device)
    for title, stacks in ("Hoda", hoda()), ("AHCD", letters):
        accuracy(title, *stacks, options.device)
        cross_validate(title, stacks[0], options.device)
        if options.peers:
            peer_accuracy(title, *stacks, options.peers)

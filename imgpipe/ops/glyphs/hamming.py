"""A Hamming network: each row is stored as bits, and the nearest stored pattern gives the answer."""

from collections.abc import Mapping

import numpy as np

from imgpipe.compute import Array, namespace, to_host
from imgpipe.compute.language import Ints
from imgpipe.dialect import bulk


def fit(features: Array, answers: np.ndarray) -> dict[str, np.ndarray]:
    """A bit says whether a feature is above its median."""
    thresholds = namespace(features).median(features, axis=0)
    patterns = np.packbits(to_host(features > thresholds), axis=1)
    return {"thresholds": to_host(thresholds), "patterns": patterns, "answers": answers.astype(np.int32)}


def predict(features: Array, model: Mapping[str, np.ndarray]) -> np.ndarray:
    xp = namespace(features)
    patterns = np.packbits(to_host(features > xp.asarray(model["thresholds"])), axis=1)
    return model["answers"][to_host(_nearest(xp.asarray(_words(patterns)), _words(model["patterns"])))]


def _words(patterns: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.pad(patterns, [(0, 0), (0, -patterns.shape[1] % 8)])).view(np.uint64)


@bulk(shared="stored")
def _nearest(pattern: Ints, stored: Ints) -> int:
    """The first among equals."""
    nearest, least = 0, 64 * len(pattern) + 1
    for n in range(len(stored)):
        distance = 0
        for word in range(len(pattern)):
            distance += int(np.bitwise_count(pattern[word] ^ stored[n, word]))
        if distance < least:
            nearest, least = n, distance
    return nearest

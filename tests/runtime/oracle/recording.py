"""Caffe's results for a sample of the generated cases, stored so that the tests need no Caffe."""

import json
import lzma
from functools import cache
from pathlib import Path

import numpy as np

from tests.runtime.oracle.compare import scales

PATH = Path(__file__).with_name("recorded.json.xz")
BUCKETS = 8


def fingerprint(array):
    """A few numbers that every element reaches: sums of every eighth, with random signs.

    They are divided by the root of their length, so that rounding noise keeps its size.
    """
    signed = array.ravel() * np.random.RandomState(0).choice([-1.0, 1.0], array.size)
    sums = np.bincount(np.arange(array.size) % BUCKETS, signed)
    return sums / np.sqrt(max(array.size / BUCKETS, 1))


def save(cases_and_results):
    entries = []
    for case, results in cases_and_results:
        expected = {
            key: [results[key].shape, _short(scale), [_short(x) for x in fingerprint(results[key])]]
            for key, scale in scales(results).items()
        }
        entries.append({"case": case, "expected": expected})
    PATH.write_bytes(lzma.compress(json.dumps(entries).encode()))


def _short(number):
    return float(f"{number:.6g}")


@cache
def load():
    """{case's name: (case, {key: (shape, scale, fingerprint)})}."""
    entries = json.loads(lzma.decompress(PATH.read_bytes()))
    return {entry["case"]["name"]: (entry["case"], entry["expected"]) for entry in entries}

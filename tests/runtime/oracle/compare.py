"""Asks real Caffe for a case's results, and holds ours against them."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

TOLERANCE = 1e-4


def run_in_caffes_python(script, *arguments):
    python = Path(os.environ["CAFFE_PREFIX"], "bin", "python")
    subprocess.run([python, Path(__file__).with_name(script), *arguments], check=True)


def ask_caffe(cases):
    """For each case its results, or as a string the reason why it has none to compare with."""
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "cases.json")
        listing.write_text(json.dumps(cases))
        run_in_caffes_python("play.py", listing, folder)
        for index in range(len(cases)):
            yield _answer(Path(folder, f"{index}.npz"))


def _answer(path):
    if not path.exists():
        log = path.with_suffix(".log").read_text()
        return "an abort: " + log.partition("***")[0].strip().rpartition("] ")[2]
    with np.load(path) as saved:
        results = {key: saved[key] for key in saved if not key.startswith("kink/")}
        if not all(np.isfinite(array).all() for array in results.values()):
            return "not finite"
        if any(saved[f"kink/{key}"] > scale * TOLERANCE for key, scale in scales(results).items()):
            return "on a tie"
    return results


def scales(results):
    """What an error in each array is measured against: its largest value.

    A gradient that is zero but for rounding (a bias before BatchNorm) has no size of its own, so
    it is given a twentieth of the largest of its kind in that pass.
    """
    largest = {key: float(np.abs(array).max(initial=0)) for key, array in results.items()}
    floors = {}
    for key, value in largest.items():
        kind = key.rpartition("/")[0]
        floors[kind] = max(floors.get(kind, 0.01), 0 if kind.endswith("data") else value / 20)
    return {key: max(value, floors[key.rpartition("/")[0]]) for key, value in largest.items()}


def differences(ours, expected, scales):
    """A line for each of our arrays that is not the expected one."""
    found = []
    for key, array in ours.items():
        if array.shape != expected[key].shape:
            found.append(f"{key}: shape {array.shape}, expected {expected[key].shape}")
        elif not (error := np.abs(array - expected[key]).max(initial=0) / scales[key]) <= TOLERANCE:
            found.append(f"{key}: off by {error:.2g} of the largest value")
    return found

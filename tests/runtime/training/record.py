"""Records what real Caffe does with `samples.py`.

CAFFE_PREFIX=... python -m tests.runtime.training.record
"""

import os
import pickle
import re
import shutil
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.training import samples

HERE = Path(__file__).absolute().parent
RECORDED = HERE / "recorded"
SOLVER_CASES = 42
WEIGHT_SHAPES = {"conv": [(3, 2, 3, 3), (3,)], "fc_a": [(3, 12), (3,)], "fc_b": [(3, 12), (3,)]}

needs_caffe = pytest.mark.skipif("CAFFE_PREFIX" not in os.environ, reason="needs real Caffe")


def caffe_tool(name, *arguments):
    """Its log."""
    tool = Path(os.environ["CAFFE_PREFIX"], "bin", name)
    done = subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stderr


def ask_caffe(*jobs):
    Path("jobs.pickle").write_bytes(pickle.dumps(jobs, protocol=3))
    caffe_tool("python", HERE / "caffe_side.py", "jobs.pickle")
    return pickle.loads(Path("jobs.pickle").read_bytes())


def first_weights():
    return {name: samples.first_weights(shapes) for name, shapes in WEIGHT_SHAPES.items()}


def training_job(number):
    weights = {name: [a.tolist() for a in arrays] for name, arrays in first_weights().items()}
    return "train", (*samples.solver_case(number), weights, samples.STEPS)


def progress_lines(log):
    """The messages of a log from "Solving" on, without their timings."""
    messages = re.findall(r"^I\d{4} [\d:.]{15} +\d+ [\w.]+:\d+\] (.*)", log, re.M)
    start = next(i for i, message in enumerate(messages) if message.startswith("Solving"))
    return [
        re.sub(r"\(\S+ iter/s, \S+s/", "(", message)
        for message in messages[start : messages.index("Optimization Done.") + 1]
        if not message.startswith(("Ignoring source layer", "Restarting data"))
    ]


def record():
    samples.write_sources()
    arrays = {}
    for name, text in samples.DATA_NETS.items():
        (batches,) = ask_caffe(("batches", (text, "TEST", samples.DATA_BATCHES)))
        for number, batch in enumerate(batches):
            arrays |= {f"{name}/{number}/{top}": values for top, values in batch.items()}
    for name, text in samples.RANDOM_NETS.items():
        (batches,) = ask_caffe(("batches", (text, "TRAIN", samples.DATA_BATCHES)))
        arrays[name] = np.unique(np.concatenate([batch["data"] for batch in batches]), axis=0)
    for number, result in enumerate(ask_caffe(*map(training_job, range(SOLVER_CASES)))):
        arrays |= {f"solver/{number}/{name}": values for name, values in result.items()}
    np.savez_compressed(RECORDED / "arrays.npz", **{k: np.float32(v) for k, v in arrays.items()})

    for kind, snapshot_format in samples.RESUMABLE.items():
        caffe_tool("caffe", "train", "-solver", samples.resumable(kind, snapshot_format))
        for file in Path().glob(f"{kind}_iter_*"):
            shutil.copy(file, RECORDED)
    solver = samples.write_solver(samples.LOGGED)
    log = caffe_tool("caffe", "train", "-solver", solver, "-weights", "SGD_iter_3.caffemodel")
    (RECORDED / "train.log").write_text("\n".join(progress_lines(log)) + "\n")
    caffe_tool("convert_imageset", "pictures/", "list.txt", "converted")
    caffe_tool("compute_image_mean", "converted", RECORDED / "mean.binaryproto")
    shutil.copy("converted/data.mdb", RECORDED)


if __name__ == "__main__":
    RECORDED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        record()

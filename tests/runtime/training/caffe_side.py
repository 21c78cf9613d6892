"""The half of `record.py` that runs under real Caffe's Python 3.6."""

import pickle
import sys
from pathlib import Path

import caffe
import numpy as np
from caffe.proto import caffe_pb2


def batches(text, phase, count):
    Path("job.prototxt").write_text(text)
    net = caffe.Net("job.prototxt", getattr(caffe, phase))
    return [{name: top.tolist() for name, top in net.forward().items()} for _ in range(count)]


def train(fields, net_text, weights, steps):
    Path("net.prototxt").write_text(net_text)
    Path("job.prototxt").write_text(
        'net: "net.prototxt" solver_mode: CPU ' + fields + " snapshot_after_train: false"
    )
    solver = caffe.get_solver("job.prototxt")
    for name, arrays in weights.items():
        for blob, values in zip(solver.net.params[name], arrays):  # noqa: B905
            blob.data[...] = np.array(values)
    solver.step(steps)
    solver.snapshot()
    (path,) = Path().glob("case*.solverstate")
    state = caffe_pb2.SolverState.FromString(path.read_bytes())
    path.unlink()
    blobs = [blob for layer in solver.net.params.values() for blob in layer]
    return {
        "weights": [value for blob in blobs for value in blob.data.ravel().tolist()],
        "steps": [value for blob in blobs for value in blob.diff.ravel().tolist()],
        "history": [value for blob in state.history for value in blob.data],
    }


jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
results = [globals()[name](*arguments) for name, arguments in jobs]
Path(sys.argv[1]).write_bytes(pickle.dumps(results))

"""Plays a case through pycaffe's interface, so that one script drives both Caffe and us.

Caffe's Python is 3.6 and runs this file as `play.py CASES.json FOLDER`, so it imports nothing
from the project. Values come from RandomState, whose stream is the same in every NumPy.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

PHASES = {"TRAIN": 0, "TEST": 1}
NUDGE = 1e-5
# In Caffe these layers may overwrite their gradient (Scale does for one item), where we add to it.
OVERWRITING = ("parameter", "scale")


class Values:
    """A case's random values. `nudge` moves each continuous one by about that share of itself."""

    def __init__(self, seed, nudge=0.0):
        self.random = np.random.RandomState(seed)
        self.nudge = nudge

    def draw(self, shape, kind, *limits):
        if kind == "integers":
            return self.random.randint(*limits, size=shape)
        values = getattr(self.random, kind)(*limits, size=shape)
        return values * (1 + self.nudge * self.random.uniform(-1, 1, shape))

    def set_inputs(self, net, case, shapes):
        for name, shape in shapes.items():
            if tuple(net.blobs[name].data.shape) != tuple(shape):
                net.blobs[name].reshape(*shape)
            net.blobs[name].data[...] = self.draw(shape, *case["inputs"][name])

    def set_weights(self, net, case):
        """Non-zero, and of a size that keeps the signal alive through a deep net."""
        for name, blobs in net.params.items():
            for blob in blobs:
                shape = blob.data.shape
                if name in case["positive"]:
                    blob.data[...] = self.draw(shape, "uniform", 0.5, 1.5)
                else:
                    fan = np.prod(shape[1:]) if len(shape) > 1 else 4
                    blob.data[...] = self.draw(shape, "normal", 0, fan**-0.5)


def play(caffe, case, nudge=0.0, watched=None, **options):
    """What the case computes, as {"pass/what/name": array}. `options` go to Net or the solver."""
    values = Values(case["seed"], nudge)
    with tempfile.TemporaryDirectory() as folder:
        net_path, solver_path = Path(folder, "net.prototxt"), Path(folder, "solver.prototxt")
        net_path.write_text(case["net"])
        if case["solver"]:
            solver_path.write_text(f'net: "{net_path.as_posix()}"\n{case["solver"]}')
            results = _train(caffe.get_solver(str(solver_path), **options), case, values)
        else:
            net = caffe.Net(str(net_path), PHASES[case["phase"]], **options)
            results = _propagate(net, case, values, case["watched"] if watched is None else watched)
        return {key: np.array(array, np.float32) for key, array in results}


class _Holder:
    """Stands in for a net, with arrays that are taken from it only once."""

    def __init__(self, net, names):
        def hold(blob):
            return SimpleNamespace(data=blob.data, diff=blob.diff)

        self.forward, self.backward = net.forward, net.backward
        self.blobs = {name: hold(net.blobs[name]) for name in names}
        self.params = {name: [hold(blob) for blob in blobs] for name, blobs in net.params.items()}


def _propagate(net, case, values, watched):
    if case["holds_arrays"]:
        net = _Holder(net, [*watched, *case["inputs"]])
    values.set_weights(net, case)
    for index, shapes in enumerate(case["passes"]):
        if index and case["edits_weights"]:
            values.set_weights(net, case)
        values.set_inputs(net, case, shapes)
        net.forward()
        if case["pause"]:
            before, after = case["pause"]
            net.forward(end=before)
            net.blobs[before].data[...] *= -0.5
            net.forward(start=after)
        for name in watched:
            yield f"{index}/data/{name}", net.blobs[name].data
        if not case["backward"]:
            continue
        for name in case["seeded"]:
            net.blobs[name].diff[...] = values.draw(net.blobs[name].diff.shape, "normal")
        for name, blobs in net.params.items():
            if name.startswith(OVERWRITING):
                blobs[0].diff[...] = 0
        if case["pause"]:
            net.backward(end=after)
            net.blobs[before].diff[...] *= 2
            net.backward(start=before)
        else:
            net.backward()
        for name in case["differentiated"]:
            if name in watched or name in shapes:
                yield f"{index}/diff/{name}", net.blobs[name].diff
        yield from _params(net, f"{index}/gradient", "diff")
    if case["phase"] == "TRAIN" and case["positive"]:  # BatchNorm's statistics have moved.
        yield from _params(net, "end/weights", "data")


def _train(solver, case, values):
    values.set_weights(solver.net, case)
    for shapes in case["passes"]:
        values.set_inputs(solver.net, case, shapes)
        solver.step(1)
    yield from _params(solver.net, "end/update", "diff")
    yield from _params(solver.net, "end/weights", "data")


def _params(net, prefix, attribute):
    for name, blobs in net.params.items():
        for index, blob in enumerate(blobs):
            yield f"{prefix}/{name}.{index}", getattr(blob, attribute)


def _record(caffe, case, path):
    """Save the results and, under "kink/", how far each is from linear in a tiny nudge.

    That is large only where a ReLU input or a pooling gap is that close to a tie, or where the
    result is mostly rounding error.
    """
    results = play(caffe, case)
    up, down = play(caffe, case, NUDGE), play(caffe, case, -NUDGE)
    kinks = {
        "kink/" + key: np.abs(up[key] + down[key] - 2 * value).max() if value.size else 0
        for key, value in results.items()
    }
    np.savez(str(path), **results, **kinks)


def main(cases_path, folder):
    os.environ.update(GLOG_minloglevel="2", OPENBLAS_NUM_THREADS="1")
    import caffe

    for index, case in enumerate(json.loads(Path(cases_path).read_text())):
        if os.fork() == 0:  # A failed check aborts the process, and leaves only a log.
            with Path(folder, f"{index}.log").open("w") as log:
                os.dup2(log.fileno(), 2)
            _record(caffe, case, Path(folder, f"{index}.npz"))
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A whole `protolint run`, from start-up to the snapshot, with data loading and tests."""

import numpy as np

from benchmarks import nets
from benchmarks.harness import PROTOLINT, SOLVER, Bench, Comparison

# The net, the stored size of its images, their transformation, and the number of steps.
_CASES: dict[str, tuple[nets.Model, int, nets.Fields, int]] = {
    "lenet": (nets.lenet(64), 28, {}, 500),
    "cifar-quick": (nets.cifar(100), 40, {"crop_size": 32, "mirror": True, "mean_value": 128}, 80),
}


def run(bench: Bench) -> None:
    caffe = bench.caffe_prefix
    table = Comparison("Run", "ms", ["Caffe"] if caffe else [])
    for name in filter(bench.wants, _CASES):
        model, size, transform, steps = _CASES[name]
        solver = _write_project(bench, name, model, size, transform, steps)
        times = {"protolint": bench.time_command(*PROTOLINT, "run", solver, repeats=1)}
        if caffe:
            times["Caffe"] = bench.time_command(
                caffe / "bin/caffe", "train", "-solver", solver, repeats=1
            )
        table.add(f"{name}, {steps} steps", times)


def _write_project(
    bench: Bench, name: str, model: nets.Model, size: int, transform: nets.Fields, steps: int
) -> str:
    batch, channels, *_ = model.inputs["data"]
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (5000, channels, size, size), np.uint8)
    np.savez(bench.folder / "data.npz", images=images, labels=random.integers(0, 10, len(images)))
    bench.time_command(*PROTOLINT, "dataset", "data.npz", "-o", name, repeats=1)
    data = {
        "name": "data",
        "type": "Data",
        "top": ["data", "label"],
        "transform_param": {"scale": 1 / 256, **transform},
        "data_param": {"source": name, "backend": "LMDB", "batch_size": batch},
    }
    net = nets.text_format({"layer": data}) + "\n" + model.prototxt(inputs=False)
    (bench.folder / f"{name}.prototxt").write_text(net)
    schedule = {"max_iter": steps, "display": steps // 5, "test_interval": steps}
    files = {"net": f"{name}.prototxt", "snapshot_prefix": name, "solver_mode": "CPU"}
    solver = f"{name}-solver.prototxt"
    fields = {**files, **SOLVER, **schedule, "test_iter": steps // 10}
    (bench.folder / solver).write_text(nets.text_format(fields))
    return solver

"""The other commands, from start-up to exit."""

import sys

import numpy as np

from benchmarks import nets
from benchmarks.harness import PROTOLINT, Bench, Comparison, number, print_heading, print_row

_LOAD = "import {} as caffe; net = caffe.Net('large.prototxt', caffe.TEST{})"


def run(bench: Bench) -> None:
    model = nets.resnet(8, 224, bottleneck=True)
    print_heading("Command", "ms")
    for command in filter(bench.wants, ("shapes", "fmt", "upgrade", "graph")):
        (bench.folder / "net.prototxt").write_text(model.prototxt())
        time = bench.time_command(*PROTOLINT, command, "net.prototxt")
        print_row(f"{command}, {len(model.layers)} layers", number(time))
    if bench.wants("dataset"):
        images = np.random.default_rng(0).integers(0, 256, (50_000, 3, 32, 32), np.uint8)
        np.savez(bench.folder / "data.npz", images=images, labels=np.arange(len(images)) % 10)
        time = bench.time_command(*PROTOLINT, "dataset", "data.npz", "-o", "lmdb", repeats=1)
        print_row("dataset, 50,000 x 3x32x32", number(time))
    if bench.wants("load"):
        _load_weights(bench)


def _load_weights(bench: Bench) -> None:
    model = nets.Model(1, 25_000)
    model.dense(5_000)
    (bench.folder / "large.prototxt").write_text(model.prototxt())
    save = _LOAD.format("protolint.runtime", "") + "; net.save('large.caffemodel')"
    bench.time_command(sys.executable, "-c", save, repeats=1)
    modules = {"protolint": "protolint.runtime", "Caffe": "caffe"}
    times = {
        peer: bench.time_command(
            python, "-c", _LOAD.format(modules[peer], ", weights='large.caffemodel'")
        )
        for peer, python in bench.pythons.items()
        if peer in modules
    }
    Comparison("From Python", "ms", list(times)).add("load 500 MB of weights", times)

"""Checking: from a cold start, in a running process, and over a folder."""

import statistics
import time
from pathlib import Path

from google.protobuf import text_format

import protolint
from benchmarks import nets
from benchmarks.harness import PROTOLINT, Bench, Comparison
from protolint.schema.binary import binary_class


def run(bench: Bench) -> None:
    for row, measure in (("cold", _cold), ("warm", _warm), ("folder", _folder)):
        if bench.wants(row):
            measure(bench)


def _cold(bench: Bench) -> None:
    (bench.folder / "net.prototxt").write_text(nets.inception(10).deployed().prototxt())
    times = {"protolint": bench.time_command(*PROTOLINT, "check", "net.prototxt", repeats=9)}
    if python := bench.pythons.get("Caffe"):
        load = "import caffe; caffe.Net('net.prototxt', caffe.TEST)"
        times["Caffe"] = bench.time_command(python, "-c", load, repeats=9)
    Comparison("Cold start", "ms", list(times)).add("Inception", times)


def _warm(bench: Bench) -> None:
    """Each text is new to both programs. protobuf only parses it."""
    times: dict[str, list[float]] = {"protolint": [], "protobuf": []}
    for variant in range(15):
        path = write_deep_net(bench.folder, variant, 96)
        text = path.read_text()
        began = time.perf_counter()
        protolint.check(path)
        checked = time.perf_counter()
        text_format.Parse(text, binary_class("NetParameter")())
        times["protolint"].append(1000 * (checked - began))
        times["protobuf"].append(1000 * (time.perf_counter() - checked))
    medians = {peer: statistics.median(each) for peer, each in times.items()}
    row = f"{text.count('layer {')} layers, {len(text) // 1000} KB"
    Comparison("In a running process", "ms", list(times)).add(row, medians)


def _folder(bench: Bench) -> None:
    folder = bench.folder / "nets"
    folder.mkdir()
    for variant in range(600):
        write_deep_net(folder, variant, 1 + variant % 30)
    check = [*PROTOLINT, "check", "--fail-on", "error", "nets"]
    times = {
        "protolint": bench.time_command(*check),
        "one process": bench.time_command(*check, "--jobs", "1"),
    }
    Comparison("A folder", "ms", list(times)).add("600 nets", times)


def write_deep_net(folder: Path, variant: int, blocks: int) -> Path:
    model = nets.Model(1 + variant, 16, 32, 32)
    for _ in range(blocks):
        shortcut = model.top
        model.normed(16 + variant, 3)
        model.add("Eltwise", model.conv(16, 1, relu=False), shortcut)
        model.relu()
    path = folder / f"net{variant}.prototxt"
    # Names of its own, so that nothing is remembered from the last net.
    text = model.classify(10, pooled=True).prototxt()
    for field in ("name", "bottom", "top"):
        text = text.replace(f'{field}: "', f'{field}: "{variant}')
    path.write_text(text)
    return path

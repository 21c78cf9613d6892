"""Hold protolint's verdicts and shapes against real Caffe's, on generated nets.

CAFFE_PREFIX=/path/to/caffe python -m tests.graph.generator.compare --count 5000
CAFFE_PREFIX=/path/to/caffe python -m tests.graph.generator.compare --record
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from protolint.analysis import analyze_source
from protolint.errors import ProtolintError
from protolint.graph.model import State
from protolint.options import Options
from protolint.runtime.data.probe import require_shapes
from protolint.source import Source
from tests.graph.generator.datasets import write_datasets
from tests.graph.generator.nets import generate

HERE = Path(__file__).parent
RECORDING = HERE / "recording.jsonl"
EDGE_CASES = HERE / "edge_cases.txt"
RECORDED_SEEDS = range(200)
AGREEMENTS = ("both load, with equal shapes", "both reject")


def case_of(text, state):
    return {"net": text, "phase": state.phase, "stages": sorted(state.stages), "level": state.level}


def analysis_of(case):
    """None if the data cannot be read."""
    state = State(case["phase"], frozenset(case["stages"]), case["level"])
    options = Options(dialect="bvlc", probe=require_shapes)
    try:
        return analyze_source(Source("net.prototxt", case["net"]), options, state, "net")
    except ProtolintError:
        return None


def outcome(case, caffe):
    """One of AGREEMENTS, a known difference, or a text that starts with DISAGREE."""
    analysis = analysis_of(case)
    errors = analysis.errors if analysis else ["the data cannot be read"]
    failure = caffe.get("failure", "")
    if re.search(r'"(Clip|Swish)"|clip_param|round_mode', case["net"]):
        return "not judged: uses what only master has"
    if not caffe["reached"]:
        if errors:
            return "both reject"
        if re.search(r"bad_alloc|MemoryError|allocation of size|signal 14", failure):
            return "not judged: Caffe ran out of memory or time"
        if "legacy accessors" in failure and _fills_over_four_axes(analysis.graphs[0]):
            return "we follow master: 1.0's fillers abort on more than four axes"
        return f"DISAGREE: we accept; Caffe says {failure}"
    if errors:
        unrunnable = re.search("MemoryDataLayer needs|Not Implemented", failure)
        if unrunnable and caffe["reached"] == "load":
            return "not judged: we reject; Caffe loads it, but cannot run another of its layers"
        if caffe["reached"] != "backward":
            return "we reject; Caffe loads it, and aborts in the first pass"
        if any(0 in shape for shape in caffe["blobs"].values()):
            return "we reject an empty blob, which Caffe happens not to touch"
        if re.search(r"(pad|pad_h|pad_w|dilation): 2147483647", case["net"]):
            return "we reject a size that overflows in Caffe, which is undefined"
        if "cannot fill a blob with no axes" in str(errors[0]):
            return "we follow master: its fillers abort on a blob with no axes"
        return f"DISAGREE: Caffe runs it; we say {errors[0]}"
    return _shape_difference(analysis.graphs[0], caffe) or AGREEMENTS[0]


def _fills_over_four_axes(graph):
    fills = [(p.slot.filler, p.shape) for layer in graph.layers for p in layer.params]
    for layer in graph.layers:
        if layer.type == "DummyData":
            fills += zip(layer.spec.fillers, layer.spec.shapes, strict=True)
    kinds = ("xavier", "msra", "positive_unitball")
    return any(filler and filler.type in kinds and len(shape) > 4 for filler, shape in fills)


def _shape_difference(graph, caffe):
    ours = {
        "blobs": {
            name: None if shape is None else list(shape) for name, shape in graph.blobs.items()
        },
        "params": [list(shape) for layer in graph.layers for shape in layer.param_shapes],
    }
    if not graph.net.force_backward:  # Caffe logs the flags before it forces them.
        names = [layer.name for layer in graph.layers if layer.needs_backward]
        ours["backward"] = [name for name in names if re.fullmatch(r"l\d+", name)]
    for key, value in ours.items():
        if value != caffe[key]:
            return f"DISAGREE: our {key} are {value}; Caffe's are {caffe[key]}"
    return None


def ask_caffe(cases):
    """Caffe also runs the nets that we reject, to show whether loading them was any use."""
    analyses = map(analysis_of, cases)
    requests = [
        json.dumps({**case, "run": analysis is None or bool(analysis.errors)})
        for case, analysis in zip(cases, analyses, strict=True)
    ]
    command = [Path(os.environ["CAFFE_PREFIX"], "bin", "python"), HERE / "ask_caffe.py"]
    output = subprocess.check_output(command, input="\n".join(requests), text=True)
    return [json.loads(line) for line in output.splitlines()]


def edge_cases():
    """Nets on which protolint once differed from Caffe, or easily could."""
    texts = EDGE_CASES.read_text().split("\n\n")
    return [case_of(text.strip() + "\n", State("TRAIN")) for text in texts]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--record", action="store_true", help="write the tests' recording")
    args = parser.parse_args()
    seeds = RECORDED_SEEDS if args.record else range(args.first_seed, args.first_seed + args.count)
    tally = Counter()
    with TemporaryDirectory() as folder, chdir(folder):
        write_datasets(Path(folder))
        cases = [case_of(*generate(seed)) for seed in seeds] + edge_cases() * args.record
        answers = ask_caffe(cases)
        for case, caffe in zip(cases, answers, strict=True):
            result = outcome(case, caffe)
            tally[result.partition(":")[0] if result.startswith("DISAGREE") else result] += 1
            if result.startswith("DISAGREE"):
                print(
                    f"# {case['phase']} {case['stages']} {case['level']}: {result}\n{case['net']}"
                )
    if args.record:
        pairs = zip(cases, answers, strict=True)
        lines = (
            json.dumps({**case, "caffe": caffe}, separators=(",", ":")) for case, caffe in pairs
        )
        RECORDING.write_text("\n".join(lines) + "\n")
    for result, count in tally.most_common():
        print(f"{count:6}  {result}")
    return "DISAGREE" in tally


if __name__ == "__main__":
    sys.exit(main())

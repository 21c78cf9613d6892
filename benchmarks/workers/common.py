"""The workers' side of the protocol. Caffe's Python is 3.6, so this keeps to its syntax."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


def serve(measure: Any) -> None:
    print(json.dumps("ready"), flush=True)
    for line in sys.stdin:
        print(json.dumps(measure(json.loads(line))), flush=True)


def draw_inputs(job: Any) -> Any:
    random = np.random.RandomState(0)
    low = 0.01 if "Log" in job["layers"][0]["type"] else -1  # Those layers take logarithms.
    arrays = {}
    for name, shape in job["inputs"].items():
        bound = job["classes"].get(name)
        values = random.randint(0, bound, shape) if bound else random.uniform(low, 1, shape)
        arrays[name] = values.astype(np.float32)
    return arrays


def median_ms(call: Any, seconds: float) -> float:
    """The first call warms up. Two more follow, or one that takes over a second, and as many
    more as time allows.
    """
    call()
    times = []
    while (len(times) < 2 and sum(times) < 1) or sum(times) < seconds:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median_low(times)


def restart_peak() -> None:
    """An earlier peak, such as that of drawing the inputs, would hide as much growth."""
    Path("/proc/self/clear_refs").write_text("5")


def peak_mb() -> float:
    status = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

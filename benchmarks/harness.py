"""What the sections share: the peers' processes, clocks and tables."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from benchmarks.nets import Fields, Model, text_format

WORKERS = Path(__file__).with_name("workers")
SOLVER = {"base_lr": 1e-4, "momentum": 0.9, "weight_decay": 5e-4, "lr_policy": "fixed"}
PROTOLINT = [sys.executable, "-m", "protolint"]


class Worker:
    """A peer in its own interpreter, which answers each job with a line of JSON."""

    def __init__(self, process: "subprocess.Popen[str]", log: IO[str]) -> None:
        self._process = process
        self._log = log
        self._answer()  # Its imports must not disturb another's timing.

    def ask(self, job: Fields) -> Any:
        print(json.dumps(job), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        assert self._process.stdout
        if answer := self._process.stdout.readline():
            return json.loads(answer)
        self._log.seek(0)
        sys.exit(f"{self._process.args!r} failed:\n{self._log.read()[-2000:]}")


@dataclass
class Bench:
    """One run's settings. A section is a module with a docstring and `run(bench)`."""

    folder: Path  # For scratch files.
    threads: int
    seconds: float  # How long to repeat each measurement.
    only: Sequence[str]  # The rows to run, or all.
    caffe_prefix: Path | None
    pythons: Mapping[str, str]  # The interpreter of each peer that is present.
    _logs: int = field(default=0, init=False)

    def wants(self, row: str) -> bool:
        return not self.only or row in self.only

    def environment(self) -> dict[str, str]:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(self.threads))
        return {**os.environ, **threads}

    @contextmanager
    def workers(self, *peers: str) -> Iterator[dict[str, Worker]]:
        """protolint, and those of the peers that are present."""
        with ExitStack() as stack:
            yield {
                peer: self._start(peer, stack)
                for peer in ("protolint", *peers)
                if peer in self.pythons
            }

    def job(self, model: Model, task: str, **options: Any) -> Fields:
        """Write a model's files. The task is "train", "forward" or "layer"."""
        net, solver = self.folder / "net.prototxt", self.folder / "solver.prototxt"
        net.write_text(("force_backward: true\n" if task == "layer" else "") + model.prototxt())
        solver.write_text(text_format({"net": str(net), **SOLVER, "max_iter": 10**6}))
        files = {"net": str(net), "solver": str(solver), "weights": None}
        settings = {"task": task, "seconds": self.seconds, "threads": self.threads}
        return {**vars(model), **files, **settings, "options": {}, **options}

    def time_command(self, *command: str | Path, repeats: int = 3) -> float:
        """The median wall time in milliseconds, in the scratch folder."""
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            done = subprocess.run(
                command, cwd=self.folder, env=self.environment(), capture_output=True, text=True
            )
            times.append(time.perf_counter() - began)
            if done.returncode:
                sys.exit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return 1000 * statistics.median(times)

    def _start(self, peer: str, stack: ExitStack) -> Worker:
        self._logs += 1
        log = stack.enter_context((self.folder / f"{self._logs}.log").open("w+"))
        script = {"PyTorch": "pytorch.py", "OpenCV": "opencv.py"}.get(peer, "pycaffe.py")
        process = subprocess.Popen(
            [self.pythons[peer], WORKERS / script, peer],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=self.environment(),
            text=True,
        )
        return Worker(stack.enter_context(process), log)


class Comparison:
    """A Markdown table of our figure, each peer's, and the peer's divided by ours."""

    def __init__(self, heading: str, unit: str, peers: Sequence[str]) -> None:
        self._ratios: dict[str, list[float]] = {peer: [] for peer in peers if peer != "protolint"}
        columns = [column for peer in self._ratios for column in (f"{peer}, {unit}", "ratio")]
        print_heading(heading, f"protolint, {unit}", *columns)

    def add(self, name: str, figures: Mapping[str, float | None]) -> None:
        ours = figures["protolint"]
        assert ours
        cells = [number(ours)]
        for peer, ratios in self._ratios.items():
            if theirs := figures.get(peer):
                ratios.append(theirs / ours)
            cells += [number(theirs), f"{theirs / ours:.2f}"] if theirs else ["", ""]
        print_row(name, *cells)

    def add_mean(self) -> None:
        means = [f"{statistics.geometric_mean(r):.2f}" if r else "" for r in self._ratios.values()]
        print_row("geometric mean", "", *(cell for mean in means for cell in ("", mean)))


def number(value: float) -> str:
    return f"{value:,.{(value < 100) + (value < 10) + (value < 0.1)}f}"


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row("---", *["---:"] * (len(cells) - 1))


def print_row(name: str, *cells: str) -> None:
    print(f"| {name:<28} | {' | '.join(f'{cell:>13}' for cell in cells)} |", flush=True)

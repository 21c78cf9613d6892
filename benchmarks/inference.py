"""A forward pass."""

from benchmarks.harness import Bench, Comparison
from benchmarks.nets import INFERENCE


def run(bench: Bench) -> None:
    weights = str(bench.folder / "net.caffemodel")  # protolint writes it, and the peers read it.
    with bench.workers("Caffe", "OpenCV") as workers:
        for batch in (1, 32):
            table = Comparison("Net and input", "ms", list(workers))
            for name in filter(bench.wants, INFERENCE):
                model = INFERENCE[name](batch).deployed()
                job = bench.job(model, "forward", weights=weights)
                times = {peer: worker.ask(job)["ms"] for peer, worker in workers.items()}
                table.add(f"{name}, {model.input_text}", times)
            table.add_mean()

"""A training step: forward, backward and update."""

from benchmarks.harness import Bench, Comparison
from benchmarks.nets import TRAINING


def run(bench: Bench) -> None:
    with bench.workers("Caffe", "PyTorch") as workers:
        table = Comparison("Net and input", "ms", list(workers))
        for name in filter(bench.wants, TRAINING):
            model = TRAINING[name]()
            job = bench.job(model, "train")
            times = {peer: worker.ask(job).get("ms") for peer, worker in workers.items()}
            table.add(f"{name}, {model.input_text}", times)
        table.add_mean()

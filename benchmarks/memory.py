"""Peak memory, beyond that of the imported library."""

from benchmarks.harness import Bench, Comparison
from benchmarks.nets import INFERENCE, TRAINING, Model


def run(bench: Bench) -> None:
    peers = [peer for peer in ("Caffe",) if peer in bench.pythons]
    table = Comparison("Training", "MB", peers)
    for name in filter(bench.wants, ("alexnet", "vgg", "resnet-50", "inception")):
        _compare(bench, table, name, TRAINING[name](), "train")
    table = Comparison("Inference", "MB", peers)
    for name in filter(bench.wants, INFERENCE):
        _compare(bench, table, name, INFERENCE[name](32).deployed(), "forward")


def _compare(bench: Bench, table: Comparison, name: str, model: Model, task: str) -> None:
    """In fresh processes. With `keep=[]`, blob memory is reused as the commands reuse it."""
    job = bench.job(model, task, seconds=0, options={"keep": []})
    with bench.workers("Caffe") as workers:
        peaks = {peer: worker.ask(job)["mb"] for peer, worker in workers.items()}
    table.add(f"{name}, {model.input_text}", peaks)

"""Ten times the layers, or the batch."""

from collections.abc import Callable

from benchmarks import nets
from benchmarks.harness import Bench, number, print_heading, print_row


def _deep(blocks: int) -> nets.Model:
    net = nets.Model(16, 16, 16, 16)
    for _ in range(blocks):
        net.add("Eltwise", net.top, net.normed(16, 3))
    return net.classify(10, pooled=True)


_CASES: dict[str, tuple[Callable[[int], nets.Model], int]] = {
    "residual blocks": (_deep, 20),
    "batch of lenet": (nets.lenet, 64),
    "batch of cifar-quick": (nets.cifar, 50),
    "batch of odd": (nets.odd, 20),
}


def run(bench: Bench) -> None:
    print_heading("Training step", "small, ms", "10x, ms", "factor")
    with bench.workers() as workers:
        for name, (build, size) in _CASES.items():
            jobs = (bench.job(build(n), "train", options={"keep": []}) for n in (size, 10 * size))
            small, large = (workers["protolint"].ask(job)["ms"] for job in jobs)
            print_row(f"{name}, {size}", number(small), number(large), f"{large / small:.1f}")

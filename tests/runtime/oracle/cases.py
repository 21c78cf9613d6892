"""The seeded generator: `draw_case(family, seed)` for each of FAMILIES."""

import random
from functools import partial

from tests.runtime.oracle import loss_cases  # noqa: F401  It adds to LAYERS.
from tests.runtime.oracle.builder import Builder, render
from tests.runtime.oracle.layer_cases import LAYERS
from tests.runtime.oracle.net_cases import large_layer, whole_net

FAMILIES = {
    **LAYERS,
    "net": whole_net,
    "training": partial(whole_net, training=True),
    "large": large_layer,
}
TRAINING_STEPS = 4


def draw_case(family, seed):
    name = f"{family}-{seed}"
    choices = random.Random(f"passes of {name}")
    net = _build(family, name, choices.choice([1, 2, 3, 4, 5, 7]), 0)
    if family == "training":
        return net.case(name, seed, [net.shapes] * TRAINING_STEPS, _solver(choices, net.batch))
    # A second pass shows what accumulates, what is carried over and what went stale.
    resized = _build(family, name, choices.randint(1, 6), choices.randint(0, 3))
    reshapes = resized.layers == net.layers and net.resizable
    passes = [net.shapes, resized.shapes if reshapes and choices.random() < 0.5 else net.shapes]
    handling = {"edits_weights": choices.random() < 0.5}
    # In Caffe a Flatten swaps its blobs' memory during a pass, which leaves held arrays behind.
    if family == "net" and all(layer["type"] != "Flatten" for layer in net.layers):
        handling["holds_arrays"] = passes[0] == passes[1] and choices.random() < 0.4
        if choices.random() < 0.3:
            handling["pause"] = choices.choice([*net.pauses()] or [None])
    return net.case(name, seed, passes, **handling)


def _build(family, name, batch, growth):
    net = Builder(name, batch, growth)
    FAMILIES[family](net)
    return net


def _solver(choices, batch):
    return render(
        {
            "base_lr": 0.02,
            "lr_policy": "inv",
            "gamma": 0.1,
            "power": 0.75,
            "momentum": choices.choice([0, 0.9]),
            "weight_decay": choices.choice([0, 0.01]),
            "iter_size": choices.choice([1, 1, 2]) if batch > 1 else 1,  # See OVERWRITING.
            "clip_gradients": choices.choice([None, None, 1]),
            "solver_mode": "CPU",
        }
    )

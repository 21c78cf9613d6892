"""The learning rate at each iteration."""

from collections.abc import Callable
from typing import Any

import numpy as np

# The share of `base_lr`, given the solver, its gamma, the iteration and the cuts so far.
POLICIES: dict[str, Callable[[Any, np.float64, int, int], Any]] = {
    "fixed": lambda param, gamma, i, step: 1,
    "step": lambda param, gamma, i, step: gamma**step,
    "multistep": lambda param, gamma, i, step: gamma**step,
    "exp": lambda param, gamma, i, step: gamma**i,
    "inv": lambda param, gamma, i, step: (1 + gamma * i) ** -param.power,
    "poly": lambda param, gamma, i, step: (1 - np.divide(i, param.max_iter)) ** param.power,
    "sigmoid": lambda param, gamma, i, step: 1 / (1 + np.exp(-gamma * (i - param.stepsize))),
}


def advance_step(param: Any, iteration: int, step: int) -> int:
    """How many times the rate has been cut. `multistep` cuts it at most once an iteration."""
    if param.lr_policy == "step":
        return int(iteration // param.stepsize)
    if param.lr_policy == "multistep" and step < len(param.stepvalue):
        return step + int(iteration >= param.stepvalue[step])
    return step


def learning_rate(param: Any, iteration: int, step: int) -> float:
    # As floats of Caffe's width: over 100,000 iterations, gamma's rounding reaches the rate.
    gamma = np.float64(np.float32(param.gamma))
    with np.errstate(all="ignore"):
        return float(param.base_lr * POLICIES[param.lr_policy](param, gamma, iteration, step))

"""The learning rate at each iteration."""

from typing import Any

import numpy as np


def advance_step(param: Any, iteration: int, step: int) -> int:
    """How many times the rate has been cut. `multistep` cuts it at most once an iteration."""
    if param.lr_policy == "step":
        return int(iteration // param.stepsize)
    if param.lr_policy == "multistep" and step < len(param.stepvalue):
        return step + int(iteration >= param.stepvalue[step])
    return step


def learning_rate(param: Any, iteration: int, step: int) -> float:
    # As floats of Caffe's width: over 100,000 iterations, gamma's rounding reaches the rate.
    gamma, power = np.float64(np.float32(param.gamma)), np.float64(np.float32(param.power))
    policies = {
        "fixed": lambda: 1.0,
        "step": lambda: gamma**step,
        "multistep": lambda: gamma**step,
        "exp": lambda: gamma**iteration,
        "inv": lambda: (1 + gamma * iteration) ** -power,
        "poly": lambda: (1 - np.divide(iteration, param.max_iter)) ** power,
        "sigmoid": lambda: 1 / (1 + np.exp(-gamma * (iteration - param.stepsize))),
    }
    with np.errstate(all="ignore"):
        return float(param.base_lr * policies[param.lr_policy]())  # type: ignore[no-untyped-call]

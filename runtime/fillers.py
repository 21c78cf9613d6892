"""Caffe's fillers: the first values of parameters, and the tops of DummyData."""

import math
from collections.abc import Callable

import numpy as np

from protolint.schema.message import Message

from .arrays import Array

Random = np.random.Generator


def fill(filler: Message, out: Array, random: Random) -> Array:
    """Fill an array as a FillerParameter says. The layer's spec has checked that."""
    _FILLERS[filler.type](out, filler, random)
    return out


def _constant(out: Array, filler: Message, random: Random) -> None:
    out.fill(filler.value)


def _uniform(out: Array, filler: Message, random: Random) -> None:
    _draw_uniform(out, filler.min, filler.max, random)


def _gaussian(out: Array, filler: Message, random: Random) -> None:
    _draw_normal(out, filler.mean, filler.std, random)
    if filler.sparse >= 0:
        out *= random.random(out.shape, np.float32) < filler.sparse / len(out)


def _positive_unitball(out: Array, filler: Message, random: Random) -> None:
    random.random(dtype=np.float32, out=out)
    np.subtract(1, out, out=out)  # From (0, 1], so that no row sums to zero.
    out /= out.sum(axis=tuple(range(1, out.ndim)), keepdims=True)


def _xavier(out: Array, filler: Message, random: Random) -> None:
    limit = math.sqrt(3 / _fan(out, filler))
    _draw_uniform(out, -limit, limit, random)


def _msra(out: Array, filler: Message, random: Random) -> None:
    _draw_normal(out, 0, math.sqrt(2 / _fan(out, filler)), random)


def _bilinear(out: Array, filler: Message, random: Random) -> None:
    size = out.shape[-1]
    ramp = 1 - abs(np.arange(size) - (size - 1) / 2) / math.ceil(size / 2)
    out[...] = np.outer(ramp, ramp)


def _fan(out: Array, filler: Message) -> float:
    """Caffe reads both fans off the stored shape, whatever the layer's type, group or transpose."""
    outputs, inputs = (*out.shape, 1, 1)[:2]
    fan_in, fan_out = out.size / outputs, out.size / inputs
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    return fans[filler.variance_norm]


def _draw_uniform(out: Array, low: float, high: float, random: Random) -> None:
    random.random(dtype=np.float32, out=out)
    out *= high - low
    out += low


def _draw_normal(out: Array, mean: float, deviation: float, random: Random) -> None:
    random.standard_normal(dtype=np.float32, out=out)
    out *= deviation
    out += mean


_FILLERS: dict[str, Callable[[Array, Message, Random], None]] = {
    "constant": _constant,
    "uniform": _uniform,
    "gaussian": _gaussian,
    "positive_unitball": _positive_unitball,
    "xavier": _xavier,
    "msra": _msra,
    "bilinear": _bilinear,
}

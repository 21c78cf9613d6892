"""From summed gradients to new weights: clip, average, decay, then the solver's rule."""

import logging
from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from protolint.errors import ProtolintError
from protolint.report.numbers import short_bytes

from ..arrays import Array, aligned_zeros, empty
from ..engine.memory import memory_limit
from ..net import Net
from .rules import Rule

log = logging.getLogger(__name__)


class Updater:
    def __init__(self, net: Net, param: Any, rule: type[Rule]) -> None:
        self.rule = rule
        self._net = net
        self._param = param
        values = sum(blob.count for blob in net.learnable_params if blob.learns)
        needed = 4 * values * (2 + len(rule.squares))
        if needed > memory_limit():
            raise ProtolintError(
                f"{net.graph.net.origin.path}: its weights, gradients and {rule.type} history "
                f"need {short_bytes(needed)} of memory, which this machine does not have"
            )
        # In Caffe's order: every parameter's first array, then every parameter's second.
        self.history = [
            aligned_zeros(blob.shape) for _ in rule.squares for blob in net.learnable_params
        ]
        self._moving = self._find_moving()

    def set_history(self, arrays: Sequence[Array]) -> None:
        for array, values in zip(self.history, arrays, strict=True):
            array[...] = values
        self._moving = self._find_moving()

    def apply(self, iteration: int, rate: float) -> None:
        """Leaves the step that was taken in each `diff`, as Caffe does."""
        param, blobs = self._param, self._net.learnable_params
        rule = self.rule(param, iteration)
        scale = self._clipping() / param.iter_size
        is_l1 = param.regularization_type == "L1"
        flat = [array.reshape(-1) for array in self.history]

        def update(index: int, span: slice, weights: Array, gradient: Array) -> None:
            blob, spare = blobs[index], empty(weights.shape)
            if scale != 1:
                gradient *= scale
            if decay := param.weight_decay * blob.decay_mult:
                pull = np.sign(weights, out=spare) if is_l1 else weights
                gradient += np.multiply(pull, decay, out=spare)
            history = [array[span] for array in flat[index :: len(blobs)]]
            rule.apply(gradient, history, rate * blob.lr_mult, spare)
            weights -= gradient

        self._net.update(update, self._moving)

    def _find_moving(self) -> list[int]:
        """A frozen parameter is skipped, unless it has momentum left or history to keep."""
        blobs = self._net.learnable_params
        tracks_decay = any(self.rule.squares) and self._param.weight_decay
        return [
            index
            for index, blob in enumerate(blobs)
            if blob.learns
            or (tracks_decay and blob.decay_mult)
            or any(array.any() for array in self.history[index :: len(blobs)])
        ]

    def _clipping(self) -> float:
        limit: float = self._param.clip_gradients
        if limit < 0:
            return 1.0
        gradients = [blob.gradient.ravel() for blob in self._net.learnable_params if blob.learns]
        norm = sqrt(sum(float(np.vdot(gradient, gradient)) for gradient in gradients))
        if not norm > limit:
            return 1.0
        log.info(
            "Gradient clipping: scaling down gradients (L2 norm %g > %g) by scale factor %g",
            *(norm, limit, limit / norm),
        )
        return limit / norm

"""From summed gradients to new weights: clip, average, decay, then the solver's rule."""

import logging
from collections.abc import Sequence
from math import sqrt
from operator import attrgetter
from typing import Any

import numpy as np

from protolint.errors import ProtolintError
from protolint.report.numbers import short_bytes

from ..arrays import Arena, Array, aligned_zeros, empty
from ..engine.memory import memory_limit
from ..net import Net
from ..tape import Phase, Tape, do
from ..threads import aligned_spans, balanced, for_each
from .rules import Rule, add_multiple, scale

log = logging.getLogger(__name__)

_BLOCK = 70_000  # Elements that stay in the cache through all of a rule's passes.
_CALLS = 10_000  # Elements that take as long as the calls for one block.
_SETTINGS = attrgetter("weight_decay", "regularization_type", "clip_gradients", "iter_size")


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
        # What changes between repeats of the tape: the gradients' factor, then each blob's rate.
        self._factors = np.ones(1 + len(net.learnable_params), np.float32)
        self._arenas = [Arena(smallest=1) for _ in range(net.threads)]
        self._phases: list[Phase] = []
        self._recorded: object = None  # The settings under which the tape was made.

    def set_history(self, arrays: Sequence[Array]) -> None:
        for index in self._moving:  # It may be deferred to the history.
            self._net.learnable_params[index].settle_gradient()
        for array, values in zip(self.history, arrays, strict=True):
            array[...] = values
        self._moving = self._find_moving()

    def apply(self, iteration: int, rate: float) -> None:
        """Leaves the step that was taken in each `diff`, as Caffe does."""
        param, blobs, team = self._param, self._net.learnable_params, self._net.team
        rule = self.rule(param)
        moving = [blobs[index] for index in self._moving]
        for blob in moving:
            blob.settle_gradient()
            blob.touch()
        with team.working():
            self._factors[0] = self._clipping() / param.iter_size
            rate *= rule.correction(iteration)
            self._factors[1:] = [rate * blob.lr_mult for blob in blobs]
            settings = _SETTINGS(param), vars(rule), [(b.binding, b.decay_mult) for b in moving]
            if settings == self._recorded:
                team.repeat(self._phases)
            else:
                lasting = [self._factors, *self.history, *(a for b in moving for a in b.arrays())]
                tape = Tape(self._arenas, self._arenas, lasting)
                with tape.lanes[0].noting():
                    self._update(rule)
                assert tape.is_kept
                self._phases, self._recorded = tape.finish(), settings
        if rule.step_is_history:
            for index in self._moving:
                blobs[index].defer_gradient(self.history[index])

    def _update(self, rule: Rule) -> None:
        param, blobs = self._param, self._net.learnable_params

        def update(index: int, span: slice) -> None:
            blob = blobs[index]
            arrays = blob.value, blob.gradient, *self.history[index :: len(blobs)]
            weights, gradient, *history = (array.reshape(-1)[span] for array in arrays)
            if param.clip_gradients >= 0 or param.iter_size != 1:
                scale(gradient, self._factors[0, ...])
            if decay := param.weight_decay * blob.decay_mult:
                is_l1 = param.regularization_type == "L1"
                pull = do(np.sign, weights, out=empty(weights.shape)) if is_l1 else weights
                # A gradient that is left as it is need not be written back to the memory.
                total = empty(weights.shape) if rule.step_is_history else gradient
                gradient = add_multiple(gradient, pull, decay, total)
            rule.apply(gradient, history, self._factors[1 + index, ...])
            do(np.subtract, weights, history[0] if rule.step_is_history else gradient, out=weights)

        pieces = [
            (index, span)
            for index in self._moving
            for span in aligned_spans(blobs[index].count, -(-blobs[index].count // _BLOCK))
        ]
        passes = [4 * (span.stop - span.start + _CALLS) for _, span in pieces]
        for_each(lambda piece: update(*piece), balanced(pieces, passes))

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

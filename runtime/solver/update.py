"""From summed gradients to new weights: clip, average, decay, then the solver's rule."""

import logging
from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from protolint.errors import ProtolintError
from protolint.report.numbers import short_bytes

from ..arrays import Arena, Array, aligned_zeros, empty, odd_lines, same_view
from ..engine.memory import memory_limit
from ..kernels.gemm import gemm
from ..net import Net
from ..storage import Param
from ..tape import Phase, Tape, do, put
from ..threads import aligned_spans, balanced, for_each
from .rules import Rule

log = logging.getLogger(__name__)

_BLOCK = 40_000  # Elements that stay in the cache through all of a rule's passes.
_CALLS = 10_000  # Elements that take as long as the calls for one block.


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
        self._stacks = [_stack(blob, len(rule.squares)) for blob in net.learnable_params]
        # In Caffe's order: every parameter's first array, then every parameter's second.
        self.history = [
            stack[2 + index].reshape(blob.shape)
            for index in range(len(rule.squares))
            for stack, blob in zip(self._stacks, net.learnable_params, strict=True)
        ]
        self._moving = self._find_moving()
        # What changes between repeats of the tape: each blob's rate, and its rule's `mixture` as
        # the factors of its weights, its gradient and its history.
        self._rates = np.zeros(len(self._stacks), np.float32)
        self._mixtures = np.zeros((len(self._stacks), len(rule(param).mixture(1)), 3), np.float32)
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
            decays = [param.weight_decay * blob.decay_mult for blob in blobs]
            self._set_factors(rule, rate * rule.correction(iteration), decays)
            settings = param.regularization_type, vars(rule), decays, [b.binding for b in moving]
            if settings == self._recorded:
                team.repeat(self._phases)
            else:
                arrays = [array for blob in moving for array in blob.arrays()]
                lasting = [self._rates, self._mixtures, *self._stacks, *arrays]
                tape = Tape(self._arenas, self._arenas, lasting)
                with tape.lanes[0].noting():
                    self._update(rule, decays)
                assert tape.is_kept
                self._phases, self._recorded = tape.finish(), settings
        if rule.step_is_history:
            for index in self._moving:
                blobs[index].defer_gradient(self.history[index])

    def _set_factors(self, rule: Rule, rate: float, decays: list[float]) -> None:
        self._rates[...] = [rate * blob.lr_mult for blob in self._net.learnable_params]
        share = self._clipping() / self._param.iter_size
        for index, (of_total, of_history) in enumerate(rule.mixture(self._rates)):
            weights, gradient, history = self._mixtures[:, index].T
            np.multiply(of_total, decays, out=weights)
            gradient[...], history[...] = of_total * share, of_history

    def _update(self, rule: Rule, decays: list[float]) -> None:
        blobs, is_l1 = self._net.learnable_params, self._param.regularization_type == "L1"

        def update(index: int, span: slice) -> None:
            blob, rows = blobs[index], self._stacks[index][:, span]
            weights, gradient = (array.reshape(-1)[span] for array in (blob.value, blob.gradient))
            terms = rows[: 2 + rule.mixes_history]
            # Weights stay outside if they were held or frozen at first, or are another net's.
            is_stacked = same_view(terms[0], weights) and same_view(terms[1], gradient)
            if not is_stacked or (is_l1 and decays[index]):
                terms = empty(terms.shape)
                do(np.sign if is_l1 else np.positive, weights, out=terms[0])
                for term, source in zip(terms[1:], (gradient, rows[2]), strict=False):
                    put(term, source)
            first = 0 if decays[index] else 1
            mixed = gemm(self._mixtures[index, :, first : len(terms)], terms[first:])
            step = rule.apply(mixed, rows[2:], self._rates[index, ...], gradient)
            do(np.subtract, weights, step, out=weights)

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


def _stack(blob: Param, histories: int) -> Array:
    """Weights, gradient and history as the rows of a matrix, which one product reads together."""
    rows = aligned_zeros((2 + histories, odd_lines(blob.count)))[:, : blob.count]
    if blob.learns:
        blob.move(rows[0], rows[1])
    return rows

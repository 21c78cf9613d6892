"""The training loop, with pycaffe's interface. It logs Caffe's lines at level INFO."""

import copy
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, ClassVar

from protolint.analysis import Analysis
from protolint.errors import ProtolintError
from protolint.graph.weights import WeightMatch

from ..checks.checking import analyze_for_running
from ..data.paths import locate
from ..formats.weights import FilePath, load_weights
from ..net import Net
from ..process import next_seed
from .debug_info import debug_lines
from .group import Group
from .rates import advance_step, learning_rate
from .rules import RULES
from .scores import Scores, average_scores, output_values, score_lines
from .setup import trainable_setup
from .snapshots import Snapshots, weights_for
from .state import SolverState, read_state
from .update import Updater

log = logging.getLogger(__name__)


class DivergedError(ProtolintError):
    """The loss is no longer a number."""


class Request(IntEnum):
    """What the world outside can ask of a running solver. The greater wins."""

    NONE = 0
    SNAPSHOT = 1
    STOP = 2


class Observer:
    """Is told of a run's progress."""

    def stepped(self, iteration: int, loss: float, rate: float) -> None:
        pass

    def displayed(self, iteration: int, scores: Scores) -> None:
        pass

    def tested(self, iteration: int, net_index: int, scores: Scores) -> None:
        pass


class Solver:
    """Trains as a solver file says. Options such as `threads` and `keep` go to each `Net`.

    `weights` replaces the file's own `weights`.
    """

    type: ClassVar[str | None] = None  # A subclass overrides the file's `type`, as in pycaffe.

    def __init__(
        self,
        solver: FilePath | Analysis,
        *,
        weights: Sequence[FilePath] | None = None,
        group: Group | None = None,
        **net_options: Any,
    ) -> None:
        analysis = solver if isinstance(solver, Analysis) else analyze_for_running(solver, "solver")
        setup = trainable_setup(analysis)
        assert setup.train is not None
        self.param: Any = copy.copy(setup.message)  # A copy, as `base_lr` may be assigned to.
        self.iter = 0
        self.observers: list[Observer] = []
        self.poll: Callable[[], Request] = lambda: Request.NONE
        self.stopped_early = False
        self._has_updated = False
        self.restored: Path | None = None  # The weights that `restore` chose.
        self.snapshots = Snapshots(self.param)
        self._group = group = group or Group()
        self._rate_step = 0
        self._callbacks: list[tuple[Callable[[], object], Callable[[], object]]] = []
        self._last_display = 0, 0.0  # Its iteration and time.
        self._losses: deque[float] = deque(maxlen=self.param.average_loss)
        if self.param.snapshot and group.rank == 0:
            self.snapshots.prepare()

        if self.param.random_seed >= 0:
            net_options["seed"] = self.param.random_seed
        elif group.size > 1:
            net_options["seed"] = group.from_first(next_seed())
        if self.param.debug_info:
            net_options["keep"] = None
        self.net = Net(setup.train, rank=group.rank, ranks=group.size, **net_options)
        self._updater = Updater(self.net, self.param, RULES[self.type or self.param.type])
        graphs = filter(None, setup.tests if group.rank == 0 else ())
        self.test_nets = [Net(graph, **net_options) for graph in graphs]
        self.loaded = self._load(self._listed_weights() if weights is None else weights)
        for net in self.test_nets:
            net.share_with(self.net)

    @property
    def lr(self) -> float:
        """The rate of the next update."""
        step = advance_step(self.param, self.iter, self._rate_step)
        return learning_rate(self.param, self.iter, step)

    @property
    def smoothed_loss(self) -> float:
        return sum(self._losses) / max(len(self._losses), 1)

    def add_callback(
        self, on_start: Callable[[], object], on_gradients_ready: Callable[[], object]
    ) -> None:
        self._callbacks.append((on_start, on_gradients_ready))

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    def solve(self, resume_file: FilePath | None = None) -> None:
        """Train up to `max_iter`, and then snapshot and test as Caffe does."""
        param = self.param
        log.info("Solving %s", self.net.graph.net.name)
        log.info("Learning Rate Policy: %s", param.lr_policy)
        if resume_file is not None:
            self.restore(resume_file)
        self.step(param.max_iter - self.iter)
        if not self.stopped_early:
            self._finish()
        if self.stopped_early:
            self.snapshot_once()
        log.info("Optimization stopped early." if self.stopped_early else "Optimization Done.")

    def step(self, iterations: int) -> None:
        param = self.param
        self.stopped_early = False
        self._losses.clear()
        self._last_display = self.iter, time.perf_counter()
        for _ in range(iterations):
            if self._is_due(param.test_interval) and (self.iter or param.test_initialization):
                self.test_all()
            if self.stopped_early:
                break
            self._compute_gradients()
            self.apply_update()
            request = max(self._group.gather(self.poll()))
            if self._is_due(param.snapshot):
                self.snapshot()
            self._obey(request)
            if self.stopped_early:
                break

    def apply_update(self) -> None:
        """Update the weights from the gradients that they have, and count an iteration."""
        step = advance_step(self.param, self.iter, self._rate_step)
        if step != self._rate_step and self.param.lr_policy == "multistep":
            log.info("MultiStep Status: Iteration %d, step = %d", self.iter, step)
        self._rate_step = step
        rate = learning_rate(self.param, self.iter, step)
        if self._is_due(self.param.display):
            log.info("Iteration %d, lr = %g", self.iter, rate)
        self._updater.apply(self.iter, rate)
        self._has_updated = True
        self.iter += 1
        for observer in self.observers:
            observer.stepped(self.iter, self.smoothed_loss, rate)

    def test_all(self) -> None:
        for index, net in enumerate(self.test_nets):
            log.info("Iteration %d, Testing net (#%d)", self.iter, index)
            net.share_with(self.net)
            scores = average_scores(net, self.param.test_iter[index], self._may_go_on_testing)
            if scores is None:
                log.info("Test interrupted.")
                return
            if self.param.test_compute_loss:
                log.info("Test loss: %g", scores.loss)
            self._log_outputs("Test", net, scores)
            for observer in self.observers:
                observer.tested(self.iter, index, scores)

    def snapshot(self) -> None:
        if self._group.rank == 0:
            state = SolverState(self.iter, self._rate_step, "", self._updater.history)
            self.snapshots.write(self.net, state)

    def snapshot_once(self) -> None:
        if not self.snapshots.latest or self.snapshots.latest.iteration != self.iter:
            self.snapshot()

    def restore(self, state_file: FilePath) -> None:
        """Go on from a snapshot, ours or Caffe's."""
        path, param = Path(state_file), self.param
        state = read_state(path, self._updater.rule, self._updater.history)
        self.restored = weights = weights_for(path, state.weights_file)
        log.info("Restoring previous solver status from %s, with the weights %s", path, weights)
        self.loaded = load_weights(self.net, weights)
        self._updater.set_history(state.history)
        self.iter, self._rate_step = state.iteration, state.rate_step
        self.net.seek(self.iter * param.iter_size)
        for net, batches in zip(self.test_nets, param.test_iter, strict=False):
            first_test = 0 if param.test_initialization else param.test_interval
            net.seek(len(range(first_test, self.iter, param.test_interval)) * batches)

    def _finish(self) -> None:
        if self.param.snapshot_after_train:
            self.snapshot_once()
        if self._is_due(self.param.display):
            self._note_loss(self.net.run_forward())
            log.info("Iteration %d, loss = %g", self.iter, self.smoothed_loss)
        if self._is_due(self.param.test_interval):
            self.test_all()

    def _compute_gradients(self) -> None:
        self.net.clear_param_diffs()
        for on_start, _ in self._callbacks:
            on_start()
        loss = 0.0
        for _ in range(self.param.iter_size):
            loss += self.net.forward_backward()
            if self.param.debug_info and self._is_due(self.param.display):
                for line in debug_lines(self.net):
                    log.info("    %s", line)
            if not math.isfinite(loss):
                raise self._diverged(loss)
        self._note_loss(loss / self.param.iter_size)
        if self._is_due(self.param.display):
            self._display()
        self._group.average_gradients(self.net.learnable_params)
        for _, on_gradients_ready in self._callbacks:
            on_gradients_ready()

    def _note_loss(self, loss: float) -> None:
        self._losses.append(sum(self._group.gather(loss)) / self._group.size)

    def _display(self) -> None:
        (iteration, then), now = self._last_display, time.perf_counter()
        self._last_display = self.iter, now
        scores = Scores(self.smoothed_loss, output_values(self.net))
        log.info(
            "Iteration %d (%g iter/s, %gs/%d iters), loss = %g",
            *(self.iter, (self.iter - iteration) / (now - then), now - then),
            *(self.param.display, scores.loss),
        )
        self._log_outputs("Train", self.net, scores)
        for observer in self.observers:
            observer.displayed(self.iter, scores)

    def _log_outputs(self, phase: str, net: Net, scores: Scores) -> None:
        if log.isEnabledFor(logging.INFO):
            for number, line in enumerate(score_lines(net, scores.outputs)):
                log.info("    %s net output #%d: %s", phase, number, line)

    def _may_go_on_testing(self, batch: int, scores: Scores) -> bool:
        if self._group.size == 1:  # Ranks agree on a request only between iterations.
            self._obey(self.poll())
        return not self.stopped_early

    def _obey(self, request: Request) -> None:
        if request is Request.SNAPSHOT:
            self.snapshot()
        self.stopped_early = request is Request.STOP

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iter % interval == 0

    def _diverged(self, loss: float) -> DivergedError:
        summary = f"the loss became {loss} at iteration {self.iter}"
        layer = self.net.first_non_finite()
        if layer is None:
            return DivergedError(summary)
        if not layer.node.bottoms:
            advice = "check its data"
        elif self._has_updated:
            advice = "try a lower `base_lr`, or `clip_gradients`"
        else:
            weights = "the loaded weights" if self.loaded else "the fillers"
            advice = f"no weight has changed yet, so check {weights} and the range of its input"
        problem = f"is the first with values that are not finite: {summary}; {advice}"
        return DivergedError(str(layer.error(problem)))

    def _listed_weights(self) -> list[Path]:
        names = (name.strip() for entry in self.param.weights for name in entry.split(","))
        return [locate(name, self.param.origin.path, "weights") for name in names]

    def _load(self, paths: Sequence[FilePath]) -> WeightMatch | None:
        if not paths:
            return None
        log.info("Finetuning from %s", ", ".join(map(str, paths)))
        trained = {layer.node.name for layer in self.net.layers}
        for net in self.test_nets:
            if any(layer.params and layer.node.name not in trained for layer in net.layers):
                load_weights(net, *paths, must_match=False)
        return load_weights(self.net, *paths)


class SGDSolver(Solver):
    type = "SGD"


class NesterovSolver(SGDSolver):
    type = "Nesterov"


class AdaGradSolver(SGDSolver):
    type = "AdaGrad"


class RMSPropSolver(SGDSolver):
    type = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    type = "AdaDelta"


class AdamSolver(SGDSolver):
    type = "Adam"


def get_solver(path: FilePath, **options: Any) -> Solver:
    """The solver of the file's `type`."""
    analysis = analyze_for_running(path, "solver")
    classes = (NesterovSolver, AdaGradSolver, RMSPropSolver, AdaDeltaSolver, AdamSolver)
    by_type = {cls.type: cls for cls in classes}
    return by_type.get(analysis.document.message.type, SGDSolver)(analysis, **options)

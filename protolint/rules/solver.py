"""A solver's type, its nets and its update rule."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Label, Severity
from protolint.graph.solver import TRAIN_FIELDS
from protolint.rules.base import solver_rule
from protolint.rules.queries import when_training
from protolint.rules.solver_fields import bad_value, heading, lacks, unknown_choice
from protolint.schema.fixes import remove_field, set_field, unsafe
from protolint.schema.message import Message
from protolint.wording import closest, quoted

_ADAPTIVE_TYPES = ("AdaGrad", "RMSProp", "AdaDelta", "Adam")
SOLVER_TYPES = ("SGD", "Nesterov", *_ADAPTIVE_TYPES)
_READ_ONLY_BY = {"momentum2": "Adam", "rms_decay": "RMSProp"}
_USUAL_MOMENTUM = {"Adam": "0.9", "AdaDelta": "0.95"}
_LARGEST_DECAY = 0.5
_MOST_GUESSES = 8


@solver_rule("S101", "wrong-net-count", Severity.ERROR)
def wrong_net_count(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A solver names no training net, or more than one.

    It needs exactly one of `net`, `train_net`, `net_param` and `train_net_param`. `net` serves
    for both training and testing.

    ```diff
    + net: "net.prototxt"
      base_lr: 0.01
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    given = [field for field in vars(solver) if field in TRAIN_FIELDS]
    if len(given) > 1:
        yield Finding(
            f"`{given[0]}` and `{given[1]}` both give a training net",
            solver.where(given[1]),
            help="keep one; `net` serves for both phases, and `train_net` goes with `test_net`",
            related=(Label(solver.where(given[0]), "the first"),),
        )
    elif lacks(solver, analysis, *TRAIN_FIELDS):
        help = 'add `net: "train_val.prototxt"`'
        yield Finding("the solver names no net to train", heading(solver), help=help)


@solver_rule("S102", "unknown-solver-option", Severity.ERROR)
def unknown_solver_option(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """`type` or `regularization_type` has a value that Caffe does not know.

    The types are SGD, Nesterov, AdaGrad, RMSProp, AdaDelta and Adam, and the regularisations are
    L1 and L2. Case matters.

    ```diff
      net: "net.prototxt"
    - type: "adam"
    + type: "Adam"
      momentum: 0.9
      base_lr: 0.001
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    if solver.type not in SOLVER_TYPES:
        yield unknown_choice(solver, "type", SOLVER_TYPES)
    if solver.regularization_type not in ("L1", "L2"):
        finding = unknown_choice(solver, "regularization_type", ("L1", "L2"))
        # Caffe looks at it only when it has something to decay.
        yield finding if solver.weight_decay else finding._replace(severity=Severity.WARNING)


@solver_rule("S103", "invalid-solver-value", Severity.ERROR)
def invalid_solver_value(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A solver setting is outside what Caffe can work with.

    AdaGrad and RMSProp take no `momentum`. `rms_decay` is at least 0 and below 1. `iter_size` and
    `average_loss` are at least 1.

    ```diff
      net: "net.prototxt"
      type: "RMSProp"
    - momentum: 0.9
      base_lr: 0.001
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    if solver.type in ("AdaGrad", "RMSProp") and solver.momentum:
        yield Finding(
            f"{solver.type} cannot be used with `momentum`",
            solver.where("momentum"),
            help="remove `momentum`",
            fix=unsafe("Remove `momentum`", [remove_field(solver, "momentum")]),
            related=(Label(solver.where("type"), "the type is set here"),),
        )
    if solver.type == "RMSProp" and not 0 <= solver.rms_decay < 1:
        yield bad_value(solver, "rms_decay", "must be at least 0 and below 1", "0.99")
    for field in ("iter_size", "average_loss"):
        if getattr(solver, field) < 1:
            yield bad_value(solver, field, "must be at least 1", "1")


@solver_rule("S104", "harmful-solver-value", Severity.WARNING)
def harmful_solver_value(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A solver setting keeps the updates from converging.

    `momentum` and `momentum2` must be at least 0 and below 1, and `delta` above 0. `weight_decay`
    is a small positive number, and `base_lr` at most 1. `clip_gradients: 0` scales every gradient
    to nothing.

    ```diff
      net: "net.prototxt"
    - momentum: 9
    + momentum: 0.9
      base_lr: 0.01
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    if solver.type not in ("AdaGrad", "RMSProp") and not 0 <= solver.momentum < 1:
        yield bad_value(solver, "momentum", "must be at least 0 and below 1 to converge", "0.9")
    if solver.type == "Adam" and not 0 <= solver.momentum2 < 1:
        yield bad_value(solver, "momentum2", "must be at least 0 and below 1 to converge", "0.999")
    if solver.type in _ADAPTIVE_TYPES and not solver.delta > 0:
        yield bad_value(solver, "delta", "must be above 0, or a zero gradient gives NaN", "1e-8")
    if not 0 <= solver.weight_decay < _LARGEST_DECAY:
        effect = "makes the weights grow" if solver.weight_decay < 0 else "wipes out the weights"
        yield bad_value(solver, "weight_decay", effect, "0.0005")
    # AdaDelta sets its own step size, and so do some forks.
    if solver.base_lr > 1 and solver.type != "AdaDelta" and not analysis.document.forks:
        yield bad_value(solver, "base_lr", "training diverges at such a rate", "0.01")
    if solver.clip_gradients == 0:
        yield Finding(
            "`clip_gradients: 0` scales every gradient to 0, so the net learns nothing",
            solver.where("clip_gradients"),
            help="remove it to turn clipping off",
            fix=unsafe("Remove `clip_gradients`", [remove_field(solver, "clip_gradients")]),
            severity=when_training(analysis),
        )


@solver_rule("S105", "missing-momentum", Severity.WARNING)
def missing_momentum(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """Adam, AdaDelta or Nesterov has no `momentum`.

    Caffe's default is 0 for every solver type. It is Adam's beta1, elsewhere 0.9 by default, and
    AdaDelta's decay rate. Without it, Nesterov is plain SGD. Write `momentum: 0` if you mean that.

    ```diff
      net: "net.prototxt"
      type: "Adam"
    + momentum: 0.9
      base_lr: 0.001
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    if solver.type in ("Adam", "AdaDelta", "Nesterov") and lacks(solver, analysis, "momentum"):
        usual = _USUAL_MOMENTUM.get(solver.type, "0.9")
        yield Finding(
            f"{solver.type} is used without `momentum`, which defaults to 0",
            solver.where("type"),
            help=f"add `momentum: {usual}`",
            fix=unsafe(f"Set `momentum: {usual}`", [set_field(solver, "momentum", usual)]),
        )


@solver_rule("S106", "ignored-solver-field", Severity.WARNING)
def ignored_solver_field(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A setting belongs to another type of solver.

    Only Adam reads `momentum2`, and only RMSProp reads `rms_decay`. Without a `type` the solver is
    SGD, which suggests that the type was forgotten. Beside a `type`, the leftover gets a note.

    ```diff
      net: "net.prototxt"
    + type: "Adam"
      momentum: 0.9
      momentum2: 0.999
      base_lr: 0.001
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    for field, kind in _READ_ONLY_BY.items():
        if field not in solver or solver.type == kind or solver.type not in SOLVER_TYPES:
            continue
        if "type" in solver or lacks(solver, analysis, "type", "solver_type"):
            yield Finding(
                f"the solver is {solver.type}, which ignores `{field}`",
                solver.where(field),
                help=f'set `type: "{kind}"`, or remove `{field}`',
                severity=Severity.NOTE if "type" in solver else None,
            )


@solver_rule("S107", "gpu-only-layer", Severity.WARNING)
def gpu_only_layer(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A solver on the CPU has a net with STOCHASTIC pooling.

    Caffe has it on the GPU only, and aborts at the first forward pass with "Not Implemented Yet".
    `caffe train` uses the CPU unless the solver or a flag asks for the GPU. protolint's runtime
    runs the layer.

    ```text pool.prototxt
    ...
    layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
      pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 } }
    ...
    ```

    ```diff
      net: "pool.prototxt"
      base_lr: 0.01
      lr_policy: "fixed"
      max_iter: 1000
    - solver_mode: CPU
    + solver_mode: GPU
    ```
    """
    is_stated = "solver_mode" in solver
    if is_stated and solver.solver_mode == "GPU":
        return
    layers = {
        layer.span: layer
        for graph in analysis.graphs
        for layer in graph.layers
        if getattr(layer.spec, "method", None) == "STOCHASTIC"
    }
    for layer in layers.values():
        yield Finding(
            f"Caffe runs the STOCHASTIC pooling of {layer.title} only on a GPU, and this solver"
            f" {'asks for the CPU' if is_stated else 'does not ask for one'}",
            layer.message.where("spp_param" if layer.type == "SPP" else "pooling_param", "pool"),
            help="use `pool: MAX`, or `solver_mode: GPU`",
            related=(Label(solver.where("solver_mode"), "here"),) if is_stated else (),
        )


@solver_rule("S108", "misspelt-stage", Severity.WARNING)
def misspelt_stage(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A solver asks for a stage that no layer mentions, and that is close to one that they do.

    Stages are free text, so a misspelt one selects nothing, and the layers meant for it are left
    out without a word.

    ```text staged.prototxt
    ...
    layer { name: "drop" type: "Dropout" bottom: "data" top: "data" include { stage: "noisy" } }
    ...
    ```

    ```diff
      net: "staged.prototxt"
    - train_state { stage: "noisey" }
    + train_state { stage: "noisy" }
      base_lr: 0.01
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    states = [state for state in (solver.train_state, *solver.test_state) if state.stage]
    if not states or not analysis.solver or None in analysis.solver.nets.values():
        return
    layers = (layer for graph in analysis.graphs for layer in graph.net.layer)
    rules = (rule for layer in layers for rule in (*layer.include, *layer.exclude))
    known = {stage for rule in rules for stage in (*rule.stage, *rule.not_stage)}
    unused = known.difference(*(state.stage for state in states))
    for state in states[:_MOST_GUESSES]:
        for index, stage in enumerate(state.stage[:_MOST_GUESSES]):
            if stage not in known and (meant := closest(stage, unused)):
                yield Finding(
                    f"no layer mentions the stage {quoted(stage)}",
                    state.where("stage", index),
                    help=f"did you mean {quoted(meant)}?",
                )


@solver_rule("S109", "nothing-saved", Severity.WARNING)
def nothing_saved(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """Training ends without writing its weights.

    `snapshot_after_train` is off, and no periodic snapshot is due before `max_iter`. Without a
    `snapshot_prefix` the solver is taken for a benchmark, and this is a note.

    ```diff
      net: "net.prototxt"
      base_lr: 0.01
      lr_policy: "fixed"
      max_iter: 1000
      snapshot_prefix: "run"
    - snapshot_after_train: false
    ```
    """
    is_periodic = 0 < solver.snapshot <= solver.max_iter
    if solver.max_iter > 0 and not (solver.snapshot_after_train or is_periodic):
        is_meant = "snapshot_prefix" not in solver or "snapshot" in solver
        yield Finding(
            "no snapshot is ever written: `snapshot_after_train` is off, and no `snapshot`"
            " falls within `max_iter`",
            solver.where("snapshot_after_train"),
            help="remove `snapshot_after_train: false`",
            severity=Severity.NOTE if is_meant else None,
        )


@solver_rule("S111", "legacy-inline-net", Severity.WARNING)
def legacy_inline_net(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A net that is written inside a solver uses `layers` or `input`.

    Caffe upgrades the old syntax in net files only. Here it drops those fields without a word,
    and trains what is left.

    ```diff
      base_lr: 0.01 lr_policy: "fixed" max_iter: 1000
    - net_param { layers { name: "relu" type: RELU bottom: "data" top: "data" } }
    + net: "net.prototxt"
    ```
    """
    nets = (solver.net_param, solver.train_net_param, *solver.test_net_param)
    for name, instead in (("layers", "`layer` blocks"), ("input", "an Input layer")):
        if net := next((net for net in nets if name in net), None):
            yield Finding(
                f"Caffe ignores `{name}` in a net that is written inside a solver",
                net.where(name),
                help=f"write {instead}, or move the net to a file of its own",
                severity=when_training(analysis),
            )
            return

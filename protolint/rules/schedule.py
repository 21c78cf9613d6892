"""The learning rate over the course of a run."""

from collections.abc import Iterator
from itertools import pairwise
from math import ceil, log

from protolint.analysis import Analysis
from protolint.findings import Edit, Finding, Label, Severity
from protolint.rules.base import solver_rule
from protolint.rules.queries import when_training
from protolint.rules.solver_fields import bad_value, heading, lacks, unknown_choice
from protolint.schema.dialects import FORK_RATE_POLICIES, allows
from protolint.schema.fixes import set_field, unsafe
from protolint.schema.message import Message
from protolint.wording import listed

# Each policy, with the fields that it reads.
LR_POLICIES = {
    "fixed": (),
    "step": ("gamma", "stepsize"),
    "multistep": ("gamma", "stepvalue"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "poly": ("power",),
    "sigmoid": ("gamma", "stepsize"),
}
_MULTIPLY_BY_GAMMA = ("step", "multistep", "exp")
_USUAL = {"gamma": "0.1", "power": "0.75"}
_NEGLIGIBLE = 1e-6  # Of the first rate.
_EARLY = 10_000  # A `max_iter` far beyond this is often a run that is stopped by hand.


@solver_rule("S201", "invalid-lr-policy", Severity.ERROR)
def invalid_lr_policy(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """The learning rate policy is missing or unknown, or lacks what it needs.

    `lr_policy` has no default. It is one of fixed, step, multistep, exp, inv, poly and sigmoid.
    step and sigmoid need a `stepsize` above 0, and `gamma` may not be negative. Caffe finds out
    only at the first update, after the first test.

    ```diff
      net: "net.prototxt"
      base_lr: 0.01
      lr_policy: "step"
    + stepsize: 400
      gamma: 0.1
      max_iter: 1000
    ```
    """
    policy = solver.lr_policy
    if "lr_policy" not in solver:
        if lacks(solver, analysis, "lr_policy"):
            meant = "multistep" if solver.stepvalue else "step" if solver.stepsize else "fixed"
            yield Finding(
                "the solver has no `lr_policy`, and there is no default",
                heading(solver),
                help=f'add `lr_policy: "{meant}"`',
                fix=unsafe(
                    f"Use the {meant} policy", [set_field(solver, "lr_policy", f'"{meant}"')]
                ),
            )
    elif policy not in LR_POLICIES:
        fork, options = FORK_RATE_POLICIES.get(policy), analysis.options
        if not (options.proto or (fork and allows(options.dialect, fork))):
            yield unknown_choice(solver, "lr_policy", list(LR_POLICIES))
    else:
        if "stepsize" in LR_POLICIES[policy] and "stepsize" in solver and solver.stepsize <= 0:
            yield bad_value(solver, "stepsize", f"the {policy} policy needs it above 0", "10000")
        elif "stepsize" in LR_POLICIES[policy] and lacks(solver, analysis, "stepsize"):
            help = "add `stepsize: N`, the number of iterations between drops"
            yield Finding(
                f"the {policy} policy needs a `stepsize`",
                solver.where("lr_policy"),
                help='`stepvalue` goes with `lr_policy: "multistep"`' if solver.stepvalue else help,
            )
        if "gamma" in LR_POLICIES[policy] and not solver.gamma >= 0:
            yield bad_value(solver, "gamma", "may not be negative", "0.1")


@solver_rule("S202", "no-training", Severity.WARNING)
def no_training(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """`base_lr` or `max_iter` is missing or 0, so the weights never change.

    Both default to 0, and Caffe writes the untrained weights and reports success. A solver with
    `max_iter: 0` and a test net is taken as a way to run tests. One with no `max_iter` and
    `snapshot: 0` is taken as stepped from Python, and gets a note.

    ```diff
      net: "net.prototxt"
      base_lr: 0.01
      lr_policy: "fixed"
    + max_iter: 1000
    ```
    """
    if "max_iter" in solver and solver.max_iter == 0 and solver.test_iter:
        return
    fatal = when_training(analysis)
    if solver.lr_policy == "multifixed":  # It has rates of its own.
        pass
    elif "base_lr" in solver and not solver.base_lr > 0:
        effect = "the weights never change" if solver.base_lr == 0 else "the loss is maximised"
        yield bad_value(solver, "base_lr", f"so {effect}", "0.01")._replace(severity=fatal)
    elif lacks(solver, analysis, "base_lr"):
        message = "the solver has no `base_lr`, and the default of 0 never changes the weights"
        yield Finding(message, heading(solver), help="add `base_lr: 0.01`", severity=fatal)
    if "max_iter" in solver and solver.max_iter <= 0:
        yield bad_value(solver, "max_iter", "so no step is taken", "10000")
    elif lacks(solver, analysis, "max_iter"):
        is_scripted = "snapshot" in solver and not solver.snapshot and solver.lr_policy != "poly"
        yield Finding(
            "the solver has no `max_iter`, and with the default of 0 `caffe train` takes no step",
            heading(solver),
            help="add `max_iter: N`",
            severity=Severity.NOTE if is_scripted else None,
        )


@solver_rule("S203", "rate-drops-to-zero", Severity.WARNING)
def rate_drops_to_zero(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """The learning rate falls to 0, or to a millionth of `base_lr`, early in the run.

    `gamma` defaults to 0. The exp policy multiplies by it at every iteration, so there it must be
    very close to 1.

    ```diff
      net: "net.prototxt"
      base_lr: 0.01
      lr_policy: "step"
      stepsize: 400
    + gamma: 0.1
      max_iter: 1000
    ```
    """
    policy, gamma = solver.lr_policy, solver.gamma
    if policy not in _MULTIPLY_BY_GAMMA or not 0 <= gamma < 1:
        return
    if gamma == 0:
        first = _iteration_of_drop(solver, 1)
        if first is not None and ("gamma" in solver or lacks(solver, analysis, "gamma")):
            usual = "0.9999" if policy == "exp" else "0.1"
            cause = "`gamma` is 0" if "gamma" in solver else "`gamma` is missing and defaults to 0"
            yield Finding(
                f"{cause}, so the rate drops to 0 at iteration {first:,}",
                solver.where("gamma" if "gamma" in solver else "lr_policy"),
                help=f"set `gamma: {usual}`",
                fix=unsafe(f"Set `gamma: {usual}`", [set_field(solver, "gamma", usual)]),
            )
        return
    end = _iteration_of_drop(solver, ceil(log(_NEGLIGIBLE) / log(gamma) - 1e-6))
    if end is not None and end <= solver.max_iter / 2:
        help = "use a `gamma` closer to 1, or drop less often"
        if policy == "exp":
            help = f"`gamma: {0.01 ** (1 / solver.max_iter):.7g}` ends at a hundredth of `base_lr`"
        steps = "stepsize" if policy == "step" else "lr_policy"
        yield Finding(
            f"with `gamma: {gamma:g}` and this `{steps}`, the rate is a millionth of `base_lr`"
            f" by iteration {end:,} of {solver.max_iter:,}",
            solver.where("gamma"),
            help=help,
            related=(Label(solver.where(steps), "sets how often it drops"),),
            severity=None if end <= _EARLY else Severity.NOTE,
        )


def _iteration_of_drop(solver: Message, number: int) -> int | None:
    """When the rate is multiplied by `gamma` for the `number`th time."""
    if solver.lr_policy == "multistep":
        return max(solver.stepvalue[:number]) if 0 < number <= len(solver.stepvalue) else None
    period: int = solver.stepsize if solver.lr_policy == "step" else 1
    return number * period if period > 0 else None


@solver_rule("S204", "rate-never-changes", Severity.WARNING)
def rate_never_changes(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """The solver describes a schedule, but the learning rate stays as it starts.

    multistep reads `stepvalue` and step reads `stepsize`; fixed reads neither. inv and poly need a
    `power`. A drop at or after `max_iter` never happens. `gamma: 1` gets a note.

    ```diff
      net: "net.prototxt"
      base_lr: 0.01
      lr_policy: "multistep"
      gamma: 0.1
    - stepsize: 400
    + stepvalue: 400
      max_iter: 1000
    ```
    """
    policy = solver.lr_policy
    stays = "so the rate never changes"
    if policy == "fixed":
        field = "stepvalue" if solver.stepvalue else "stepsize"
        if field in solver and 0 < solver.gamma < 1:
            meant = "multistep" if solver.stepvalue else "step"
            yield Finding(
                f"the fixed policy ignores `{field}` and `gamma`, {stays}",
                solver.where("lr_policy"),
                help=f'set `lr_policy: "{meant}"`, or remove both',
                related=(Label(solver.where(field), "ignored"),),
            )
    elif policy == "multistep" and not solver.stepvalue:
        if lacks(solver, analysis, "stepvalue"):
            help = "add a `stepvalue` for each iteration at which the rate should drop"
            yield Finding(
                f"the multistep policy has no `stepvalue`, {stays}",
                solver.where("lr_policy"),
                help='`stepsize` goes with `lr_policy: "step"`' if solver.stepsize else help,
            )
    elif policy in _MULTIPLY_BY_GAMMA:
        first = _iteration_of_drop(solver, 1)
        field = "stepsize" if policy == "step" else "stepvalue"
        if solver.gamma == 1:
            message, help = f"`gamma` is 1, {stays}", 'say so with `lr_policy: "fixed"`'
            yield Finding(message, solver.where("gamma"), help=help, severity=Severity.NOTE)
        elif policy != "exp" and first is not None and 0 < solver.max_iter <= first:
            yield Finding(
                f"`{field}` {first:,} is not below `max_iter` {solver.max_iter:,}, {stays}",
                solver.where(field),
                help=f'lower `{field}`, raise `max_iter`, or use `lr_policy: "fixed"`',
                related=(Label(solver.where("max_iter"), "training ends here"),),
            )
    else:
        needed = [field for field in LR_POLICIES.get(policy, ()) if field in _USUAL]
        zero = [field for field in needed if getattr(solver, field) == 0]
        if zero and all(field in solver or lacks(solver, analysis, field) for field in zero):
            yield Finding(
                f"the {policy} policy has {listed(f'a `{field}` of 0' for field in zero)}"
                f"{'' if zero[0] in solver else ' (the default)'}, {stays}",
                solver.where(zero[0] if zero[0] in solver else "lr_policy"),
                help="LeNet's schedule is inv with `gamma: 0.0001` and `power: 0.75`"
                if policy == "inv"
                else f"set `{zero[0]}` above 0",
            )


@solver_rule("S205", "rate-grows", Severity.WARNING)
def rate_grows(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """The learning rate rises without end.

    `gamma` multiplies the rate, so a drop by ten is `gamma: 0.1`. The inv policy already negates
    its `power`.

    ```diff
      net: "net.prototxt"
      base_lr: 0.01
      lr_policy: "step"
      stepsize: 400
    - gamma: 10
    + gamma: 0.1
      max_iter: 1000
    ```
    """
    policy = solver.lr_policy
    if policy in _MULTIPLY_BY_GAMMA and solver.gamma > 1:
        yield bad_value(solver, "gamma", "makes the rate grow", f"{1 / solver.gamma:g}")
    elif policy in ("inv", "poly") and solver.power < 0:
        yield bad_value(solver, "power", "makes the rate grow", f"{-solver.power:g}")


@solver_rule("S206", "misplaced-step", Severity.WARNING)
def misplaced_step(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A `stepvalue` does not take effect at its iteration.

    multistep takes the values in file order, so a smaller one waits for a larger one above it.
    The other policies ignore them.

    ```diff
      net: "net.prototxt"
      base_lr: 0.01
      lr_policy: "multistep"
      gamma: 0.1
    - stepvalue: [800, 400]
    + stepvalue: [400, 800]
      max_iter: 1000
    ```
    """
    steps, policy = solver.stepvalue, solver.lr_policy
    if policy == "multistep":
        late = next((i for i, (a, b) in enumerate(pairwise(steps), 1) if b < a), None)
        if late is not None:
            block = solver.block
            entries = zip(block.entries("stepvalue") if block else (), sorted(steps), strict=False)
            edits = [Edit(entry.value_start, entry.end, str(step)) for entry, step in entries]
            yield Finding(
                f"`stepvalue` {steps[late]:,} comes after {steps[late - 1]:,}, so its drop waits"
                " until that iteration has passed",
                solver.where("stepvalue", late),
                help="list the values in rising order",
                fix=unsafe("Sort the values", edits),
            )
    elif steps and LR_POLICIES.get(policy) and (policy != "step" or solver.stepsize > 0):
        yield Finding(
            f"the {policy} policy ignores `stepvalue`",
            solver.where("stepvalue"),
            help='set `lr_policy: "multistep"`, or remove `stepvalue`',
        )

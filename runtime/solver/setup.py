"""What a solver must be, beyond free of errors, for training to mean anything."""

from collections.abc import Container

from protolint.analysis import Analysis
from protolint.errors import ProtolintError
from protolint.graph.solver import SolverSetup

from ..checks.fork_fields import refuse_fork_fields, unsupported
from ..checks.loading import refuse_errors
from .rates import POLICIES
from .rules import RULES

# `check` lets a fork's other values pass.
_KNOWN_VALUES: dict[str, Container[str]] = {
    "type": RULES,
    "lr_policy": POLICIES,
    "regularization_type": ("L1", "L2"),
}


def trainable_setup(analysis: Analysis) -> SolverSetup:
    refuse_errors(analysis.diagnostics)
    setup = analysis.solver
    assert setup is not None
    assert setup.train is not None
    refuse_fork_fields(setup.message)
    for field, values in _KNOWN_VALUES.items():
        if (value := getattr(setup.message, field)) not in values:
            raise unsupported(setup.message, field, f'`{field}: "{value}"`')
    if not setup.train.layers:
        net = setup.train.net
        why = "; inside a solver Caffe ignores old-style `layers`, so give the net its own file"
        raise ProtolintError(
            f"{net.origin.path}: the training net has no layers{why if net.layers else ''}"
        )
    return setup

"""The graphs that a solver trains and tests, each in the state that the solver asks for."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from protolint.document import Document, kind_of, load, read_source
from protolint.files import find_input
from protolint.findings import Finding
from protolint.graph.build import build_graph
from protolint.graph.model import Graph, State
from protolint.graph.states import merged
from protolint.limits import MAX_LAYERS_IN_ALL_STATES, MAX_TEST_NETS, LimitError
from protolint.options import Options
from protolint.schema.dialects import load_schema
from protolint.schema.message import Message
from protolint.schema.mistakes import BACKSLASH_HELP
from protolint.wording import quoted

TRAIN_FIELDS = ("net", "train_net", "net_param", "train_net_param")


@dataclass(eq=False, repr=False)
class SolverSetup:
    message: Message  # The SolverParameter.
    train: Graph | None = None  # None if the net is missing or unreadable.
    tests: list[Graph | None] = field(default_factory=list)  # In the order of `test_iter`.
    nets: dict[str, Document | None] = field(default_factory=dict)  # By the path as written.
    findings: list[Finding] = field(default_factory=list)  # Those of finding the net files.

    @property
    def graphs(self) -> list[Graph]:
        """Those that could be built, with the training net first."""
        return [graph for graph in (self.train, *self.tests) if graph]


def set_up_solver(document: Document, options: Options, flags: State | None = None) -> SolverSetup:
    """`flags` holds the stages and the level that the command line gives the training net."""
    solver = document.message
    setup = SolverSetup(solver)
    sizes: list[int] = []

    def graph(name: str, index: int, phase: str, override: Message | None) -> Graph | None:
        value = getattr(solver, name)[index] if name.startswith("test") else getattr(solver, name)
        if isinstance(value, str):
            if value not in setup.nets:
                setup.nets[value] = _load_net(setup, value, (name, index), options)
            home = setup.nets[value]
            if home is None or not home.is_readable:
                return None
            net = home.message
        else:
            home, net = document, value
        state = merged(State(phase), net.state)
        state = merged(state, override) if override else state
        if flags and phase == "TRAIN":
            state = State(state.phase, state.stages | flags.stages, flags.level)
        sizes.append(len(net.layer))
        if len(sizes) > MAX_TEST_NETS + 1 or sum(sizes) > MAX_LAYERS_IN_ALL_STATES:
            message = (
                f"the solver has more than {MAX_TEST_NETS} test nets,"
                f" or more than {MAX_LAYERS_IN_ALL_STATES:,} layers in all its nets"
            )
            raise LimitError(message, solver.where(name))
        return build_graph(home, state, options, net)

    if train := next((name for name in TRAIN_FIELDS if name in solver), None):
        setup.train = graph(train, 0, "TRAIN", solver.train_state)
    sources = [("test_net_param", index) for index in range(len(solver.test_net_param))]
    sources += [("test_net", index) for index in range(len(solver.test_net))]
    if train in ("net", "net_param"):
        sources += [(train, 0)] * (len(solver.test_iter) - len(sources))
    for number, (name, index) in enumerate(sources):
        override = solver.test_state[number] if number < len(solver.test_state) else None
        setup.tests.append(graph(name, index, "TEST", override))
    return setup


def _load_net(
    setup: SolverSetup, name: str, place: tuple[str, int], options: Options
) -> Document | None:
    span = setup.message.where_value(*place)
    solver_path = span.source.path
    path = find_input(name, solver_path)
    beside = Path(solver_path).parent / name.replace("\\", "/").rpartition("/")[2]
    is_beside = os.path.isfile(beside)  # noqa: PTH113 - false, too, for an impossible name
    if path is None and is_beside and not options.exact_paths:
        path = beside
        message = f"{quoted(name)} was not found, so `{beside.name}` beside the solver was checked"
        setup.findings.append(Finding(message, span, "net-beside-solver"))
    if path is None or not path.is_file():
        help = "Caffe looks from the working directory; protolint also tries the solver's folders"
        help = f"did you mean `{beside}`?" if is_beside else help
        if "\\" in span.text and not name.isprintable():
            name, help = span.text[1:-1], BACKSLASH_HELP
        message = f"cannot find the net file `{name}`"
        setup.findings.append(Finding(message, span, "missing-net-file", help=help))
        return None
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    try:
        net = load(read_source(path, options), options, "net")
    except OSError as error:
        message = f"cannot read the net file `{name}`: {error.strerror}"
        setup.findings.append(Finding(message, span, "missing-net-file"))
        return None
    if net.findings and kind_of(net.tree, load_schema(options.proto)) == "solver":
        message = f"{quoted(name)} is a solver, not a net"
        help = "name the file that holds the layers"
        setup.findings.append(Finding(message, span, "missing-net-file", help=help))
        return None
    return net

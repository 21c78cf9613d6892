"""When a solver tests, and on how much."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.files import find_input
from protolint.findings import Edit, Finding, Label, Severity
from protolint.layers.data import ImageData
from protolint.lists import ListError, list_lines
from protolint.rules.base import solver_rule
from protolint.rules.queries import layers_of
from protolint.rules.solver_fields import bad_value, lacks
from protolint.schema.fixes import unsafe
from protolint.schema.message import Message
from protolint.wording import counted, quoted

_SWITCHED_OFF = 10  # Times `max_iter`.


@solver_rule("S301", "invalid-test-setup", Severity.ERROR)
def invalid_test_setup(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """The test settings do not add up.

    There is one test net for each `test_iter`. Each `test_net` needs one, and further ones test
    `net`. `test_state` is given for every test net or for none, and any test net needs a
    `test_interval` above 0.

    ```diff
      net: "net.prototxt"
      test_iter: 10
    + test_interval: 100
      base_lr: 0.01
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    iters, named = len(solver.test_iter), len(solver.test_net) + len(solver.test_net_param)
    has_own_train_net = "train_net" in solver or "train_net_param" in solver
    if not iters and not lacks(solver, analysis, "test_iter"):
        return
    counts = (
        f"the solver has {counted(iters, '`test_iter` value')} for {counted(named, 'test net')}"
    )
    if iters < named:
        yield Finding(
            counts,
            solver.where("test_net" if solver.test_net else "test_net_param"),
            help="add a `test_iter` for each test net: the number of batches in one test",
        )
    elif iters > named and has_own_train_net:
        if named or lacks(solver, analysis, "test_net", "test_net_param"):
            yield Finding(
                counts,
                solver.where("test_iter", named),
                help="`train_net` is not tested: add a `test_net`, or use `net` for both phases",
            )
    elif solver.test_state and len(solver.test_state) != iters:
        yield Finding(
            f"the solver has {counted(len(solver.test_state), '`test_state` block')}"
            f" for {counted(iters, 'test net')}",
            solver.where("test_state"),
            help="give one `test_state` for each `test_iter`, or none",
        )
    if iters and "test_interval" in solver and solver.test_interval <= 0:
        yield bad_value(solver, "test_interval", "must be above 0 beside `test_iter`", "1000")
    elif iters and lacks(solver, analysis, "test_interval"):
        yield Finding(
            "`test_iter` asks for tests, but there is no `test_interval`",
            solver.where("test_iter"),
            help="add `test_interval: N`, the number of iterations between tests",
        )


@solver_rule("S302", "never-tested", Severity.WARNING)
def never_tested(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """The solver has test settings, but never tests what it has learned.

    Without `test_iter` no test net is built, and `test_iter: 0` runs no batch. A `test_interval`
    beyond `max_iter` tests only the untrained net; one far beyond it is the usual way to switch
    tests off, and gets a note.

    ```diff
      net: "net.prototxt"
    + test_iter: 10
      test_interval: 100
      base_lr: 0.01
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    interval = solver.test_interval
    if interval <= 0:
        return
    if 0 < solver.max_iter < interval:
        if solver.test_iter:
            yield Finding(
                f"`test_interval` {interval:,} is beyond `max_iter` {solver.max_iter:,},"
                " so the trained net is never tested",
                solver.where("test_interval"),
                help="lower `test_interval`, or remove the test settings",
                severity=Severity.NOTE if interval > _SWITCHED_OFF * solver.max_iter else None,
            )
    elif lacks(solver, analysis, "test_iter", "test_net", "test_net_param", "test_state"):
        yield Finding(
            "there is a `test_interval` but no `test_iter`, so no test is ever run",
            solver.where("test_interval"),
            help="add `test_iter: N`, the number of batches in one test",
        )
    else:
        for index, batches in enumerate(solver.test_iter):
            if batches <= 0:
                yield Finding(
                    f"`test_iter` is {batches}, so each test runs no batch",
                    solver.where("test_iter", index),
                    help="set it to the size of the test set divided by the batch size",
                )


@solver_rule("S303", "partial-test", Severity.WARNING)
def partial_test(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A test does not read its image list once through.

    It reads `test_iter` batches, and the next test goes on from there. With fewer images than the
    list holds, each test scores another part of it, and results cannot be compared. Leaving out
    less than one batch, or reading the list more than once, gets a note. Databases are not opened.

    ```text val.txt
    cat.jpg 0
    dog.jpg 1
    lynx.jpg 0
    wolf.jpg 1
    ```

    ```text images.prototxt
    layer { name: "in" type: "ImageData" top: "data" top: "label"
      image_data_param { source: "val.txt" batch_size: 2 } }
    ...
    ```

    ```diff
      net: "images.prototxt"
    - test_iter: 1
    + test_iter: 2
      test_interval: 100
      base_lr: 0.01
      lr_policy: "fixed"
      max_iter: 1000
    ```
    """
    tests = analysis.solver.tests if analysis.solver else []
    for index, (batches, graph) in enumerate(zip(solver.test_iter, tests, strict=False)):
        for layer, spec in layers_of(graph, ImageData)[:1] if graph and batches > 0 else ():
            listed = _length_of_list(spec.source, layer.message.origin.path)
            read, needed = batches * spec.batch_size, -(-listed // spec.batch_size)
            if not listed or batches == needed:
                continue
            span = solver.where_value("test_iter", index)
            edit = Edit(span.start, span.end, str(needed))
            yield Finding(
                f"with `test_iter: {batches}` and `batch_size: {spec.batch_size}`, each test reads"
                f" {counted(read, 'image')}, but {quoted(spec.source)} lists {listed:,}",
                solver.where("test_iter", index),
                help=f"set `test_iter: {needed}`",
                fix=unsafe(f"Set `test_iter: {needed}`", [edit]),
                related=(Label(layer.message.where("image_data_param", "source"), "the list"),),
                severity=None if read + spec.batch_size <= listed else Severity.NOTE,
            )


def _length_of_list(name: str, named_in: str) -> int:
    """0 if the list cannot be read: a missing data set is no finding."""
    path = find_input(name, named_in)
    try:
        return sum(1 for _ in list_lines(path)) if path and path.is_file() else 0
    except (OSError, ListError):
        return 0

"""Which forks of Caffe a file needs."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Severity
from protolint.layers import all_specs
from protolint.rules.base import rule
from protolint.schema.dialects import FORKS
from protolint.wording import listed


@rule("F204", "needs-fork", Severity.NOTE)
def needs_fork(analysis: Analysis) -> Iterator[Finding]:
    """The file uses a fork's fields or layers, which BVLC Caffe rejects.

    Name the fork with `--dialect` to drop this note, or use `--dialect bvlc` to make each use an
    error.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
      layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
    -   pooling_param { kernel_size: 2 ceil_mode: false } }
    +   pooling_param { kernel_size: 2 round_mode: FLOOR } }
    ```
    """
    if analysis.options.dialect != "auto" or analysis.options.proto:
        return
    fork_types = {name: spec.fork for name, spec in all_specs().items() if spec.fork}
    for document in analysis.documents:
        uses = dict(document.forks)
        for layer in document.message.layer if document.kind == "net" else ():
            if layer.type in fork_types and fork_types[layer.type] not in uses:
                uses[fork_types[layer.type]] = layer.where("type")
        if uses:
            forks = listed(FORKS[fork] for fork in uses)
            first = min(uses.values(), key=lambda span: span.start)
            yield Finding(f"this is not plain BVLC Caffe: it needs {forks}", first)

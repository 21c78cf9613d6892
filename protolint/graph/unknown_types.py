"""What is said of layers that have no spec in the chosen dialect."""

from collections.abc import Iterator

from protolint.document import Document
from protolint.findings import Finding, Severity
from protolint.graph.model import Layer
from protolint.layers import all_specs
from protolint.layers.base import Spec
from protolint.options import Options
from protolint.schema.mistakes import outside_dialect, unknown_layer_type
from protolint.wording import counted


class UnknownTypes:
    def __init__(self, document: Document, options: Options) -> None:
        self.document = document
        self.options = options
        specs = all_specs().items()
        self.known = [name for name, spec in specs if not spec.fork or options.dialect != "bvlc"]
        self.errors: list[Finding] = []
        self.custom: dict[str, list[Finding]] = {}  # By type: each type is reported once.

    def add(self, layer: Layer, fork_spec: type[Spec] | None, is_declared: bool) -> None:
        """`is_declared`: the user has given the shapes of its tops, and so knows of it."""
        span = layer.message.where_value("type")
        # A damaged type, or one lowered from legacy syntax, has been reported already.
        stands_as_written = bool(layer.type) and span.text[1:-1] == layer.type
        if self.document.is_damaged(layer.message) and not stands_as_written:
            return
        if not layer.type:
            help = 'add one, such as `type: "ReLU"`'
            finding = Finding(
                f"{layer.title} has no `type`", layer.span, "missing-field", help=help
            )
        elif fork_spec and fork_spec.fork:
            finding = outside_dialect(f"layer type `{layer.type}`", fork_spec.fork, span)
        elif layer.type in self.custom:
            finding = self.custom[layer.type][0]
        else:
            finding = unknown_layer_type(layer.type, span, self.known, self.options.dialect)
        if finding.rule != "custom-layer-type":
            self.errors.append(finding)
        elif not is_declared:
            self.custom.setdefault(layer.type, []).append(finding)

    def findings(self) -> Iterator[Finding]:
        yield from self.errors
        for first, *others in self.custom.values():
            more = f" (and {counted(len(others), 'more layer')} of this type)" if others else ""
            severity = Severity.NOTE if self.options.proto else first.severity
            yield first._replace(message=first.message + more, severity=severity)

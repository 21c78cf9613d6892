"""Shape declarations that cannot be read, or that change nothing."""

from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Severity
from protolint.graph.declarations import Declaration, declarations
from protolint.layers import all_specs
from protolint.rules.base import describe, rule
from protolint.wording import closest, listed, quoted

describe(
    "X301",
    "malformed-shape-declaration",
    Severity.WARNING,
    """A `# protolint: shape` comment cannot be read.

    Write each top as `NAME=SIZE,SIZE,...`, where a size is a positive number or `?`. Separate
    several tops with spaces, and start a remark with another `#`.

    ```diff
      ...
    - # protolint: shape scaled=8x3x16x16
    + # protolint: shape scaled=8,3,16,16
      layer {
        name: "scaled" type: "Python" bottom: "data" top: "scaled"
        python_param { module: "layers" layer: "Double" }
      }
      ...
    ```
    """,
)


@rule("X302", "unused-shape-declaration", Severity.WARNING)
def unused_shape_declaration(analysis: Analysis) -> Iterator[Finding]:
    """A `# protolint: shape` comment has no effect.

    It must stand in or above a data, Python or custom layer, and name one of that layer's tops.
    Any other layer's shapes follow from its bottoms.

    ```diff
      ...
    - # protolint: shape output=8,3,16,16
    + # protolint: shape scaled=8,3,16,16
      layer {
        name: "scaled" type: "Python" bottom: "data" top: "scaled"
        python_param { module: "layers" layer: "Double" }
      }
      ...
    ```
    """
    for document in analysis.documents:
        if document.kind != "net":
            continue
        for declaration in declarations(document.tree, document.message):
            if declaration.shape is None:
                yield Finding(
                    f"{quoted(declaration.span.text)} does not declare a shape",
                    declaration.span,
                    "malformed-shape-declaration",
                    help="write `# protolint: shape TOP=N,C,H,W`, with `?` for an unknown size",
                )
            elif not (declaration.layer and document.is_damaged(declaration.layer)):
                yield from _if_unused(declaration)


def _if_unused(declaration: Declaration) -> Iterator[Finding]:
    span, layer, top, _ = declaration
    unused = f"the shape declared for {quoted(top)} is not used"
    if layer is None:
        yield Finding(f"{unused}: no layer follows it", span, help="put it above its layer")
    elif top not in layer.top:
        guess = closest(top, layer.top)
        tops = listed(map(quoted, layer.top)) if layer.top else "nothing"
        help = f"did you mean {quoted(guess)}?" if guess else "put it in or above the top's layer"
        yield Finding(f"{unused}: layer {quoted(layer.name)} writes {tops}", span, help=help)
    elif layer.bottom and layer.type != "Python" and layer.type in all_specs():
        message = f"{unused}: a {layer.type} layer's shape follows from its bottoms"
        yield Finding(message, span, help="remove it, or declare the top that is unknown upstream")

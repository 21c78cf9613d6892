"""A file's text after `fmt` or `upgrade`. The files of other tools come back as they are."""

from dataclasses import replace
from typing import NamedTuple

from protolint.diagnostics import Diagnostic
from protolint.document import kind_of, load
from protolint.errors import ProtolintError
from protolint.findings import Finding
from protolint.project.lint import exclusion_advice
from protolint.project.settings import Project
from protolint.schema.dialects import load_schema
from protolint.source import Source
from protolint.syntax.format import format_tree
from protolint.syntax.parser import parse


class Rewritten(NamedTuple):
    text: str
    is_caffe: bool = True
    dropped: tuple[Diagnostic, ...] = ()  # About fields that Caffe ignores, and that are now gone.


def formatted(source: Source) -> str:
    return reformat(source, Project()).text


def reformat(source: Source, project: Project) -> Rewritten:
    """Raises ProtolintError on a syntax error."""
    tree = parse(source)
    if kind_of(tree, load_schema(project.options(source.path).proto)) == "other":
        return Rewritten(source.text, is_caffe=False)
    if tree.findings:
        raise _refusal("formatted", tree.findings[0], project)
    return Rewritten(format_tree(tree))


def upgrade(source: Source, project: Project) -> Rewritten:
    """Raises ProtolintError if the meaning of the old text is in doubt."""
    document = load(source, project.options(source.path))
    if document.kind == "other":
        return Rewritten(source.text, is_caffe=False)
    tree, lowered = document.tree, document.message.block
    dropped = [found for found in document.findings if found.rule == "ignored-legacy-field"]
    # Upgrading mends a net that mixes `layer` and `layers`, but a solver's two types may differ.
    mended = ("ignored-legacy-field", "mixed-syntax" if document.kind == "net" else "")
    faults = [found for found in document.findings if found.rule not in mended]
    if lowered is tree.root and not tree.findings and not tree.root.first("solver_type"):
        return Rewritten(source.text)
    if faults or lowered is None:
        raise _refusal("upgraded", faults[0], project)
    text = format_tree(replace(tree, root=lowered), verbatim=set(tree.root.fields))
    return Rewritten(text, dropped=tuple(map(Diagnostic.of, dropped)))


def _refusal(done: str, finding: Finding, project: Project) -> ProtolintError:
    found = Diagnostic.of(finding)
    message = f"{found.path}:{found.line}:{found.column}: not {done}: {found.message}"
    if found.name == "template-placeholder":
        message += f"; {exclusion_advice(found.path, project)}"
    elif found.fix and found.fix.safe:
        message += "; `protolint check --fix` mends that"
    return ProtolintError(message)

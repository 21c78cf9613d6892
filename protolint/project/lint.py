"""An analysis as the user wants to hear it: under the configuration and the file's comments."""

from dataclasses import replace

from protolint.analysis import Analysis, analyze_source
from protolint.diagnostics import Diagnostic
from protolint.document import Document
from protolint.files import absolute
from protolint.graph.model import State
from protolint.project.patterns import pattern_for
from protolint.project.settings import Project
from protolint.project.suppressions import Suppressions
from protolint.rules import all_rules
from protolint.source import Source


def lint(source: Source, project: Project, state: State | None = None) -> Analysis:
    """Errors can be silenced too, so this cannot tell whether a net is fit to run."""
    analysis = analyze_source(source, project.options(source.path), state)
    # In one state, a comment may look unused that is there for another.
    return replace(analysis, diagnostics=reported(analysis, project, audit=state is None))


def reported(analysis: Analysis, project: Project, *, audit: bool = False) -> list[Diagnostic]:
    """The diagnostics that are not silenced. `audit` adds those about the comments themselves."""
    kept = []
    by_source: dict[Source, list[Diagnostic]] = {analysis.document.source: []}
    for found in analysis.diagnostics:
        by_source.setdefault(found.span.source, []).append(found)
    documents = {document.source: document for document in analysis.documents}
    for source, diagnostics in by_source.items():
        document = documents.get(source)
        is_own = document is analysis.document
        if not is_own and project.excludes(source.path):
            continue
        disabled = project.disabled_rules(source.path)
        if document and document.kind != "other":
            comments = Suppressions(document.tree)
            diagnostics = [found for found in diagnostics if not comments.silence(found)]
            if audit and is_own:
                diagnostics += _audit(comments, document, analysis, disabled)
                diagnostics.sort(key=lambda found: found.span.start)
        kept += [_helped(found, project) for found in diagnostics if found.name not in disabled]
    return kept


def _audit(
    comments: Suppressions, document: Document, analysis: Analysis, disabled: set[str]
) -> list[Diagnostic]:
    # The families of rules that need something more than the file to have anything to say.
    lacking = {
        "C": True,
        "S": document.kind == "net",
        "X1": not analysis.options.weights,
        "X2": not analysis.options.against,
    }
    idle = tuple(family for family in lacking if lacking[family])

    def has_run(name: str) -> bool:
        return name not in disabled and not all_rules()[name].code.startswith(idle)

    # After an error, findings are withheld that would otherwise be made.
    findings = [*comments.findings, *(() if analysis.errors else comments.unused(has_run))]
    return [found for found in map(Diagnostic.of, findings) if not comments.silence(found)]


def _helped(found: Diagnostic, project: Project) -> Diagnostic:
    if found.name != "template-placeholder":
        return found
    return found._replace(help=exclusion_advice(found.path, project))


def exclusion_advice(path: str, project: Project) -> str:
    import json

    config = project.config_for(path)
    earlier = config.exclude.lines if config.exclude else ()
    # What JSON takes for a list of strings, TOML does too.
    patterns = json.dumps([*earlier, pattern_for(absolute(path), config.root)], ensure_ascii=False)
    name = config.file.name if config.file else "protolint.toml"
    place = f"[tool.protolint] in {name}" if name == "pyproject.toml" else name
    return f"to skip this template, set in {place}: exclude = {patterns}"

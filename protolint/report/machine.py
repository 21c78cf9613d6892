"""Diagnostics for programs: JSON, SARIF, and the annotations of GitHub and GitLab."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from inspect import cleandoc
from pathlib import Path
from typing import Any
from urllib.parse import quote

from protolint import __version__
from protolint.diagnostics import Diagnostic
from protolint.files import absolute
from protolint.findings import Fix, Severity
from protolint.report.text import printable, with_help
from protolint.rules import all_rules
from protolint.source import Source, Span, encode

Json = dict[str, Any]

_GITHUB_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}
_GITLAB_LEVELS = {Severity.ERROR: "major", Severity.WARNING: "minor", Severity.NOTE: "info"}


def as_json(diagnostics: Sequence[Diagnostic]) -> str:
    """The fields that ruff has bear its names."""
    return dump(
        [
            {
                "code": found.code,
                "name": found.name,
                "severity": found.severity,
                "message": found.message,
                "help": found.help,
                "filename": str(absolute(found.path)),
                **_locations(found.span),
                "fix": found.fix and _json_fix(found.fix, found.span.source),
                "related": [
                    {
                        "message": label,
                        "filename": str(absolute(span.source.path)),
                        **_locations(span),
                    }
                    for span, label in found.related
                ],
                "noqa_row": found.line,
                "url": None,
                "cell": None,
            }
            for found in diagnostics
        ]
    )


def _json_fix(fix: Fix, source: Source) -> Json:
    return {
        "applicability": "safe" if fix.safe else "unsafe",
        "message": fix.title,
        "edits": [
            {"content": text, **_locations(Span(source, start, end))}
            for start, end, text in fix.edits
        ],
    }


def _locations(span: Span) -> Json:
    first, last = _corners(span, "row", "column")
    return {"location": first, "end_location": last}


def as_sarif(diagnostics: Sequence[Diagnostic]) -> str:
    names = {name: index for index, name in enumerate(dict.fromkeys(d.name for d in diagnostics))}
    driver = {"name": "protolint", "version": __version__, "rules": list(map(_sarif_rule, names))}
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "results": [_sarif_result(found, names[found.name]) for found in diagnostics],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return dump({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=None)


def _sarif_rule(name: str) -> Json:
    rule = all_rules()[name]
    page = cleandoc(rule.page)
    return {
        "id": rule.code,
        "name": name,
        "shortDescription": {"text": page.partition("\n")[0]},
        "fullDescription": {"text": " ".join(page.partition("```")[0].split())},
        "help": {"text": page, "markdown": page},
        "defaultConfiguration": {"level": rule.severity},
    }


def _sarif_result(found: Diagnostic, rule_index: int) -> Json:
    result: Json = {
        "ruleId": found.code,
        "ruleIndex": rule_index,
        "level": found.severity,
        "message": _sarif_message(with_help(found.message, found.help)),
        "locations": [_sarif_location(found.span)],
    }
    if found.related:
        result["relatedLocations"] = [
            {"id": number, "message": _sarif_message(label), **_sarif_location(span)}
            for number, (span, label) in enumerate(found.related, 1)
        ]
    if found.fix and found.fix.edits:
        source = found.span.source
        replacements = [
            {"deletedRegion": _region(Span(source, start, end)), "insertedContent": {"text": text}}
            for start, end, text in found.fix.edits
        ]
        change = {"artifactLocation": _artifact(source), "replacements": replacements}
        description = _sarif_message(printable(found.fix.title))
        result["fixes"] = [{"description": description, "artifactChanges": [change]}]
    return result


def _sarif_message(text: str) -> Json:
    """In a message, `[text](target)` would be a link."""
    return {"text": text.replace("](", "\\](")}


def _sarif_location(span: Span) -> Json:
    return {
        "physicalLocation": {"artifactLocation": _artifact(span.source), "region": _region(span)}
    }


def _artifact(source: Source) -> Json:
    path = _from(Path.cwd(), source.path)
    return {"uri": path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))}


def _region(span: Span) -> Json:
    first, last = _corners(span, "Line", "Column")
    return {
        f"{end}{key}": corner[key]
        for end, corner in (("start", first), ("end", last))
        for key in corner
    }


def as_github(diagnostics: Sequence[Diagnostic]) -> str:
    root = absolute(os.environ.get("GITHUB_WORKSPACE") or ".")
    return "".join(_annotation(found, root) for found in diagnostics)


def _annotation(found: Diagnostic, root: Path) -> str:
    path = printable(_from(root, found.path).as_posix())
    last_line, last_column = found.span.source.position(found.span.end)
    properties = {
        "title": f"protolint ({found.code} {found.name})",
        "file": path,
        "line": found.line,
        "col": found.column,
        "endLine": last_line,
        "endColumn": last_column,
    }
    if last_line != found.line:  # GitHub takes columns only within one line.
        del properties["col"], properties["endColumn"]
    listed = ",".join(f"{key}={_escaped(str(value), '%:,')}" for key, value in properties.items())
    message = with_help(found.message, found.help)
    text = _escaped(f"{path}:{found.line}:{found.column}: {found.code} {message}", "%\n")
    return f"::{_GITHUB_LEVELS[found.severity]} {listed}::{text}\n"


def _escaped(text: str, characters: str) -> str:
    return text.translate({ord(character): f"%{ord(character):02X}" for character in characters})


def as_gitlab(diagnostics: Sequence[Diagnostic]) -> str:
    root = absolute(os.environ.get("CI_PROJECT_DIR") or ".")
    seen: Counter[str] = Counter()
    issues = []
    for found in diagnostics:
        path = _from(root, found.path).as_posix()
        # Without the line, so that a finding that only moves is not taken for a new one.
        identity = ascii((path, found.name, found.message))
        seen[identity] += 1
        begin, end = _corners(found.span, "line", "column")
        issues.append(
            {
                "check_name": found.code,
                "description": f"{found.code}: {printable(found.message)}",
                "severity": _GITLAB_LEVELS[found.severity],
                "fingerprint": hashlib.sha256(f"{identity}{seen[identity]}".encode()).hexdigest(),
                "location": {"path": path, "positions": {"begin": begin, "end": end}},
            }
        )
    return dump(issues)


def _corners(span: Span, *keys: str) -> list[Json]:
    return [dict(zip(keys, span.source.position(at), strict=True)) for at in span[1:]]


def _from(root: Path, path: str) -> Path:
    whole = absolute(path)
    return whole.relative_to(root) if whole.is_relative_to(root) else whole


def _valid(value: object) -> object:
    """Strict JSON readers refuse the surrogates that stand for bytes that are not UTF-8."""
    if isinstance(value, dict):
        return {key: _valid(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_valid(item) for item in value]
    return encode(value).decode("utf-8", "backslashreplace") if isinstance(value, str) else value


def dump(document: object, indent: int | None = 2) -> str:
    return json.dumps(_valid(document), indent=indent) + "\n"


RENDERERS: dict[str, Callable[[Sequence[Diagnostic]], str]] = {
    "json": as_json,
    "sarif": as_sarif,
    "github": as_github,
    "gitlab": as_gitlab,
}

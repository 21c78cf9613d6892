"""One file, read as far as a typed message in today's syntax."""

import os
import re
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from protolint.errors import UsageError
from protolint.files import absolute
from protolint.findings import Finding
from protolint.layers import all_specs
from protolint.limits import MAX_FILE_BYTES, MAX_LAYERS, LimitError
from protolint.options import Options
from protolint.schema.bind import Binder
from protolint.schema.dialects import DIALECTS, load_schema
from protolint.schema.legacy import lower_net, lower_solver
from protolint.schema.message import Message, message_class
from protolint.schema.model import Schema
from protolint.source import Source, Span, decode
from protolint.syntax.parser import is_web_page, parse
from protolint.syntax.tree import Block, Scalar, Tree

Kind = Literal["net", "solver", "other"]

_MESSAGES = {"net": "NetParameter", "solver": "SolverParameter", "other": "NetParameter"}
# After one of these findings nothing more is said of a file.
_FINAL = ("limit-exceeded", "not-text", "merge-conflict", "template-placeholder")
# These leave the block that they stand in whole.
_HARMLESS = ("comment-hides-text", "ignored-legacy-field", "mixed-syntax")


@dataclass(eq=False, repr=False)
class Document:
    source: Source
    tree: Tree  # As written. `message.block` is the same tree with legacy syntax lowered.
    kind: Kind
    message: Message  # A NetParameter or SolverParameter; empty unless `is_readable`.
    findings: list[Finding]
    is_readable: bool = True
    forks: dict[str, Span] = field(default_factory=dict)  # The first field of each fork used.

    def is_damaged(self, message: Message) -> bool:
        """Whether part of the message was lost to a finding, so that it cannot be trusted."""
        block = message.block
        return bool(self._damage) and block is not None and self._has_damage(block.start, block.end)

    @cached_property
    def doubtful_names(self) -> set[str]:
        """Every word and string of the damaged text: a blob of such a name may exist after all."""
        text = self.source.text
        return {
            word
            for entry in self.tree.root.fields
            if self._has_damage(entry.start, entry.end)
            for word in re.findall(r"""[^\s"':{}<>]+""", text[entry.start : entry.end])
        }

    @cached_property
    def has_lost_top(self) -> bool:
        """Whether a `top` has no value, so that any blob may exist."""
        layers = (entry for entry in self.tree.root.fields if isinstance(entry, Block))
        tops = (top for layer in layers for top in layer.entries("top"))
        return any(isinstance(top, Scalar) and not top.text for top in tops)

    @cached_property
    def _damage(self) -> list[int]:
        return sorted(found.span.start for found in self.findings if _loses_text(found))

    def _has_damage(self, start: int, end: int) -> bool:
        return bisect_left(self._damage, start) != bisect_left(self._damage, end)


def read_source(path: str | os.PathLike[str], options: Options | None = None) -> Source:
    """Raises OSError. Of an oversized file, only enough is read for the parser to refuse it."""
    name = os.fspath(path)
    if options and options.unsaved:
        text = options.unsaved.get(absolute(name))
        if text is not None:
            return Source(name, text)
    with Path(name).open("rb") as file:
        size = os.fstat(file.fileno()).st_size or MAX_FILE_BYTES  # A pipe has no size.
        return Source(name, decode(file.read(4 * min(size, MAX_FILE_BYTES) + 4)))


def load(source: Source, options: Options, kind: Kind | None = None) -> Document:
    """Parse, bind and lower. `kind` says what the file must be, where the caller knows."""
    if options.dialect not in DIALECTS:
        dialects = ", ".join(DIALECTS)
        raise UsageError(f"unknown dialect `{options.dialect}`; choose from {dialects}")
    schema = load_schema(options.proto)
    tree = parse(source)
    kind = kind or kind_of(tree, schema)
    descriptor = schema.messages[_MESSAGES[kind]]

    def unreadable(findings: list[Finding]) -> Document:
        empty = message_class(descriptor)(None, source)
        return Document(source, tree, kind, empty, findings, is_readable=False)

    if kind == "other":
        return unreadable([])
    if any(found.rule in _FINAL for found in tree.findings):
        return unreadable(tree.findings)
    binder = Binder(source, schema, options.dialect, all_specs())
    try:
        _check_layer_count(tree)
        message = binder.bind(tree.root, descriptor)
        findings = _merged(tree.findings, binder.findings)
        lowered = (lower_net if kind == "net" else lower_solver)(message, findings)
        if lowered is not tree.root:
            message = Binder(source, schema, options.dialect, all_specs()).bind(lowered, descriptor)
    except LimitError as error:
        return unreadable([error.finding])
    return Document(source, tree, kind, message, findings, forks=binder.forks)


def kind_of(tree: Tree, schema: Schema) -> Kind:
    """Other tools write `.prototxt` too. A file is Caffe's if its top-level fields are."""
    known = {name: schema.messages[_MESSAGES[name]].fields for name in ("net", "solver")}
    if isinstance(tree.root.first("net"), Scalar) and tree.root.first("base_lr"):
        return "solver"  # Even with layers in it.
    votes: dict[str, set[str]] = {"net": set(), "solver": set(), "other": set()}
    for entry in tree.root.entries():
        if entry.name in ("name", "type", "debug_info"):
            continue
        is_block = isinstance(entry, Block)
        if isinstance(entry, Block) and entry.first("top") and entry.first("type"):
            return "net"  # A layer, however its keyword is spelt.
        if isinstance(entry, Scalar) and not entry.text:
            continue
        for name, fields in known.items():
            if entry.name in fields and (fields[entry.name].message is not None) == is_block:
                votes[name].add(entry.name)
                break
        else:
            votes["other"].add(entry.name)
    kind: Kind = "solver" if len(votes["solver"]) > len(votes["net"]) else "net"
    if votes[kind] and (len(votes[kind]) >= min(len(votes["other"]), 3)):
        return kind
    if tree.findings:  # Too damaged to parse, but perhaps still recognisable.
        text = tree.source.text[: 2**20].replace("\0", "")
        if re.search(r"\b(?:base_lr|lr_policy|max_iter)\s*[:=]", text):
            return "solver"
        if is_web_page(text):  # A download of the page that shows the file.
            return "net"
        if re.search(r"(?:\b|\\n)layers?\s*[{<]", text) and re.search(r"\btop\b", text):
            return "net"
    return "other"


def _check_layer_count(tree: Tree) -> None:
    for name in ("layer", "layers"):
        if extra := next(islice(tree.root.entries(name), MAX_LAYERS, None), None):
            message = f"the net has more than {MAX_LAYERS:,} layers"
            raise LimitError(message, Span(tree.source, extra.start, extra.value_start))


def _loses_text(finding: Finding) -> bool:
    return finding.rule not in _HARMLESS and not (finding.fix and finding.fix.safe)


def _merged(syntax: list[Finding], fields: list[Finding]) -> list[Finding]:
    """One finding for one slip: the schema knows more of a bad value, and less of a bad line."""
    if not syntax:
        return list(fields)
    explained = {found.span.start for found in fields if found.rule == "wrong-type"}
    syntax = [
        found
        for found in syntax
        if found.rule != "invalid-syntax" or found.span.start not in explained
    ]
    garbled = {found.span.line for found in syntax if _loses_text(found)}
    return syntax + [found for found in fields if found.span.line not in garbled]

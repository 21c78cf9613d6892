"""The Lark parser for `grammar/prototxt.lark`, and how its rules build the tree."""

from functools import cache
from importlib.util import cache_from_source
from typing import Any

from lark import Lark, Transformer

from protolint.files import read_grammar
from protolint.syntax.tree import Block, Entry, Field, Scalar, ValueList


class Token:
    """All that Lark's parser reads of a token is `type`; its own class is slower to make."""

    __slots__ = ("end", "start", "type", "value")

    def __init__(self, type: str, value: Any, start: int, end: int) -> None:
        self.type = type
        self.value = value  # The text; for BLOCK_START the name; for PLAIN_FIELDS the Scalars.
        self.start = start
        self.end = end


class _TreeBuilder(Transformer[Any, list[Field]]):
    def start(self, children: list[Any]) -> Any:
        return children[0]

    def no_fields(self, _: list[Any]) -> list[Field]:
        return []

    def add_field(self, children: list[Any]) -> Any:
        fields, field = children
        fields.append(field)
        return fields

    def add_plain_fields(self, children: list[Any]) -> Any:
        fields, run = children
        fields += run.value
        return fields

    def add_plain_block(self, children: list[Any]) -> Any:
        fields, opening, inner, closing = children
        fields.append(Block(opening.value, inner, opening.start, opening.end - 1, closing.end))
        return fields

    def named(self, children: list[Any]) -> Any:
        name, field = children
        field.name, field.start = name.value, name.start
        if isinstance(field, ValueList):
            for item in field.items:
                item.name = name.value
        return field

    def block(self, children: list[Any]) -> Block:
        opening, fields, closing = children
        return Block("", fields, opening.start, opening.start, closing.end)

    def scalar(self, tokens: list[Token]) -> Scalar:
        text = (" " if tokens[0].type == "STRING" else "").join(token.value for token in tokens)
        return Scalar("", text, tokens[0].start, tokens[0].start, tokens[-1].end)

    def list(self, children: Any) -> ValueList:
        items: list[Entry] = children[1:-1]
        return ValueList("", items, children[0].start, children[0].start, children[-1].end)


@cache
def lark_parser() -> Lark:
    # Building the tables takes longer than checking a net, so they are kept beside the bytecode.
    tables = cache_from_source(__file__).removesuffix(".pyc") + ".tables"
    grammar = read_grammar("prototxt.lark")
    return Lark(grammar, parser="lalr", lexer="basic", transformer=_TreeBuilder(), cache=tables)


def terminal(name: str) -> str:
    """The regular expression of one of the grammar's terminals."""
    return f"(?:{lark_parser().get_terminal(name).pattern.to_regexp()})"

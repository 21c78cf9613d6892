"""Reads the text of a `.proto` file into a `Schema`, adding to what is already there."""

import re
from typing import Any, NamedTuple

from protolint.errors import UsageError
from protolint.schema.model import EnumType, FieldType, MessageType, Schema

_INTEGERS = "int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64"
_ZEROS: dict[str, Any] = {"float": 0.0, "double": 0.0, "bool": False, "string": "", "bytes": ""}
_ZEROS |= dict.fromkeys(_INTEGERS.split(), 0)
_IGNORED = {"syntax", "import", "option", "reserved", "extensions"}

_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_COMMENT = r"//[^\n]*+|/\*[\s\S]*?\*/"
# The comments above a statement, its words, the mark that ends it, and the comment after it.
_STATEMENT = re.compile(
    rf"""\s*+((?:(?:{_COMMENT})\s*+)*+)((?:[^;{{}}"'/]++|{_STRING}|{_COMMENT})*+)([;{{}}]?)"""
    r"(?:[ \t]*+//([^\n]*+))?"
)
_DECLARATION = re.compile(
    r"(?:(optional|repeated|required)\s+)?(?:([\w.]+)\s+)?(\w+)\s*=\s*(-?\w+)\s*(?:\[(.*)\])?",
    re.DOTALL,
)
_OPTION = re.compile(rf"(\w+)\s*=\s*({_STRING}|[^\s,]+)")


class _Declaration(NamedTuple):
    """A field whose type may be declared further down."""

    owner: MessageType
    field: FieldType
    type_name: str
    default: str | None
    offset: int


def read_proto(text: str, path: str, schema: Schema, fork: str | None = None) -> None:
    """Add a file's declarations to `schema`, tagged with `fork`.

    A message or enum that the schema already has gains the new members. A field that it already
    has keeps its type, because the layer specs rely on it.
    """
    _Reader(text, path, schema, fork).read()


class _Reader:
    def __init__(self, text: str, path: str, schema: Schema, fork: str | None) -> None:
        self.text = text
        self.path = path
        self.schema = schema
        self.fork = fork
        self.package = ""
        self.offset = 0
        self.scopes: list[tuple[MessageType | EnumType, int]] = []
        self.declarations: list[_Declaration] = []
        self.merged: set[tuple[MessageType, MessageType]] = set()

    def read(self) -> None:
        for statement in _STATEMENT.finditer(self.text):
            above, words, mark, after = statement.groups()
            self.offset = statement.start(2)
            if "/" in words:
                words = re.sub(f"({_STRING})|{_COMMENT}", lambda found: found[1] or " ", words)
            words = words.strip()
            if mark == ";":
                self._statement(words, after.strip() if after else _description(above))
            elif mark == "{":
                self._open(words, _description(above))
            elif words:
                raise self._error(f"expected ';' to end {_excerpt(words)}")
            elif mark == "}" and self.scopes:
                self._close()
            elif mark or statement.end() < len(self.text):
                raise self._error(f"unexpected {self.text[self.offset]!r}")
        if self.scopes:
            scope, self.offset = self.scopes[-1]
            raise self._error(f"{scope.name} is never closed")
        if not self.declarations:
            raise UsageError(f"{self.path} declares no messages with fields")
        self._add_fields()

    def _open(self, words: str, doc: str) -> None:
        outer = self.scopes[-1][0] if self.scopes else None
        prefix = f"{outer.name}." if outer else ""
        scope: MessageType | EnumType
        match words.split():
            case ["message", name] if name.isidentifier():
                name = prefix + name
                scope = self.schema.messages.setdefault(name, MessageType(name, {}, doc))
            case ["enum", name] if name.isidentifier():
                scope = self.schema.enums.setdefault(prefix + name, EnumType(prefix + name, {}))
            case ["oneof", _] if isinstance(outer, MessageType):
                scope = outer
            case _:
                raise self._error(f"expected a message or an enum, found {_excerpt(words)}")
        self.scopes.append((scope, self.offset))

    def _close(self) -> None:
        scope, self.offset = self.scopes.pop()
        if isinstance(scope, EnumType) and not scope.values:
            raise self._error(f"enum {scope.name} has no values")

    def _statement(self, words: str, doc: str) -> None:
        found = _DECLARATION.fullmatch(words)
        scope = self.scopes[-1][0] if self.scopes else None
        if found is None or scope is None or (found[2] is None) != isinstance(scope, EnumType):
            self._directive(words)
            return
        label, type_name, name, digits, option_text = found.groups()
        number = self._value("int32", digits)
        if isinstance(scope, EnumType):
            self._add_value(scope, name, number)
            return
        options = dict(_OPTION.findall(option_text)) if option_text else {}
        field = FieldType(name, number, type_name, label == "repeated", doc=doc, fork=self.fork)
        field.packed = options.get("packed") == "true"
        field.required = label == "required"
        self.declarations.append(
            _Declaration(scope, field, type_name, options.get("default"), self.offset)
        )

    def _directive(self, words: str) -> None:
        match words.replace("=", " ").split():
            case ["package", name]:
                self.package = name
            case [keyword, *_] if keyword not in _IGNORED:
                raise self._error(f"cannot read {_excerpt(words)}")

    def _add_value(self, enum: EnumType, name: str, number: int) -> None:
        if self.fork is None:
            enum.forks.pop(name, None)
        elif name not in enum.values:
            enum.forks[name] = self.fork
        enum.values.setdefault(name, number)

    def _add_fields(self) -> None:
        repeats = []
        for declaration in self.declarations:
            field = self._resolve(declaration)
            known = declaration.owner.fields.setdefault(field.name, field)
            if known is not field:
                repeats.append((known, field))
        for known, field in repeats:
            self._restate(known, field)

    def _restate(self, known: FieldType, field: FieldType) -> None:
        """Take from a second declaration of a field all that leaves its type as it is."""
        if self.fork is None:
            known.fork = None
            known.repeated_by_user = field.repeated and not known.repeated
            if (known.kind, known.repeated) == (field.kind, field.repeated):
                known.default = field.default
        if known.enum and field.enum:
            for name, number in list(field.enum.values.items()):
                self._add_value(known.enum, name, number)
        ours, theirs = known.message, field.message
        if ours and theirs and ours is not theirs and (ours, theirs) not in self.merged:
            # Forks give one block different type names. Its fields are what matters.
            self.merged.add((ours, theirs))
            for owner, inner, *_ in self.declarations:
                if owner is theirs:
                    self._restate(ours.fields.setdefault(inner.name, inner), inner)

    def _resolve(self, declaration: _Declaration) -> FieldType:
        owner, field, type_name, default, self.offset = declaration
        if type_name not in _ZEROS:
            found = self._find_type(type_name, owner.name)
            if isinstance(found, MessageType):
                field.kind, field.message = "message", found
            else:
                field.kind, field.enum = "enum", found
        if field.repeated or field.message:
            return field
        if field.enum:
            field.default = default or next(iter(field.enum.values))
            if field.default not in field.enum.values:
                raise self._error(f"{field.enum.name} has no value {_excerpt(field.default)}")
        else:
            field.default = self._value(field.kind, default) if default else _ZEROS[field.kind]
        return field

    def _find_type(self, name: str, scope: str) -> MessageType | EnumType:
        """Look in the enclosing messages, innermost first."""
        name = name.removeprefix(".").removeprefix(f"{self.package}.")
        while True:
            qualified = f"{scope}.{name}" if scope else name
            if found := self.schema.enums.get(qualified) or self.schema.messages.get(qualified):
                return found
            if not scope:
                raise self._error(f"unknown type {_excerpt(name)}")
            scope = scope.rpartition(".")[0]

    def _value(self, kind: str, text: str) -> Any:
        try:
            if kind in ("string", "bytes"):
                return re.sub(r"\\(.)", r"\1", text[1:-1])
            if kind == "bool":
                return {"true": True, "false": False}[text]
            if kind in ("float", "double"):
                return float(text)
            return int(text, 8 if text[0] == "0" and text.isdigit() else 0)
        except (KeyError, ValueError):
            raise self._error(f"{_excerpt(text)} is not a valid {kind}") from None

    def _error(self, problem: str) -> UsageError:
        line = self.text.count("\n", 0, self.offset) + 1
        return UsageError(f"{self.path}:{line}: {problem}")


def _description(comments: str) -> str:
    """The last paragraph of the comments above a statement, on one line."""
    if not comments:
        return ""
    paragraph = comments.strip().rpartition("\n\n")[2]
    return " ".join(line.strip("/* \t") for line in paragraph.splitlines()).strip()


def _excerpt(words: str) -> str:
    return repr(" ".join(words.split())[:60])

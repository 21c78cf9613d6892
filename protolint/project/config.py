"""Reading `protolint.toml`, or the `[tool.protolint]` table of `pyproject.toml`."""

import codecs
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from protolint.errors import UsageError
from protolint.findings import Severity
from protolint.graph.model import Inputs
from protolint.project.patterns import Patterns
from protolint.project.selection import Selection, read_selection
from protolint.schema.dialects import DIALECTS
from protolint.source import decode
from protolint.wording import closest, listed

CONFIG_FILES = ("protolint.toml", "pyproject.toml")  # In one folder, the first wins.


@dataclass(slots=True)
class Config:
    root: Path  # The folder that patterns are relative to.
    file: Path | None = None
    select: Selection | None = None
    ignore: Selection = field(default_factory=dict)
    per_file_ignores: Sequence[tuple[Patterns, Selection]] = ()
    include: Patterns | None = None
    exclude: Patterns | None = None
    dialect: str = "auto"
    proto: str | None = None
    inputs: Sequence[tuple[Patterns, Inputs]] = ()
    fail_on: Severity = Severity.WARNING


def config_of(folder: Path) -> Config | None:
    """The configuration that lies in this very folder."""
    for name in CONFIG_FILES:
        file = folder / name
        # Unlike Path.is_file, this is false in a folder that may not be read.
        if os.path.isfile(file) and (table := _read_table(file)) is not None:  # noqa: PTH113
            return _build(table, file, folder)
    return None


def read_config(file: Path, root: Path) -> Config:
    table = _read_table(file)
    if table is None:
        raise UsageError(f"{file}: there is no [tool.protolint] table")
    return _build(table, file, root)


def _read_table(file: Path) -> dict[str, Any] | None:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from error
    shared = file.name == "pyproject.toml"
    if shared and b"protolint" not in data:
        return None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{file}: the file is UTF-16; save it as UTF-8")
    import tomllib

    try:
        document = tomllib.loads(decode(data).removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: not valid TOML: {error}") from error
    tools = document.get("tool")
    table = tools.get("protolint") if isinstance(tools, dict) else None
    if table is None:
        return None if shared else document
    if not isinstance(table, dict):
        raise UsageError(f"{file}: `tool.protolint` must be a table")
    if not shared and (stray := document.keys() - {"tool"}):
        raise UsageError(f"{file}: `{min(stray)}` stands outside the [tool.protolint] table")
    return table


def _build(table: dict[str, Any], file: Path, root: Path) -> Config:
    def patterns(value: object) -> Patterns:
        return Patterns(root, _strings(value))

    def per_file(read: Callable[[object], Any]) -> Callable[[object], Any]:
        return lambda value: [
            (patterns([pattern]), read(item)) for pattern, item in _table(value).items()
        ]

    readers: dict[str, Callable[[object], Any]] = {
        "select": _rules,
        "ignore": _rules,
        "per-file-ignores": per_file(_rules),
        "include": patterns,
        "exclude": patterns,
        "dialect": lambda value: _choice(value, DIALECTS),
        "proto": lambda value: _existing_file(value, file.parent),
        "inputs": per_file(_shapes),
        "fail-on": lambda value: Severity(_choice(value, list(Severity))),
    }
    config = Config(root, file)
    for key, value in table.items():
        if key not in readers:
            raise UsageError(f"{file}: unknown key `{key}`; {_suggestion(key, list(readers))}")
        try:
            setattr(config, key.replace("-", "_"), readers[key](value))
        except ValueError as error:
            raise UsageError(f"{file}: `{key}`: {error}") from error
    return config


def _suggestion(word: str, known: Sequence[str]) -> str:
    near = closest(word, known)
    return f"did you mean `{near}`?" if near else f"expected {listed(known, 'or')}"


def _strings(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"expected a list of strings, found {value!r}")
    return value


def _table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a table whose keys are file patterns, found {value!r}")
    return value


def _rules(value: object) -> Selection:
    return read_selection(_strings(value))


def _choice(value: object, known: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"unknown value {value!r}; {_suggestion(str(value), known)}")
    return value


def _existing_file(value: object, folder: Path) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected a path, found {value!r}")
    if not (folder / value).is_file():
        raise ValueError(f"there is no file {folder / value}")
    return str(folder / value)


def _shapes(value: object) -> Inputs:
    if isinstance(value, dict) and all(
        isinstance(shape, list)
        and all(size == "?" or (type(size) is int and size > 0) for size in shape)
        for shape in value.values()
    ):
        return {name: [None if size == "?" else size for size in value[name]] for name in value}
    example = '"train.prototxt" = { data = [64, 3, 227, 227] }'
    raise ValueError(f"expected positive sizes for each blob, as in {example}; found {value!r}")

"""The open texts, their analyses, and what makes an analysis stale."""

import logging
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from lsprotocol import types
from pygls.uris import to_fs_path

from protolint.analysis import Analysis, analyze_source
from protolint.errors import ProtolintError
from protolint.files import absolute, find_input
from protolint.lsp.positions import LineIndex
from protolint.options import Options
from protolint.project.config import CONFIG_FILES
from protolint.project.lint import lint
from protolint.project.settings import Project
from protolint.source import Source, Span

Stamp = tuple[int, int] | None  # A file's time and size, or None if there is no such file.


class Snapshot:
    """One version of an open file. It is analysed once, when something first asks."""

    def __init__(self, workspace: "Workspace", uri: str, version: int, text: str) -> None:
        self.workspace = workspace
        self.uri = uri
        self.version = version
        # A text that was never saved counts as a file in the working directory.
        self.path = absolute(to_fs_path(uri) or "untitled.prototxt")
        # A solver may reach it from the working directory, which has no symbolic links.
        self.aliases = {self.path, Path(os.path.realpath(self.path))}
        self.source = Source(str(self.path), text)
        self.lines = LineIndex(text, workspace.encoding)
        self.is_published = False
        # Set with the analysis.
        self.failure: str | None = None  # Why it has no diagnostics.
        self.is_excluded = False
        self.inputs: dict[Path, Stamp] = {}  # The other files that it depends on.
        self._other_files: dict[Source, tuple[str, LineIndex]] = {}

    @cached_property
    def project(self) -> Project:
        return Project(unsaved=self.workspace.texts())

    @cached_property
    def analysis(self) -> Analysis:
        """Never raises. Under a bad configuration, the other features work from the defaults."""
        try:
            try:
                self.is_excluded = self.project.excludes(self.path)
                analysis = lint(self.source, self.project)
            except (ProtolintError, OSError) as error:
                self.failure = str(error)
                analysis = analyze_source(self.source, Options())
        except Exception as error:
            logging.exception("cannot analyse %s", self.path)
            self.failure = f"protolint failed on this text, which is a bug: {error!r}"
            analysis = analyze_source(Source(self.source.path, ""), Options())
        if self.failure or self.is_excluded:
            analysis.diagnostics = []
        self.inputs = self._inputs_of(analysis)
        return analysis

    def is_stale(self) -> bool:
        """Whether a file that the analysis depends on has changed on disk."""
        return bool(self.inputs) and self.inputs != self._inputs_of(self.analysis)

    def _inputs_of(self, analysis: Analysis) -> dict[Path, Stamp]:
        paths = [folder / name for folder in self.path.parents for name in CONFIG_FILES]
        paths += [Path(net.source.path) for net in analysis.documents[1:]]
        if analysis.options.proto:
            paths.append(Path(analysis.options.proto))
        for name in analysis.solver.nets if analysis.solver else ():
            # A missing net may appear where it is named, or beside the solver.
            paths.append(find_input(name, self.source.path) or self.path.parent)
        return {absolute(path): _stamp(path) for path in paths}

    def range(self, span: Span) -> types.Range:
        return self.lines.range(span.start, span.end)

    def location(self, span: Span) -> types.Location:
        """Where a span is, in this file or in one that it names."""
        source = span.source
        if source is self.source:
            return types.Location(self.uri, self.range(span))
        if source not in self._other_files:
            uri = self.workspace.uri_of(absolute(source.path))
            self._other_files[source] = uri, LineIndex(source.text, self.lines.encoding)
        uri, lines = self._other_files[source]
        return types.Location(uri, lines.range(span.start, span.end))


class Workspace:
    def __init__(self, encoding: str = "utf-16") -> None:
        self.encoding = encoding
        self.snapshots: dict[str, Snapshot] = {}

    def texts(self) -> dict[Path, str]:
        files = self.snapshots.values()
        return {path: file.source.text for file in files for path in file.aliases}

    def uri_of(self, path: Path) -> str:
        """An open file keeps the client's own spelling."""
        uris = (uri for uri, snapshot in self.snapshots.items() if path in snapshot.aliases)
        return next(uris, path.as_uri())

    def open(self, uri: str, version: int, text: str) -> Snapshot:
        self.snapshots[uri] = snapshot = Snapshot(self, uri, version, text)
        self._renew_readers_of(snapshot)
        return snapshot

    def change(
        self, uri: str, version: int, changes: Sequence[types.TextDocumentContentChangeEvent]
    ) -> None:
        text = self.snapshots[uri].source.text
        for change in changes:
            if isinstance(change, types.TextDocumentContentChangePartial):
                lines = LineIndex(text, self.encoding)
                start, end = lines.offset(change.range.start), lines.offset(change.range.end)
                text = text[:start] + change.text + text[end:]
            else:
                text = change.text
        self.open(uri, version, text)

    def close(self, uri: str) -> None:
        if snapshot := self.snapshots.pop(uri, None):
            self._renew_readers_of(snapshot)

    def renew_stale(self) -> bool:
        """Look at the disk. True if an analysis had to be dropped."""
        stale = [snapshot for snapshot in self.snapshots.values() if snapshot.is_stale()]
        self._renew(stale)
        return bool(stale)

    def _renew_readers_of(self, net: Snapshot) -> None:
        self._renew([file for file in self.snapshots.values() if net.aliases & file.inputs.keys()])

    def _renew(self, snapshots: list[Snapshot]) -> None:
        for old in snapshots:
            self.snapshots[old.uri] = Snapshot(self, old.uri, old.version, old.source.text)


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size

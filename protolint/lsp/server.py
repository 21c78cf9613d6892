"""The server: it keeps the texts in step, decides when to work, and calls the features."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from lsprotocol import types
from pygls.capabilities import get_capability  # type: ignore[attr-defined]
from pygls.exceptions import JsonRpcException, JsonRpcInternalError
from pygls.lsp.server import LanguageServer

from protolint import __version__
from protolint.errors import ProtolintError
from protolint.lsp import actions, completion, diagnostics, hints, hover, navigation, outline
from protolint.lsp.protocol import Protocol
from protolint.lsp.workspace import Snapshot, Workspace

_PAUSE = 0.003  # Seconds without a message, after which a burst of them is taken to be over.
_DISK_INTERVAL = 1.0  # Many editors do not watch files, and none watches outside its folders.

Feature = Callable[[Snapshot, Any], object]


class Server(LanguageServer):
    protocol: Protocol

    def __init__(self) -> None:
        super().__init__("protolint", __version__, protocol_cls=Protocol)
        self.files = Workspace()
        self._publishing: asyncio.Task[None] | None = None
        self._register_notifications()
        self._register_requests()

    def _register_notifications(self) -> None:
        @self.feature(types.INITIALIZE)
        def initialize(params: types.InitializeParams) -> None:
            self.files.encoding = self.workspace.position_encoding or "utf-16"

        @self.feature(types.INITIALIZED)
        async def initialized(params: types.InitializedParams) -> None:
            while True:
                await asyncio.sleep(_DISK_INTERVAL)
                self._look_at_disk()

        @self.feature(types.TEXT_DOCUMENT_DID_OPEN)
        def did_open(params: types.DidOpenTextDocumentParams) -> None:
            document = params.text_document
            self.files.open(document.uri, document.version, document.text)
            self._publish_soon()

        @self.feature(types.TEXT_DOCUMENT_DID_CHANGE)
        def did_change(params: types.DidChangeTextDocumentParams) -> None:
            document = params.text_document
            self.files.change(document.uri, document.version, params.content_changes)
            self._publish_soon()

        @self.feature(types.TEXT_DOCUMENT_DID_CLOSE)
        def did_close(params: types.DidCloseTextDocumentParams) -> None:
            uri = params.text_document.uri
            self.files.close(uri)
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
            self._publish_soon()

        for method in (types.TEXT_DOCUMENT_DID_SAVE, types.WORKSPACE_DID_CHANGE_WATCHED_FILES):
            self.feature(method)(lambda params: self._look_at_disk())

    def _register_requests(self) -> None:
        def complete(snapshot: Snapshot, params: types.CompletionParams) -> object:
            snippets = self._supports("text_document.completion.completion_item.snippet_support")
            return completion.complete(snapshot, params, snippets=snippets)

        def describe(snapshot: Snapshot, params: types.HoverParams) -> object:
            formats = self._supports("text_document.hover.content_format") or ()
            return hover.hover(snapshot, params, markdown=types.MarkupKind.Markdown in formats)

        def symbols(snapshot: Snapshot, params: types.DocumentSymbolParams) -> object:
            nested = "text_document.document_symbol.hierarchical_document_symbol_support"
            return (outline.symbols if self._supports(nested) else outline.flat_symbols)(snapshot)

        triggers = types.CompletionOptions(trigger_characters=['"', " "])
        kinds = types.CodeActionOptions(code_action_kinds=actions.KINDS)
        self._serve(types.TEXT_DOCUMENT_COMPLETION, complete, triggers)
        self._serve(types.TEXT_DOCUMENT_HOVER, describe)
        self._serve(types.TEXT_DOCUMENT_INLAY_HINT, hints.inlay_hints)
        self._serve(types.TEXT_DOCUMENT_DEFINITION, navigation.definition)
        self._serve(types.TEXT_DOCUMENT_REFERENCES, navigation.references)
        self._serve(types.TEXT_DOCUMENT_DOCUMENT_HIGHLIGHT, navigation.highlights)
        self._serve(types.TEXT_DOCUMENT_PREPARE_RENAME, navigation.prepare_rename)
        self._serve(types.TEXT_DOCUMENT_RENAME, navigation.rename)
        self._serve(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, symbols)
        self._serve(types.TEXT_DOCUMENT_FOLDING_RANGE, lambda file, _: outline.folds(file))
        self._serve(types.TEXT_DOCUMENT_CODE_ACTION, actions.code_actions, kinds)
        self._serve(types.TEXT_DOCUMENT_FORMATTING, lambda file, _: actions.formatting(file))

    def _serve(self, method: str, feature: Feature, options: object = None) -> None:
        """Answer from the text that was asked about, unless a newer one was asked about too."""
        last_asked: dict[str, int] = {}

        @self.feature(method, options)
        async def answer(params: Any) -> object:
            snapshot = self.files.snapshots.get(params.text_document.uri)
            if snapshot is None:
                return None
            last_asked[snapshot.uri] = snapshot.version
            await self._pause_in_messages()
            if last_asked[snapshot.uri] != snapshot.version:
                raise JsonRpcException("the text has changed", types.LSPErrorCodes.ContentModified)
            try:
                return feature(snapshot, params)
            except ProtolintError as error:
                raise JsonRpcException(str(error), types.LSPErrorCodes.RequestFailed) from None

    def _supports(self, capability: str) -> Any:
        return get_capability(self.client_capabilities, capability)

    async def _pause_in_messages(self) -> None:
        """Let the messages that are waiting be read: they may cancel or outdate the work."""
        seen = None
        while seen != self.protocol.received:
            seen = self.protocol.received
            await asyncio.sleep(_PAUSE)

    def _look_at_disk(self) -> None:
        if self.files.renew_stale():
            self._publish_soon()
            if self._supports("workspace.inlay_hint.refresh_support"):
                self.workspace_inlay_hint_refresh(None)

    def _publish_soon(self) -> None:
        if self._publishing is None or self._publishing.done():
            self._publishing = asyncio.create_task(self._publish())

    async def _publish(self) -> None:
        """One file at a time, each in its newest version, until none is due."""
        while True:
            await self._pause_in_messages()
            due = (file for file in self.files.snapshots.values() if not file.is_published)
            if (snapshot := next(due, None)) is None:
                gc.collect()
                return
            snapshot.is_published = True
            found = diagnostics.diagnostics(snapshot)
            self.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(snapshot.uri, found, snapshot.version)
            )

    def report_server_error(self, error: Exception, source: Any) -> None:
        """A bug goes to the editor's log. A refusal has reached the client as the answer."""
        if isinstance(error, JsonRpcInternalError):
            logging.error("%s", error, exc_info=True)


def serve() -> int:
    """Talk to an editor on standard input and output until it leaves."""
    logging.getLogger("pygls").setLevel(logging.CRITICAL)  # It logs each refusal as a crash.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Else pygls waits for one more line of input.
    server = Server()
    # Collecting cycles took a quarter of each analysis, so it waits until the diagnostics are out.
    gc.freeze()
    gc.set_threshold(1_000_000)
    # pygls closes the stream that it writes to, and `sys.stdout` is flushed after we return.
    server.start_io(stdout=os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
    return server.protocol.exit_code

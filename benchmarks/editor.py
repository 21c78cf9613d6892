"""The language server: from an edit to its diagnostics, beside a cold `check`."""

import asyncio
import statistics
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from benchmarks.harness import PROTOLINT, Bench, Comparison
from benchmarks.lint import write_deep_net

_EDITS = {"A valid edit": " ", "A half-written field": "bot ", "An unclosed block": "param { "}


def run(bench: Bench) -> None:
    path = write_deep_net(bench.folder, 0, 96)
    cold = bench.time_command(*PROTOLINT, "check", "--fail-on", "error", path.name, repeats=9)
    title = f"{path.read_text().count('layer {')} layers"
    table = Comparison(title, "ms", ["protolint", "cold check"])
    for row, delay in asyncio.run(_delays(path)).items():
        table.add(row, {"protolint": delay, "cold check": cold})


async def _delays(path: Path) -> dict[str, float]:
    client = LanguageClient("benchmark", "1")
    published: asyncio.Queue[object] = asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda p: published.put_nowait(p))
    await client.start_io(*PROTOLINT, "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    text = path.read_text()
    item = types.TextDocumentItem(path.as_uri(), "prototxt", 0, text)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await published.get()

    middle = text.index("top:", len(text) // 2)
    times: dict[str, list[float]] = {row: [] for row in _EDITS}
    for version, row in enumerate(15 * list(_EDITS), 1):
        change = types.TextDocumentContentChangeWholeDocument(
            text[:middle] + _EDITS[row] + text[middle:]
        )
        document = types.VersionedTextDocumentIdentifier(version, item.uri)
        began = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        await published.get()
        times[row].append(1000 * (time.perf_counter() - began))
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return {row: statistics.median(each) for row, each in times.items()}

"""The real server, over standard input and output."""

import asyncio
import json
import subprocess
import sys

import pytest
import pytest_lsp
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tests.lsp.texts import NET, SOLVER, edited, everything

COMMAND = [sys.executable, "-m", "protolint", "lsp"]
BROKEN = NET.replace('bottom: "pool1"', 'bottom: "pool"')

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_lsp.fixture(
    config=pytest_lsp.ClientServerConfig(server_command=COMMAND),
    params=["utf-16", "utf-8"],
    scope="module",
    loop_scope="module",
)
async def client(request, lsp_client: pytest_lsp.LanguageClient):
    capabilities = pytest_lsp.client_capabilities("visual-studio-code")
    capabilities.general = types.GeneralClientCapabilities(position_encodings=[request.param])
    result = await lsp_client.initialize_session(types.InitializeParams(capabilities))
    lsp_client.encoding = result.capabilities.position_encoding
    assert lsp_client.encoding == request.param
    yield
    await lsp_client.shutdown_session()


class File:
    def __init__(self, client, path, text):
        self.client, self.uri, self.version = client, path.as_uri(), 1
        self.id = types.TextDocumentIdentifier(self.uri)
        item = types.TextDocumentItem(self.uri, "prototxt", self.version, text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def change(self, text, within=None):
        self.version += 1
        change = types.TextDocumentContentChangeWholeDocument(text)
        if within:
            change = types.TextDocumentContentChangePartial(within, text)
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def close(self):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.id))

    async def shows(self, *rules):
        """Wait until these are the file's diagnostics."""
        async with asyncio.timeout(30):
            while (found := self.client.diagnostics.get(self.uri)) is None or (
                tuple(diagnostic.code for diagnostic in found) != rules
            ):
                await asyncio.sleep(0.005)
        return found


async def test_diagnostics_follow_the_unsaved_text(client, tmp_path):
    file = File(client, tmp_path / "我的 net.prototxt", BROKEN)
    [found] = await file.shows("unknown-bottom")
    assert found.severity == types.DiagnosticSeverity.Error
    assert "did you mean `pool1`?" in found.message
    file.change('"pool1"', found.range)
    await file.shows()
    file.change(BROKEN)
    await file.shows("unknown-bottom")
    file.close()
    await file.shows()


async def test_positions_after_wide_characters_and_false_line_ends(client, tmp_path):
    line = 'layer { name: "卷😀" type: "ReLU" bottom: "dat" top: "r" }'
    head = 'layer { name: "in" type: "Input" top: "data" input_param { shape { dim: 1 } } }'
    file = File(client, tmp_path / "net.prototxt", f"# \f \u2028 \x85\r\n{head}\r{line}")
    [found] = await file.shows("unknown-bottom")
    column = line.index('"dat"') + {"utf-16": 1, "utf-8": 5}[client.encoding]
    assert found.range.start == types.Position(2, column)
    file.change('"data"', found.range)
    await file.shows()


async def test_a_solver_follows_its_net(client, tmp_path):
    path = tmp_path / "net.prototxt"
    solver = File(client, tmp_path / "solver.prototxt", SOLVER)
    await solver.shows("missing-net-file")
    path.write_text(BROKEN)
    [found] = await solver.shows("unknown-bottom")
    assert found.range.start.line == 0
    assert found.related_information[0].location.uri == path.as_uri()
    assert found.related_information[0].location.range.start.line == 30
    net = File(client, path, NET)
    await solver.shows()
    net.close()
    await solver.shows("unknown-bottom")
    path.write_text(NET)
    client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([]))
    await solver.shows()


async def test_the_configuration_is_that_of_check(client, tmp_path):
    file = File(client, tmp_path / "net.prototxt", BROKEN)
    saved = types.DidSaveTextDocumentParams(file.id)
    for setting in ('ignore = ["unknown-bottom"]', 'exclude = ["net.prototxt"]'):
        (tmp_path / "protolint.toml").write_text("ignore = 3")
        client.text_document_did_save(saved)
        [found] = await file.shows(None)
        assert "protolint.toml" in found.message
        (tmp_path / "protolint.toml").write_text(setting)
        client.text_document_did_save(saved)
        await file.shows()


async def test_each_request_is_served(client, tmp_path):
    text = NET.replace("stride: 2", "stride = 2")
    file = File(client, tmp_path / "net.prototxt", text)
    at = {"text_document": file.id, "position": types.Position(23, 13)}
    assert "(8, 20, 24, 24)" in (
        (await client.text_document_hover_async(types.HoverParams(**at))).contents.value
    )
    items = await client.text_document_completion_async(types.CompletionParams(**at))
    assert [item.label for item in items] == ["conv1", "data", "label"]
    [top] = await client.text_document_definition_async(types.DefinitionParams(**at))
    assert top.range.start.line == 19
    references = types.ReferenceParams(types.ReferenceContext(True), **at)
    assert len(await client.text_document_references_async(references)) == 4
    with pytest.raises(JsonRpcException, match="already has a blob"):
        await client.text_document_rename_async(types.RenameParams(**at, new_name="fc"))
    hints = types.InlayHintParams(file.id, everything(text))
    assert len(await client.text_document_inlay_hint_async(hints)) == 7
    symbols = await client.text_document_document_symbol_async(types.DocumentSymbolParams(file.id))
    assert symbols[2].name == "conv1"
    assert await client.text_document_folding_range_async(types.FoldingRangeParams(file.id))
    context = types.CodeActionContext([], only=["source.fixAll"])
    [fix] = await client.text_document_code_action_async(
        types.CodeActionParams(file.id, everything(text), context)
    )
    assert edited(text, fix.edit.changes[file.uri], client.encoding) == text.replace("=", ":")
    file.change("layer{top:'a'}")
    formatting = types.DocumentFormattingParams(file.id, types.FormattingOptions(2, True))
    [edit] = await client.text_document_formatting_async(formatting)
    assert edit.new_text.startswith("layer {\n  top: ")


def framed(method, id=None, **params):
    message = {"jsonrpc": "2.0", "method": method}
    message |= {key: value for key, value in (("id", id), ("params", params)) if value}
    body = json.dumps(message).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def next_message(stream):
    length = int(stream.readline().split()[1])
    while stream.readline().strip():
        pass
    return json.loads(stream.read(length))


async def test_a_burst_of_typing_is_analysed_only_at_its_end():
    document = {"uri": "untitled:net"}
    hover = {"textDocument": document, "position": {"line": 0, "character": 0}}
    item = {**document, "languageId": "prototxt", "version": 0, "text": NET}
    burst = framed("initialize", "start", capabilities={})
    burst += framed("textDocument/didOpen", textDocument=item)
    for version in range(1, 51):
        change = {"textDocument": {**document, "version": version}}
        burst += framed("textDocument/didChange", **change, contentChanges=[{"text": BROKEN}])
        burst += framed("textDocument/hover", version, **hover)
    with subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write(burst)
        server.stdin.flush()
        versions, answered = [], []
        while 50 not in versions or 50 not in answered:
            message = next_message(server.stdout)
            versions += [message["params"]["version"]] if "params" in message else []
            answered += [message["id"]] if "result" in message else []
        server.stdin.close()
    assert len(versions) + len(answered) < 50  # 3, unless the machine stalls the reading.
    assert server.returncode == 1  # It was never shut down.


async def test_requests_out_of_turn_and_malformed_ones_are_refused():
    messages = [
        framed("textDocument/documentSymbol", 1, textDocument={"uri": "untitled:a"}),
        framed("initialize", 2, capabilities={}),
        framed("textDocument/hover", 3, position="here"),
        b"Content-Length: 3\r\n\r\n{{{",
        framed("no/such/method", 4, a=1),
        framed("shutdown", 5),
        framed("shutdown", 6),
        framed("exit"),
    ]
    with subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write(b"".join(messages))
        server.stdin.flush()
        answers = [next_message(server.stdout) for _ in range(6)]
        assert server.wait(30) == 0
    codes = {answer["id"]: answer.get("error", {}).get("code") for answer in answers}
    assert codes == {1: -32002, 2: None, 3: -32602, 4: -32601, 5: None, 6: -32600}

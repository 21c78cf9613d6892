"""Every request, at any place in any text, gives an answer that the protocol allows."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from lsprotocol import types

from protolint.errors import ProtolintError
from protolint.lsp import actions, completion, diagnostics, hints, hover, navigation, outline
from tests.lsp.texts import NET, SOLVER, TWO_PHASES, edited, everything, opened

PIECES = [*"{}<>[]:,\"'#\\=\n\r\f\0 ", "😀", "\ud800", "\u2028", "layer {", "top: ", "input: 'a'"]
SPLICES = st.tuples(st.integers(0, 800), st.integers(0, 12), st.sampled_from(["", *PIECES]))


def ask_about_text(snapshot):
    document, text = types.TextDocumentIdentifier(snapshot.uri), snapshot.source.text
    diagnostics.diagnostics(snapshot)
    assert snapshot.failure is None
    hints.inlay_hints(snapshot, types.InlayHintParams(document, everything(text)))
    outline.folds(snapshot)
    for symbol in outline.symbols(snapshot):
        inner, outer = symbol.selection_range, symbol.range
        assert symbol.name.strip()
        assert outer.start <= inner.start <= inner.end <= outer.end
    if edits := actions.formatting(snapshot):
        assert edited(text, edits) == actions.formatted(snapshot.source)
    context = types.CodeActionContext([])
    actions.code_actions(snapshot, types.CodeActionParams(document, everything(text), context))


def ask_at(snapshot, position):
    at = {"text_document": types.TextDocumentIdentifier(snapshot.uri), "position": position}
    cursor = snapshot.lines.position(snapshot.lines.offset(position))
    for item in completion.complete(snapshot, types.CompletionParams(**at), snippets=True)[:1]:
        replaced = item.text_edit.range
        assert replaced.start <= cursor <= replaced.end
        assert replaced.start.line == replaced.end.line
    hover.hover(snapshot, types.HoverParams(**at), markdown=True)
    navigation.definition(snapshot, types.DefinitionParams(**at))
    navigation.highlights(snapshot, types.DocumentHighlightParams(**at))
    with suppress(ProtolintError):
        navigation.prepare_rename(snapshot, types.PrepareRenameParams(**at))
        navigation.rename(snapshot, types.RenameParams(**at, new_name="new"))


@given(st.sampled_from([NET, TWO_PHASES, SOLVER]), st.lists(SPLICES, min_size=1, max_size=4))
def test_damaged_texts(text, splices):
    for start, length, piece in splices:
        start %= len(text) + 1
        text = text[:start] + piece + text[start + length :]
    snapshot, _ = opened(text)
    ask_about_text(snapshot)
    for start, _, _ in splices:
        for offset in range(start - 2, start + 3):
            ask_at(snapshot, snapshot.lines.position(offset % (len(text) + 1)))


def test_typing_a_net_one_character_at_a_time():
    for end in range(len(TWO_PHASES) + 1):
        snapshot, _ = opened(TWO_PHASES[:end])
        ask_about_text(snapshot)
        ask_at(snapshot, snapshot.lines.position(end))

import pytest
from lsprotocol import types

from protolint.errors import ProtolintError
from protolint.lsp import actions, diagnostics, hints, hover, navigation, outline
from tests.helpers import rules_in
from tests.lsp.texts import NET, SOLVER, TWO_PHASES, ask, edited, everything, marked, opened

LEGACY = """\
input: "data"
input_dim: 1 input_dim: 3 input_dim: 8 input_dim: 8
layers { name: "flat" type: FLATTEN bottom: "data" top: "flat" }
"""


def hints_in(text, within=None):
    snapshot, _ = opened(text)
    params = types.InlayHintParams(types.TextDocumentIdentifier(""), within or everything(text))
    return [(hint.position.line, hint.label) for hint in hints.inlay_hints(snapshot, params)]


def hovered(text, markdown=True):
    found = ask(hover.hover, types.HoverParams, text, settings={"markdown": markdown})
    return found and found.contents.value


def defined_on(text, **where):
    found = ask(navigation.definition, types.DefinitionParams, text, **where)
    return [location.range.start.line for location in found or ()]


def renamed(text, name):
    edit = ask(navigation.rename, types.RenameParams, text, new_name=name)
    return edited(text, *edit.changes.values())


def actions_at(text, **context):
    snapshot, cursor = opened(text)
    params = types.CodeActionParams(
        types.TextDocumentIdentifier(snapshot.uri),
        types.Range(cursor, cursor),
        types.CodeActionContext([], **context),
    )
    found = actions.code_actions(snapshot, params)
    return {action.title: edited(text, *action.edit.changes.values()) for action in found}


def test_each_top_has_its_shape():
    assert hints_in(NET) == [
        (4, "(8, 3, 28, 28)"),
        (5, "(8)"),
        (12, "(8, 20, 24, 24)"),
        (19, "(8, 20, 24, 24)"),
        (24, "(8, 20, 12, 12)"),
        (31, "(8, 10)"),
        (34, "()"),
    ]
    some = types.Range(types.Position(20, 0), types.Position(28, 0))
    assert hints_in(NET, some) == [(24, "(8, 20, 12, 12)")]


def test_hints_for_phases_and_for_legacy_syntax():
    assert hints_in(TWO_PHASES)[2] == (2, "(8, 4) TRAIN  (2, 4) TEST")
    assert hints_in(LEGACY) == [(0, "(1, 3, 8, 8)"), (2, "(1, 192)")]


def test_hints_above_a_half_written_layer_stay():
    assert hints_in(NET + 'layer {\n  name: "ne') == hints_in(NET)


@pytest.mark.parametrize("place", ['name: "conv‸1"', 'type: "Conv‸olution"', 'top: "con‸v1"'])
def test_hover_on_a_layer_or_its_top(place):
    text = hovered(marked(NET, place.replace("‸", ""), place))
    for fact in ("(8, 20, 24, 24)", "28 - 5 + 1 = 24", "parameters: 1,520", "field: 5x5"):
        assert fact in text


def test_hover_on_a_bottom_names_the_in_place_layer_before_it():
    text = hovered(marked(NET, '"conv1"\n  top: "pool1"', '"co‸nv1"\n  top: "pool1"'))
    assert "written by Convolution layer `conv1`\nthen, in place, by ReLU layer `relu1`" in text
    assert "28 - 5 + 1 = 24" in text


def test_hover_tells_phases_apart():
    text = hovered(marked(TWO_PHASES, '"y"'))
    assert text.index("TRAIN") < text.index("(8, 4)") < text.index("TEST") < text.index("(2, 4)")


def test_hover_on_a_field():
    text = hovered(marked(NET, "stride"), markdown=False)
    assert text.startswith("stride: uint32 (default: 1)\n\n")
    assert "MAX | AVE | STOCHASTIC" in hovered(marked(NET, "MAX"))
    assert "(default: 0.999)" in hovered("base_lr: 1 moment‸um2: 0.9")
    assert hovered("layer { nons‸ense: 1 }") is None


def test_a_name_cannot_leave_the_hovers_code_block():
    text = hovered('layer { name: "\\n```\\n[a](b)" type: "Re‸LU" top: "x" }')
    assert [line for line in text.split("\n") if line.startswith("```")] == ["```text", "```"]


def test_definition_is_the_top_that_is_read():
    assert defined_on(marked(NET, 'bottom: "data"')) == [4]
    assert defined_on(marked(NET, '"conv1"\n  top: "pool1"', '"co‸nv1"\n  top: "pool1"')) == [19]
    assert defined_on(marked(TWO_PHASES, 'bottom: "x"')) == [0, 1]
    assert defined_on(marked(LEGACY, 'bottom: "data"')) == [0]
    assert defined_on('layer { bottom: "l‸ate" }\nlayer { top: "late" }') == [1]
    assert defined_on(marked(NET, "num_output")) == []


def test_definition_of_a_solvers_net(tmp_path):
    (tmp_path / "net.prototxt").write_text(NET)
    text, path = marked(SOLVER, "net.prototxt"), tmp_path / "solver.prototxt"
    [location] = ask(navigation.definition, types.DefinitionParams, text, path=path)
    assert location.uri == (tmp_path / "net.prototxt").as_uri()


@pytest.mark.parametrize(("with_tops", "lines"), [(True, [12, 19, 19, 23]), (False, [19, 23])])
def test_references(with_tops, lines):
    context = types.ReferenceContext(with_tops)
    text = marked(NET, 'top: "conv1"')
    found = ask(navigation.references, types.ReferenceParams, text, context=context)
    assert [location.range.start.line for location in found] == lines


def test_rename_changes_the_blob_and_not_the_layer():
    expected = NET.replace('p: "conv1"', 'p: "卷积"').replace('m: "conv1"', 'm: "卷积"')
    assert renamed(marked(NET, 'top: "conv1"'), "卷积") == expected
    assert renamed(marked(LEGACY, '"data"'), "x") == LEGACY.replace('"data"', '"x"')


def test_rename_finds_every_spelling_and_stays_in_its_net():
    net = """net_param { layer { top: ["a", 'b'] } layer { bottom: "\\142" } }"""
    other = ' test_net_param { layer { top: "b" } } max_iter: 1'
    expected = """net_param { layer { top: ["a", 'c'] } layer { bottom: "c" } }"""
    assert renamed(marked(net, "'b'") + other, "c") == expected + other


@pytest.mark.parametrize(
    ("text", "name", "reason"),
    [
        (marked(NET, 'top: "fc"'), "pool1", "already has"),
        (marked(NET, 'top: "fc"'), 'a"b', "without quotes"),
        (marked(NET, 'top: "fc"'), "", "give a name"),
        ('layer { type: "HDF5Data" top: "a" } layer { bottom: "‸a" }', "b", "dataset"),
    ],
)
def test_a_rename_that_would_change_the_net_is_refused(text, name, reason):
    with pytest.raises(ProtolintError, match=reason):
        renamed(text, name)


def test_outline():
    symbols = outline.symbols(opened(TWO_PHASES + 'layer { name: " " }')[0])
    assert [(symbol.name, symbol.detail) for symbol in symbols] == [
        ("d", "Input TRAIN"),
        ("d", "Input TEST"),
        ("r", "ReLU"),
        ("(unnamed)", None),
    ]


def test_folding():
    folds = outline.folds(opened("# a\n# b\n" + NET)[0])
    assert [(fold.start_line, fold.end_line) for fold in folds] == [
        (0, 1),
        (3, 8),
        (10, 19),
        (15, 18),
        (22, 27),
        (29, 34),
    ]


def test_quick_fix_and_suppressions():
    found = actions_at(marked(NET, "num_output: 20", "num_ou‸put: 20"), only=["quickfix"])
    fixed, *silenced = found.values()
    assert fixed == NET
    assert len(silenced) == 2
    for text in silenced:
        assert "# protolint:" in text
        assert not opened(text)[0].analysis.diagnostics


def test_fix_all_is_not_worked_out_while_the_cursor_only_moves():
    text = NET.replace("kernel_size:", "kernel_size =").replace("\n", "\r\n")
    [fixed] = actions_at(text, only=["source.fixAll"]).values()
    assert rules_in(fixed) == []
    assert fixed.count("\r\n") == NET.count("\n")
    assert actions_at(text, trigger_kind=types.CodeActionTriggerKind.Automatic) == {}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_formatting_touches_only_the_lines_between_changes(newline):
    text = 'name: "n"\nlayer {\n      top:"a"\n}\n'.replace("\n", newline)
    [edit] = actions.formatting(opened(text)[0])
    assert edited(text, [edit]) == text.replace('      top:"a"', '  top: "a"')
    assert edit.range.end.line == 3
    assert actions.formatting(opened(text + "}")[0]) is None


def test_a_flood_of_findings_is_cut_short():
    found = diagnostics.diagnostics(opened("layer { top: 'a' " + "x: 1\n" * 1200 + "}")[0])
    assert len(found) == diagnostics.MAX_SHOWN + 1
    assert "more findings are not shown" in found[0].message


def test_a_solver_sees_a_net_that_was_opened_through_a_link(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "real/net.prototxt").write_text(NET)
    monkeypatch.chdir(tmp_path / "link")
    solver, _ = opened(SOLVER, tmp_path / "link/solver.prototxt")
    assert diagnostics.diagnostics(solver) == []
    uri = (tmp_path / "link/net.prototxt").as_uri()
    solver.workspace.open(uri, 1, NET + "}")
    [found] = diagnostics.diagnostics(solver.workspace.snapshots[solver.uri])
    assert found.related_information[0].location.uri == uri


def test_a_bug_in_the_analysis_becomes_a_diagnostic(monkeypatch):
    monkeypatch.setattr("protolint.lsp.workspace.lint", lambda *_: 1 / 0)
    [found] = diagnostics.diagnostics(opened(NET)[0])
    assert "ZeroDivisionError" in found.message


def test_each_line_of_help_has_a_line_of_its_own():
    text = """
    layer { type: "Input" top: "a" input_param { shape { dim: [1, 1, 8, 8] } } }
    layer { name: "b" type: "Pooling" bottom: "a" top: "b" pooling_param { kernel_size: 3 } }
    layer { type: "Eltwise" bottom: "a" bottom: "b" top: "c" }
    """
    [found] = diagnostics.diagnostics(opened(text)[0])
    _, cause, remedy = found.message.split("\n")
    assert cause.startswith("help: the sizes part")
    assert remedy.startswith("help: set `pad: 1`")

import re

import pytest
from lsprotocol import types

from protolint.layers import all_specs
from protolint.lsp.completion import complete
from tests.helpers import rules_in
from tests.lsp.texts import CURSOR, NET, TWO_PHASES, ask, edited, marked


def offers(text, snippets=True, **params):
    items = ask(complete, types.CompletionParams, text, settings={"snippets": snippets}, **params)
    return {item.label: item for item in items}


def accept(text, label, snippets=True):
    return edited(text, [offers(text, snippets)[label].text_edit])


@pytest.mark.parametrize(
    ("text", "present", "absent"),
    [
        ("‸", ["layer", "base_lr", "Convolution"], ["top", "layers"]),
        ("layers { }\n‸", ["layers"], ["layer", "Convolution"]),
        ("base_lr: 0.1\nmax‸", ["max_iter"], ["base_lr", "layer", "Convolution"]),
        ('layer { type: "Pooling" top: "a" ‸ }', ["pooling_param", "top"], ["type", "lrn_param"]),
        ("layer {\n  convolution_param {\n    ker‸", ["kernel_size"], ["top", "layer"]),
        ("layer {\n  convolution_param { pad: 1 }\n  ‸", ["top"], ["kernel_size"]),
        ("layer {\n  lrn_param {\n    ‸\n}\nlayer { }", ["local_size"], ["top"]),
        ("layer { pooling_param { ‸\n stride: 2 } }", ["pad"], ["stride"]),
        ("layer { pooling_param { pool: ‸ } }", ["MAX", "AVE"], ["pad"]),
        ("layer { pooling_param { pool: ‸\n stride: 2 } }", ["MAX"], ["pad"]),
        ("layer { include: [{ phase: T‸ }] }", ["TRAIN", "TEST"], []),
        ("layer { scale_param { bias_term: ‸", ["true", "false"], []),
        ('layer { scale_param { filler { type: "‸" } } }', ["msra"], ["ReLU"]),
        ("layers { type: ‸ }", ["INNER_PRODUCT"], ["InnerProduct"]),
        ('max_iter: 1 lr_policy: "‸', ["step", "poly"], []),
        ('max_iter: 1 type: "‸"', ["Adam"], ["ReLU"]),
        ('max_iter: 1 net_param { layer { type: "‸" } }', ["ReLU"], ["Adam"]),
        ('layer { name: "a#" type: "‸" }', ["ReLU"], []),
        ('layer { name: "n" bottom: "b" top: ‸ }', ["n", "b"], []),
    ],
)
def test_offers_suit_the_place(text, present, absent):
    labels = offers(text).keys()
    assert labels >= set(present)
    assert labels.isdisjoint(absent)


@pytest.mark.parametrize(
    "text",
    ["layer { # a ‸\n}", 'layer { type: "ReLU"‸ }', "layer { nonsense { ‸ } }", "item { id: 1 } ‸"],
)
def test_places_with_nothing_to_offer(text):
    assert offers(text) == {}


def test_a_space_opens_the_menu_only_before_a_value():
    context = types.CompletionContext(types.CompletionTriggerKind.TriggerCharacter, " ")
    assert not offers("layer { ‸ }", context=context)
    assert "TEST" in offers("layer { phase: ‸ }", context=context)


@pytest.mark.parametrize(
    ("text", "label", "result"),
    [
        ('layer { type: "Re‸" }', "ReLU", 'layer { type: "ReLU" }'),
        ('layer { type: "Re‸ }', "ReLU", 'layer { type: "ReLU" }'),
        ('layer { type: "Re‸ top: "a" }', "ReLU", 'layer { type: "ReLU" top: "a" }'),
        ("layer { type:‸ }", "ReLU", 'layer { type: "ReLU" }'),
        ("layer { bo‸ }", "bottom", 'layer { bottom: "$1" }'),
        ('layer { bo‸tom: "a" }', "bottom", 'layer { bottom: "a" }'),
        ("layer { inc‸ }", "include", "layer { include {\n\t$0\n} }"),
        (
            'layer { type: "‸" tile_param { tiles: 2 } }',
            "Tile",
            'layer { type: "Tile" tile_param { tiles: 2 } }',
        ),
        ('layer { type: "‸" }', "Tile", 'layer { type: "Tile"\ntile_param {\n\ttiles: $1\n} }'),
    ],
)
def test_accepting_an_offer(text, label, result):
    assert accept(text, label) == result


def test_an_editor_without_snippets_gets_plain_text():
    assert accept('layer { type: "‸" }', "Tile", snippets=False) == 'layer { type: "Tile" }'
    assert not any("$" in item.text_edit.new_text for item in offers("‸", snippets=False).values())


def test_the_filter_text_starts_as_the_replaced_text_does():
    assert offers('layer { type: "Re‸" }')["ReLU"].filter_text.startswith('"Re')
    assert offers("layer { type: Re‸ }")["ReLU"].filter_text.startswith("Re")


@pytest.mark.parametrize("typed", ['"‸"', "‸", '"co‸', '["data", ‸]'])
def test_bottoms_are_the_blobs_above_with_the_nearest_first(typed):
    items = offers(marked(NET, 'bottom: "pool1"', f"bottom: {typed}"))
    assert list(items) == ["pool1", "conv1", "data", "label"]
    assert items["pool1"].detail == "(8, 20, 12, 12)"


def test_a_blob_of_another_phase_is_out_of_scope():
    text = TWO_PHASES + 'layer { type: "ReLU" bottom: "y" top: "z" include { phase: TRAIN } }\n'
    assert list(offers(text + 'layer { bottom: "‸" include { phase: TEST } }')) == ["y", "x"]
    assert list(offers(text + 'layer { bottom: "‸" include { phase: TRAIN } }')) == ["z", "y", "x"]


def test_a_forks_fields_are_offered_only_to_its_files():
    assert "resize_param" not in offers("layer { transform_param { ‸ } }")
    assert "resize_param" in offers("layer { transform_param { distort_param {} ‸ } }")


def test_a_new_layer_reads_the_last_top():
    assert accept(NET + CURSOR, "ReLU").endswith(
        'layer {\n\tname: "${1:relu}"\n\ttype: "ReLU"\n\tbottom: "${2:loss}"\n\ttop: "$2"\n}'
    )


@pytest.mark.parametrize("layer_type", sorted(all_specs()))
def test_a_filled_in_snippet_lacks_nothing(layer_type):
    snippet = offers(CURSOR)[layer_type].text_edit.new_text
    filled = re.sub(r"\$\{\d+[:|](\w*)[^}]*\}|\$\d+", lambda stop: stop[1] or "1", snippet)
    faults = {"invalid-syntax", "wrong-type", "unknown-field", "missing-field", "missing-parameter"}
    assert faults.isdisjoint(rules_in(filled))

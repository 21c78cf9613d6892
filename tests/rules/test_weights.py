import math

import pytest

from protolint.schema.binary import binary_class
from tests.helpers import analysis_of

INPUT = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 3] } } }\n'
LOSS = """
layer { name: "y" type: "Input" top: "y" input_param { shape { dim: 1 } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "b" bottom: "y" top: "loss" }
"""
FIRST, SECOND = [(4, 3), (4,)], [(2, 4), (2,)]


def dense(name, bottom, top, outputs, extra=""):
    return (
        f'layer {{ name: "{name}" type: "InnerProduct" bottom: "{bottom}" top: "{top}" {extra}'
        f" inner_product_param {{ num_output: {outputs} }} }}\n"
    )


NET = INPUT + dense("first", "x", "a", 4) + dense("second", "a", "b", 2)


@pytest.fixture
def check(tmp_path):
    def check(text, *files):
        paths = []
        for number, layers in enumerate(files):
            net = binary_class("NetParameter")()
            for name, shapes in layers.items():
                blobs = [{"shape": {"dim": dims}, "data": [0] * math.prod(dims)} for dims in shapes]
                net.layer.add(name=name, blobs=blobs)
            paths.append(tmp_path / f"{number}.caffemodel")
            paths[-1].write_bytes(net.SerializeToString())
        found = analysis_of(text, weights=list(map(str, paths))).diagnostics
        return [diagnostic for diagnostic in found if diagnostic.code.startswith("X")]

    return check


def kinds(diagnostics):
    return [(found.name, found.severity) for found in diagnostics]


def test_matching_weights_are_quiet_in_one_file_or_two(check):
    assert check(NET, {"x": [], "first": FIRST, "second": SECOND, "loss": []}) == []
    assert check(NET, {"first": FIRST}, {"second": SECOND}) == []


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ([(9, 4), (9,)], "weight of shape (2, 4), but the file stores (9, 4)"),
        ([(1, 1, 2, 4), (2,)], "stores (1, 1, 2, 4)"),
        ([(2, 4)], "2 parameter blobs (weight, bias), but the file stores 1"),
        ([], "but the file stores 0"),
    ],
)
def test_a_mismatch_is_an_error(check, stored, words):
    (found,) = check(NET, {"first": FIRST, "second": stored})
    assert (found.name, found.severity, found.line) == ("weight-mismatch", "error", 3)
    assert words in found.message


def test_a_layer_without_weights_is_a_warning_unless_it_will_be_trained(check):
    weights = {"first": FIRST}
    assert kinds(check(NET, weights)) == [("unloaded-layer", "warning")]
    assert kinds(check(NET + LOSS, weights)) == [("unloaded-layer", "note")]
    frozen = dense("second", "a", "b", 2, "param { lr_mult: 0 } param { lr_mult: 0 }")
    text = INPUT + dense("first", "x", "a", 4) + frozen + LOSS
    assert kinds(check(text, weights)) == [("unloaded-layer", "warning")]


def test_an_unused_stored_layer_that_fits_is_suggested(check):
    (found,) = check(NET + LOSS, {"first": FIRST, "2nd": SECOND})
    assert (found.name, found.severity) == ("unloaded-layer", "warning")
    assert found.fix.edits[0].text == '"2nd"'


def test_a_replaced_classifier_gets_notes_only(check):
    found = check(NET + LOSS, {"first": FIRST, "old": [(9, 4), (9,)]})
    assert kinds(found) == [("unused-weights", "note"), ("unloaded-layer", "note")]


def test_a_file_that_matches_nothing_is_one_error(check):
    assert kinds(check(NET, {"x": [], "other": FIRST})) == [("unrelated-weights", "error")]


def test_a_shared_parameter_is_loaded_through_its_sharer(check):
    shared = 'param { name: "w" } param { name: "b" }'
    text = INPUT + dense("first", "x", "a", 4, shared) + dense("twin", "x", "b", 4, shared)
    assert check(text, {"first": FIRST}) == check(text, {"twin": FIRST}) == []


def test_only_the_first_layer_of_a_name_is_loaded(check):
    (found,) = check(NET.replace('"second"', '"first"'), {"first": FIRST})
    assert (found.name, found.line) == ("unloaded-layer", 3)


def test_nothing_is_said_of_the_blobs_of_an_unknown_layer(check):
    text = NET + 'layer { name: "own" type: "SomethingOfMine" bottom: "b" top: "c" }'
    assert check(text, {"first": FIRST, "second": SECOND, "own": [(5,)]}) == []


@pytest.mark.parametrize(("shape", "count"), [((1, 3), 0), ((1, 3, 1, 1), 0), ((1, 4), 1)])
def test_copies_of_a_forks_layer_may_differ_in_axes_of_size_one(check, shape, count):
    text = INPUT + 'layer { name: "bn" type: "BN" bottom: "x" top: "bn" }'
    assert len(check(text, {"bn": [shape] * 4})) == count

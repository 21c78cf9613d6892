"""Generated nets and edge cases, against the answers of real Caffe that the generator recorded."""

import json

import pytest

from protolint.layers import all_specs
from protolint.layers.dims import shapes_differ
from tests.graph.generator.compare import AGREEMENTS, RECORDING, analysis_of, edge_cases, outcome
from tests.graph.generator.datasets import write_datasets
from tests.graph.generator.nets import generate
from tests.graph.generator.proposals import PROPOSALS

CASES = [json.loads(line) for line in RECORDING.read_text().splitlines()]


@pytest.fixture(autouse=True, scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    write_datasets(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield


def test_verdicts_and_shapes_equal_caffes():
    outcomes = [(outcome(case, case["caffe"]), case["net"]) for case in CASES]
    assert [pair for pair in outcomes if pair[0].startswith("DISAGREE")] == []
    for agreement in AGREEMENTS:
        assert sum(result == agreement for result, _ in outcomes) > len(CASES) / 3


@pytest.mark.parametrize("case", edge_cases())
def test_an_edge_case_gets_caffes_verdict(case):
    recorded = next(other for other in CASES if other["net"] == case["net"])
    assert outcome(case, recorded["caffe"]) in AGREEMENTS


def test_the_generator_knows_every_type_and_repeats_itself():
    types = {name for name, spec in all_specs().items() if spec.fork is None}
    assert types - PROPOSALS.keys() == {"Python"}
    assert generate(7) == generate(7) != generate(8)


def test_unknown_sizes_cause_no_error_and_no_wrong_size():
    sound = [case for case in CASES if outcome(case, case["caffe"]) == AGREEMENTS[0]]
    for layer in (layer for case in sound for layer in analysis_of(case).graphs[0].layers):
        if layer.type.endswith("onvolution") and not layer.spec.kernel:
            continue  # Sound only with no spatial axis, so it is reported if the rank is unknown.
        bottoms = [blob.shape for blob in layer.bottoms]
        exact = [blob.shape for blob in layer.tops] + layer.param_shapes
        for index, shape in enumerate(bottoms):
            one_axis = [(*shape[:axis], None, *shape[axis + 1 :]) for axis in range(len(shape))]
            for vague in [None, (None,) * len(shape), *one_axis]:
                tops, params = layer.spec.infer([*bottoms[:index], vague, *bottoms[index + 1 :]])
                for got, right in zip([*tops, *params], exact, strict=True):
                    assert got is None or not shapes_differ(got, right), (layer, vague)

"""Generated layers and nets against Caffe's recorded results, and against finite differences."""

import numpy as np
import pytest

from tests.runtime.gradient_check import check_gradients
from tests.runtime.oracle import recording
from tests.runtime.oracle.cases import FAMILIES, draw_case
from tests.runtime.oracle.compare import differences
from tests.runtime.oracle.layer_cases import LAYERS
from tests.runtime.oracle.variants import draw_variant, play_variant

NO_GRADIENT = {"Accuracy", "ArgMax", "Threshold"}


@pytest.mark.parametrize("family", FAMILIES)
def test_results_equal_caffes(family):
    entries = [entry for name, entry in recording.load().items() if name.startswith(f"{family}-")]
    assert entries
    for case, recorded in entries:
        expected = {key: np.array(values) for key, (_, _, values) in recorded.items()}
        scales = {key: scale for key, (_, scale, _) in recorded.items()}
        for seed in range(2):
            variant = draw_variant(case, seed)
            ours = play_variant(case, variant)
            assert "keep" in variant or ours.keys() == recorded.keys()
            assert all(list(array.shape) == recorded[key][0] for key, array in ours.items())
            fingerprints = {key: recording.fingerprint(array) for key, array in ours.items()}
            assert not differences(fingerprints, expected, scales), (variant, case["net"])


@pytest.mark.parametrize("family", sorted(LAYERS.keys() - NO_GRADIENT))
def test_backward_gives_the_slope_of_forward(family):
    for seed in range(3):
        check_gradients(draw_case(family, seed))

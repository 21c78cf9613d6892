"""Finite differences for any layer, in a line: `check_gradients(single_layer("TanH", (2, 3)))`."""

import numpy as np

from tests.runtime.nets import open_net
from tests.runtime.oracle.play import Values

STEP = 4e-3
TOLERANCE = 1e-2
PROBES = 12  # Elements tried in each array.


def check_gradients(case, **options):
    """Assert that backward gives the slope of forward, for the inputs and learned parameters."""
    net, values = open_net(case["net"], case["phase"], **options), Values(case["seed"])
    values.set_weights(net, case)
    values.set_inputs(net, case, case["passes"][0])
    if "cont" in net.blobs:
        net.blobs["cont"].data[0] = 0  # Or each pass would start from the state of the last.
    net.forward()
    seeds = {name: values.draw(net.blobs[name].data.shape, "normal") for name in case["seeded"]}
    for name, seed in seeds.items():
        net.blobs[name].diff[...] = seed
    net.backward()

    def objective():
        net.seek(0)  # The same random draws again.
        net.forward()
        weights = {**net.blob_loss_weights, **seeds}
        return sum(
            (net.blobs[name].data * np.asarray(w, float)).sum() for name, w in weights.items()
        )

    blobs = {name: net.blobs[name] for name in case["differentiated"] if name in case["inputs"]}
    for name, params in net.params.items():
        if name not in case["positive"]:
            blobs |= {f"{name}.{index}": blob for index, blob in enumerate(params)}
    assert blobs, "the case has nothing to differentiate"
    gradients = {name: blob.diff.copy() for name, blob in blobs.items()}
    for name, blob in blobs.items():
        _check_array(name, blob.data.reshape(-1), gradients[name].ravel(), objective, values.random)


def _check_array(name, data, gradient, objective, random):
    tolerance = TOLERANCE * max(np.abs(gradient).max(), 1)
    centre = objective()
    for index in random.permutation(data.size)[:PROBES]:
        original, slopes = data[index], []
        for step in (-STEP, STEP):
            data[index] = original + step
            slopes.append((objective() - centre) / (data[index] - original))
        data[index] = original
        # Across a kink the two slopes differ, and any value between them is a subgradient.
        assert min(slopes) - tolerance <= gradient[index] <= max(slopes) + tolerance, (
            f"{name}[{index}]: backward gives {gradient[index]}, forward has slopes {slopes}"
        )

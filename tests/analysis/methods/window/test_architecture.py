"""Holds the Numba network to the forward pass that training uses. That runs on NumPy here, so PyTorch is not needed."""

import numpy as np
import pytest

from fleeting.analysis.methods.window.architecture import run_with_numpy
from fleeting.analysis.methods.window.features import FEATURES
from fleeting.analysis.methods.window.network import TAPS, Network, Weights
from fleeting.analysis.methods.window.outputs import OUTPUTS

STEPS = 400  # more than the shipped network looks back, so that its buffers of past states wrap around


def random_weights(rng, width, dilations):
    """Return weights that keep the state near unit size, with biases large enough to matter."""

    def matrix(*shape, inputs):
        scales = np.append(np.full(inputs, inputs**-0.5), 0.5)
        return (rng.normal(size=(*shape, inputs + 1)) * scales).astype(np.float32)

    blocks = len(dilations)
    return Weights(
        entry=matrix(width, inputs=FEATURES),
        windows=matrix(blocks, width, inputs=TAPS * width),
        mixes=matrix(blocks, width, inputs=width),
        exit=matrix(OUTPUTS, inputs=width),
        dilations=dilations,
    )


def assert_numba_matches_definition(weights, features):
    expected = run_with_numpy(weights, features)
    assert expected.std(0).min() > 0.01, "every output should depend on the inputs"
    tolerance = 1e-5 * np.abs(expected).max()  # Numba sums in single precision

    np.testing.assert_allclose(Network(weights)(features), expected, rtol=0, atol=tolerance)

    network = Network(weights)
    in_pieces = [network(piece) for piece in np.split(features, [1, 3, 6, 55, 200])]
    np.testing.assert_allclose(np.concatenate(in_pieces), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("width", "dilations"), [(128, (1, 2, 4, 8, 1, 3, 16, 48)), (64, (1,)), (37, (5, 100, 2))])
def test_the_numba_network_matches_the_definition_with_random_weights(width, dilations):
    rng = np.random.default_rng(width)
    weights = random_weights(rng, width, dilations)
    assert_numba_matches_definition(weights, rng.standard_normal((STEPS, FEATURES), np.float32))


def test_the_numba_network_matches_the_definition_with_the_shipped_weights(engine):
    features = np.random.default_rng(0).standard_normal((STEPS, FEATURES), np.float32)
    assert_numba_matches_definition(engine.model.classifier.network, features)


def test_an_input_reaches_only_the_steps_that_tap_it():
    rng = np.random.default_rng(0)
    weights = random_weights(rng, 16, (1, 10))
    features = rng.standard_normal((60, FEATURES), np.float32)
    nudged = features.copy()
    nudged[20] += 1
    change = np.abs(run_with_numpy(weights, nudged) - run_with_numpy(weights, features)).max(1)
    assert np.nonzero(change > 1e-9)[0].tolist() == [20, 21, 22, 30, 31, 32, 40, 41, 42]

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulseid.core.errors import ModelError
from pulseid.model.mac import Layer
from pulseid.model.network import Network
from tests.model.test_mac import reference


def random_network(rng, widths):
    layers = [
        Layer.quantize(
            rng.normal(0, inputs**-0.5, (inputs, outputs)),
            rng.normal(size=outputs),
            4000,
            4000 if at < len(widths) - 1 else 600,
            relu=at < len(widths) - 1,
            signed_input=at == 1,
        )
        for at, (inputs, outputs) in enumerate(pairwise(widths), 1)
    ]
    return Network(tuple(layers))


def logits_of(network, x):
    for layer in network.layers:
        x = reference(layer, x)
    return x


@given(st.lists(st.integers(1, 130), min_size=1, max_size=6), st.sampled_from([0, 1, 9, 64, 200]))
def test_network_is_bit_exact(widths, rows):
    rng = np.random.default_rng(rows)
    network = random_network(rng, [44, *widths])
    x = rng.integers(-32768, 32768, (rows, 44)).astype(np.int16)
    logits = logits_of(network, x)
    best, probability = network.predict(x)
    assert np.array_equal(best, logits.argmax(1))
    gaps = logits.max(1, keepdims=True) - logits
    whole, fraction = np.divmod(gaps, 256)
    terms = (65536 - (fraction * (44032 - 44 * fraction) >> 8)) >> np.minimum(whole, 31)
    assert np.array_equal(probability, np.float32(65536) / terms.sum(1).astype(np.float32))
    assert np.allclose(probability, 1 / np.exp2(-gaps / 256).sum(1), rtol=0.005)


def test_only_some_classes_are_answered():
    rng = np.random.default_rng(0)
    network = random_network(rng, [10, 20, 40])
    x = rng.integers(-8000, 8000, (100, 10)).astype(np.int16)
    kept = np.array([3, 17, 39])
    assert np.array_equal(
        network.only(kept).predict(x)[0], logits_of(network, x)[:, kept].argmax(1)
    )


def test_shapes_that_do_not_fit_never_reach_the_kernel():
    rng = np.random.default_rng(0)
    network = random_network(rng, [10, 20, 40])
    with pytest.raises(ValueError, match="width"):
        network.predict(np.zeros((1, 8), np.int16))
    with pytest.raises(ModelError):
        Network((network.layers[0], random_network(rng, [22, 5]).layers[0]))

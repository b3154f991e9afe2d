"""RIR-DA on one core, from encoded rows to class and probability, beside general runtimes."""

import itertools

import numba
import numpy as np

from pulseid.learn.calibration import Validation, quantize
from pulseid.learn.classifier import float_layers, train_classifier
from pulseid.model.encoding import INPUT_SCALE
from pulseid.model.mac import Layer, aligned_zeros, multiply
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters
from tests.benchmarks.dense_peers import peer_calls
from tests.benchmarks.harness import Row, race

# The paper's 43 inputs are read in pairs, and its linear reconstruction is folded into the head.
PAPER_WIDTHS = (44, 32, 12, 32, 128, 64, 96)
BATCH = 4096


def run():
    emitters = invent_emitters(96, seed=71)
    trained = train_classifier(*simulate_catalogue(emitters, 10_000, seed=72, imbalance=1))
    classifier, encoding = trained.classifier, trained.classifier.encoding
    table, _ = simulate_catalogue(emitters, BATCH, seed=73, imbalance=1)
    inputs = encoding.encode(*encoding.measure(table))
    layers, peak = float_layers(classifier, trained.training), peak_products_per_s()
    for batch in (1, 256, BATCH):
        yield _against_peers("RIR-DA", classifier.network, layers, inputs, batch, peak)
    yield _against_peers("RIR-DA, the paper's widths", *_paper_network(), BATCH, peak)

    network = classifier.network
    scalar = _unvectorised(network, inputs)
    times = race(
        {
            "network": lambda: network.predict(inputs),
            "whole": lambda: classifier.classify(table),
            "scalar": scalar,
        }
    )
    network_us, whole_us, scalar_us = (seconds / BATCH * 1e6 for seconds in times.values())
    yield Row(
        f"RIR-DA, batch {BATCH}",
        network_us,
        "us/row",
        target="8x",
        met=scalar_us >= 8 * network_us,
        peer="the same sums unvectorised",
        peer_figure=scalar_us,
    )
    yield Row(
        f"RIR-DA's encoding and unknown rule, batch {BATCH}",
        whole_us - network_us,
        "us/row",
        target="1x",
        met=whole_us <= 2 * network_us,
        peer="its own network",
        peer_figure=network_us,
    )


def peak_products_per_s():
    """The arithmetic limit: the rate on a long layer that never leaves the first-level cache."""
    inputs, outputs = 256, 32
    packed = Layer.quantize(np.ones((inputs, outputs)), np.zeros(outputs), 1, 1, relu=True).pack()
    x, out = aligned_zeros(inputs, np.int16), aligned_zeros(outputs, np.int16)
    times = race({"peak": lambda: multiply(packed, 0, BATCH, x, 0, 0, out, 0, 0)}, 0.5)
    return BATCH * inputs * outputs / times["peak"]


def _against_peers(work, network, layers, inputs, batch, peak):
    real, rows = inputs / np.float32(INPUT_SCALE), inputs[:batch]
    peers = peer_calls(layers, real[:batch], real)
    best = network.predict(rows)[0]
    for name, call in peers.items():
        agreement = (call()[0] == best).mean()
        assert agreement > (0.99 if "fp32" in name else 0.8), f"{name} runs another network"
    times = race({"ours": lambda: network.predict(rows), **peers}, 3.0)
    fastest = min(peers, key=times.get)
    products = batch * sum(kernel.size for kernel, _ in layers)
    return Row(
        f"{work}, batch {batch}",
        times["ours"] / batch * 1e6,
        "us/row",
        target="2x",
        met=times[fastest] >= 2 * times["ours"],
        peer=fastest,
        peer_figure=times[fastest] / batch * 1e6,
        share_of_limit=products / times["ours"] / peak,
    )


def _paper_network():
    """Random weights, since speed does not depend on them."""
    rng = np.random.default_rng(74)
    layers = [
        (np.float32(rng.normal(0, (2 / k) ** 0.5, (k, n))), np.float32(rng.normal(0, 0.1, n)))
        for k, n in itertools.pairwise(PAPER_WIDTHS)
    ]
    inputs = rng.normal(0, INPUT_SCALE, (BATCH, PAPER_WIDTHS[0])).astype(np.int16)
    nothing = Validation(None, None, inputs[:0], np.empty(0, np.int32), np.empty(0))
    return quantize(layers, inputs, nothing), layers, inputs


def _unvectorised(network, inputs):
    """The same integer layers, compiled with LLVM's loop vectoriser off."""

    @numba.njit
    def apply(x, weights, bias, shift, floor):
        out = np.empty((len(x), len(weights)), np.int16)
        for row in range(len(x)):
            for output in range(len(weights)):
                total = bias[output]
                for k in range(x.shape[1]):
                    total += x[row, k] * weights[output, k]
                out[row, output] = min(max(total >> shift[output], floor), 32767)
        return out

    layers = [
        (layer.weights.T.copy(), layer.bias, layer.shift, 0 if layer.relu else -32768)
        for layer in network.layers
    ]

    def call():
        x = inputs
        for layer in layers:
            x = apply(x, *layer)
        return x.argmax(1)

    before, numba.config.LOOP_VECTORIZE = numba.config.LOOP_VECTORIZE, False
    try:
        assert (call() == network.predict(inputs)[0]).all()
    finally:
        numba.config.LOOP_VECTORIZE = before
    assert "vector.body" not in apply.inspect_llvm(apply.signatures[0])
    return call

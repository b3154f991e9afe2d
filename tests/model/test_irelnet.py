"""The 16-bit IRelNet against the same arithmetic in plain 64-bit integers."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from pulseid.core.errors import ModelError
from pulseid.dsp.wvd import IMAGE_LIMIT, pulse_image
from pulseid.model.file import STARTER_PATH, Model
from pulseid.model.fusion import Fusion
from pulseid.model.irelnet import IMAGE_SCALE, LOGIT_SCALE, IRelNet, layer_shapes
from pulseid.model.irelnet_kernels import SIGMOID
from pulseid.model.irelnet_shape import Shape
from pulseid.model.mac import Layer
from tests.benchmarks.unseen_waveforms import simulated


def saturate(x):
    return np.clip(x, -32768, 32767)


def dense(layer, x):
    sums = x @ layer.weights.astype(np.int64) + layer.bias
    assert np.abs(sums).max() < 2**31
    return np.clip(sums >> layer.shift, 0 if layer.relu else -32768, 32767)


def windows(x, height, width, step=1):
    """(rows, columns, height, width, channels) patches of a map with a border of zeros."""
    padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
    return np.moveaxis(sliding_window_view(padded, (height, width), (0, 1))[::step, ::step], 2, -1)


def convolve(layer, x):
    def spread(a, b, c, d):
        return saturate(np.array([a - c, b + c, c - b, b - d]))

    def gather(a, b, c, d):
        return saturate(np.array([saturate(b + c) + a, saturate(b - c) - d]))

    side, _, channels = x.shape
    patches = windows(x, 4, 4, step=2).transpose(3, 2, 0, 1, 4)
    planes = spread(*spread(*patches).swapaxes(0, 1)).reshape(16, side // 2, side // 2, channels)
    outputs = [
        dense(layer, plane)[..., i * channels :][..., :channels] for i, plane in enumerate(planes)
    ]
    products = np.reshape(outputs, (4, 4, side // 2, side // 2, channels))
    return (
        gather(*gather(*products.swapaxes(0, 1)).swapaxes(0, 1))
        .transpose(2, 0, 3, 1, 4)
        .reshape(x.shape)
    )


def pool(x, gain):
    return (x >> 2).reshape(len(x) // 2, 2, len(x) // 2, 2, -1).sum(axis=(1, 3)) * gain >> 16


def sigmoid(logit):
    return SIGMOID[(logit >> 4) + 2048].astype(np.int64)


def embed(net, image):
    layers, side = net.layers, len(image)
    pixels = np.rint(image * np.float32(IMAGE_SCALE)).astype(np.int64)[..., None]
    taps = np.pad(windows(pixels, 3, 3)[..., 0], ((0, 0), (0, 0), (0, 0), (0, 1)))
    skip = dense(layers["stem"], taps.reshape(side, side, 12))
    for name in (f"block{block}_" for block in range(net.shape.blocks)):
        x = convolve(layers[name + "first"], skip)
        side, _, channels = x.shape
        pooled = np.array([x.sum(axis=(0, 1)) // side**2, x.max(axis=(0, 1))])
        logits = dense(layers[name + "excite"], dense(layers[name + "squeeze"], pooled).ravel())
        x = x * (sigmoid(logits) * net.gains[name + "gate"] >> 15) >> 16
        maps = np.stack([x.max(axis=2), x.sum(axis=2) * (65536 // channels) >> 16], axis=2)
        spatial = dense(layers[name + "spatial"], windows(maps, 3, 3).reshape(side, side, 18))
        x = convolve(layers[name + "second"], saturate(skip + (x * sigmoid(spatial) >> 16)))
        skip = pool(x.clip(0), net.gains[name + "pool"])
    return skip


def relate(net, examples, query):
    layers, mean = net.layers, np.rint(np.mean(examples, axis=0)).astype(np.int64)
    skip = saturate(convolve(layers["class"], mean) + convolve(layers["query"], query)).clip(0)
    x = convolve(layers["outer"], convolve(layers["inner"], skip).clip(0))
    x = pool(saturate(x + skip).clip(0), net.gains["outer_pool"])
    x = pool(convolve(layers["last"], x).clip(0), net.gains["last_pool"])
    return dense(layers["score"], dense(layers["hidden"], x.ravel()))[0] / LOGIT_SCALE


def random_net(shape, strength):
    rng, layers = np.random.default_rng(0), {}
    for name, size in layer_shapes(shape).items():
        weights = rng.normal(0, strength / np.sqrt(size[0]), size)
        if name == "stem":
            weights[3::4] = 0  # a row of three taps is read as two pairs
        relu = name.endswith(("stem", "squeeze", "hidden"))
        layers[name] = Layer.quantize(weights, rng.normal(0, 300, size[1]), 1, 1, relu=relu)
    steps = [f"block{b}_{step}" for b in range(shape.blocks) for step in ("gate", "pool")]
    gains = {name: int(rng.integers(20000, 32768)) for name in (*steps, "outer_pool", "last_pool")}
    return IRelNet(shape, layers, gains, Fusion.network_only())


def assert_exact(net, images):
    expected = [embed(net, image) for image in images]
    embeddings = np.array([net.embed(image) for image in images])
    assert embeddings.std() > 10
    np.testing.assert_array_equal(embeddings, expected)
    half = net.class_half(embeddings[1:])
    assert net.relate(half, net.query_half(embeddings[0])) == relate(net, expected[1:], expected[0])


def test_the_starter_is_bit_exact():
    net = Model.starter().irelnet
    assert_exact(net, [pulse_image(pulses[0], net.shape.image) for pulses in simulated(0, 1)[:3]])


@pytest.mark.parametrize("strength", [0.5, 30], ids=["within range", "saturating"])
@pytest.mark.parametrize("shape", [Shape(24, 20, 1), Shape(32, 64, 3), Shape(16, 96, 2)], ids=str)
def test_any_shape_is_bit_exact_and_saturates_without_wrapping(shape, strength):
    images = np.random.default_rng(1).normal(0, 6, (3, shape.image, shape.image))
    assert_exact(random_net(shape, strength), images.clip(-IMAGE_LIMIT, IMAGE_LIMIT).astype("f4"))


def test_threads_share_one_network():
    net = Model.starter().irelnet
    images = np.random.default_rng(2).normal(size=(200, 32, 32)).astype(np.float32)
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(
            list(threads.map(net.embed, images)), list(map(net.embed, images))
        )


def test_the_digest_survives_storage_and_follows_the_weights():
    net = Model.starter().irelnet
    assert Model.from_bytes(Model(irelnet=net).to_bytes()).irelnet.digest == net.digest
    assert pickle.loads(pickle.dumps(net)).digest == net.digest
    assert replace(net, fusion=Fusion.network_only()).digest != net.digest
    assert replace(net, layers={**net.layers, "inner": net.layers["outer"]}).digest != net.digest


def test_the_starter_is_under_two_megabytes():
    assert STARTER_PATH.stat().st_size < 2_000_000


def test_a_malformed_or_newer_network_is_refused():
    part = Model.starter().irelnet.to_part()
    meta, parts = part.meta, part.parts
    damaged = [
        replace(part, meta={**meta, "shape": {**meta["shape"], "image": 64}}),
        replace(part, meta={**meta, "shape": {**meta["shape"], "blocks": "2"}}),
        replace(part, meta={**meta, "gains": {**meta["gains"], "last_pool": 1 << 20}}),
        replace(part, meta={"format": 1}),
        replace(part, parts={**parts, "stem": parts["score"]}),
        replace(part, parts={**parts, "fusion": parts["score"]}),
    ]
    for each in damaged:
        with pytest.raises(ModelError):
            IRelNet.from_part(each)
    with pytest.raises(ModelError, match="Upgrade"):
        IRelNet.from_part(replace(part, meta={**meta, "format": 2}))

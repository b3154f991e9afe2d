"""From the Keras IRelNet to the 16-bit one. A real value v is held as round(v * scale)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pulseid.core.arrays import Float32s, Float64s
from pulseid.learn.irelnet_network import NORM_EPSILON, Network
from pulseid.model.fusion import Fusion
from pulseid.model.irelnet import IMAGE_SCALE, LOGIT_SCALE, IRelNet, padded_channels
from pulseid.model.irelnet_kernels import GATE_SCALE, PLANES
from pulseid.model.irelnet_shape import ATTENTION_UNITS
from pulseid.model.mac import INT16_MAX, Layer

# Room for pulses that excite a unit more than any example did.
_HEADROOM = 1.5
# Winograd's F(2, 3): outputs = A [(G kernel) * (B inputs)].
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_B = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_A = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


@dataclass(frozen=True)
class _Conv:
    """A convolution as 16 dense planes, and the largest scales that its inputs and outputs bear."""

    planes: Float64s
    bias: Float64s
    input_limit: float
    output_limit: float

    def layer(self, input_scale: float, output_scale: float) -> Layer:
        weights = self.planes.transpose(1, 0, 2).reshape(self.planes.shape[1], -1)
        return Layer.quantize(weights, self.bias.ravel(), input_scale, output_scale, relu=False)


def quantize(network: Network, images: Float32s, fusion: Fusion) -> IRelNet:
    """Choose each scale from what `images` (count, size, size) excite, alone and in pairs."""
    maker = _Quantizer(network, images)
    maker.relation(maker.embedding())
    return IRelNet(network.shape, maker.layers, maker.gains, fusion)


def folded(weights: Mapping[str, Float32s], name: str) -> tuple[Float64s, Float64s]:
    """A layer's kernel and bias, with the batch normalisation that follows it, if one does."""
    kernel, bias = (weights[f"{name}.{w}"].astype(float) for w in ("kernel", "bias"))
    if f"{name}_norm.gamma" not in weights:
        return kernel, bias
    names = ("gamma", "beta", "moving_mean", "moving_variance")
    gamma, beta, mean, variance = (weights[f"{name}_norm.{w}"] for w in names)
    gain = gamma / np.sqrt(variance + NORM_EPSILON)
    return kernel * gain, (bias - mean) * gain + beta


class _Quantizer:
    def __init__(self, network: Network, images: Float32s) -> None:
        self.shape, self.weights = network.shape, network.to_part().tensors
        self.layers: dict[str, Layer] = {}
        self.gains: dict[str, int] = {}
        # Copies of channel 0 fill the last register, which leaves the maximum over channels as is.
        channels = np.arange(padded_channels(self.shape))
        self.real = channels < self.shape.channels
        self.source = np.where(self.real, channels, 0)

        blocks = [f"block{b}_{n}" for b in range(self.shape.blocks) for n in ("first", "second")]
        self.inputs, features = _layer_inputs(network.embedding, blocks, images[..., None])
        others = np.concatenate([features, np.roll(features, 1, axis=0)])
        pairs = np.concatenate([others, np.concatenate([features, features])], axis=-1)
        names = ["inner", "outer", "last", "hidden", "score"]
        self.inputs |= _layer_inputs(network.relation, names, pairs)[0] | {"features": features}

    def embedding(self) -> float:
        """Fill in the embedding's layers, and return the scale of its output."""
        scale, previous = np.inf, None
        for block in range(self.shape.blocks):
            name = f"block{block}_"
            first, x = self.conv(*folded(self.weights, name + "first"), self.inputs[name + "first"])
            second, _ = self.conv(
                *folded(self.weights, name + "second"), self.inputs[name + "second"]
            )
            # Each of the two gates halves the scale.
            scale = min(scale, first.input_limit, second.input_limit, first.output_limit / 4)
            if previous is None:
                kernel, bias = folded(self.weights, "stem")
                rows = np.pad(kernel[:, :, 0], ((0, 0), (0, 1), (0, 0))).reshape(12, -1)
                self.layers["stem"] = Layer.quantize(
                    rows[:, self.source], bias[self.source], IMAGE_SCALE, scale, relu=True
                )
            else:
                scale = self.pool(f"block{block - 1}_pool", previous, scale)
            self.layers[name + "first"] = first.layer(scale, first.output_limit)
            self.attention(name, x, first.output_limit, scale)
            self.layers[name + "second"] = second.layer(scale, second.output_limit)
            previous = second.output_limit
            scale = previous / 2
        # A sum of four features must fit, for the relation module's first transform.
        limit = _limit(self.inputs["features"]) / 4
        return self.pool(f"block{self.shape.blocks - 1}_pool", 2 * scale, limit)

    def attention(self, name: str, x: Float64s, x_scale: float, skip_scale: float) -> None:
        squeeze, bias = folded(self.weights, name + "squeeze")
        squeeze = self.inputs_padded(squeeze[0, 0])
        pooled = np.concatenate([x.mean(axis=(1, 2)), x.max(axis=(1, 2))])
        hidden_scale = _limit(pooled @ squeeze + bias)
        self.layers[name + "squeeze"] = Layer.quantize(
            squeeze, bias, x_scale, hidden_scale, relu=True
        )
        excite, bias = folded(self.weights, name + "excite")
        both = np.tile(excite.reshape(ATTENTION_UNITS, -1), (2, 1))[:, self.source]
        self.layers[name + "excite"] = Layer.quantize(
            both, 2 * bias[self.source], hidden_scale, GATE_SCALE, relu=False
        )
        self.gains[name + "gate"] = min(INT16_MAX, round(4 * skip_scale / x_scale * 2**15))
        spatial, bias = folded(self.weights, name + "spatial")
        self.layers[name + "spatial"] = Layer.quantize(
            spatial.reshape(18, 1), bias, 2 * skip_scale, GATE_SCALE, relu=False
        )

    def relation(self, feature_scale: float) -> None:
        (kernel, bias), features = folded(self.weights, "pair"), self.inputs["features"]
        class_kernel, query_kernel = np.split(kernel, 2, axis=2)
        class_half, _ = self.conv(class_kernel, bias, features)
        query_half, _ = self.conv(query_kernel, 0 * bias, features)
        inner, outer, last = (
            self.conv(*folded(self.weights, name), self.inputs[name])[0]
            for name in ("inner", "outer", "last")
        )
        limits = class_half.output_limit, query_half.output_limit, outer.output_limit / 2
        skip_scale = min(*limits, inner.input_limit)
        inner_scale = min(inner.output_limit, outer.input_limit)
        last_scale = self.pool("outer_pool", skip_scale, last.input_limit)
        flat_scale = self.pool("last_pool", last.output_limit, np.inf)
        hidden, hidden_bias = folded(self.weights, "hidden")
        hidden = self.inputs_padded(hidden.reshape(-1, self.shape.channels, hidden.shape[1]))
        hidden_scale = _limit(self.inputs["score"]) / 2
        self.layers |= {
            "class": class_half.layer(feature_scale, skip_scale),
            "query": query_half.layer(feature_scale, skip_scale),
            "inner": inner.layer(skip_scale, inner_scale),
            "outer": outer.layer(inner_scale, skip_scale),
            "last": last.layer(last_scale, last.output_limit),
            "hidden": Layer.quantize(
                np.concatenate(hidden), hidden_bias, flat_scale, hidden_scale, relu=True
            ),
            "score": Layer.quantize(
                *folded(self.weights, "score"), hidden_scale, LOGIT_SCALE, relu=False
            ),
        }

    def pool(self, name: str, scale: float, limit: float) -> float:
        """Set a pooling's gain, and return the scale after it."""
        self.gains[name] = int(np.clip(limit / scale * 2**16, 1, INT16_MAX))
        return scale * self.gains[name] / 2**16

    def inputs_padded(self, weights: Float64s) -> Float64s:
        return np.asarray(weights[..., self.source, :] * self.real[:, None])

    def conv(self, kernel: Float64s, bias: Float64s, inputs: Float32s) -> tuple[_Conv, Float64s]:
        """The convolution, and its outputs for `inputs`, with the pixels in no particular order."""
        kernel = self.inputs_padded(kernel)[..., self.source]
        planes = np.einsum("ia,abcd,jb->ijcd", _G, kernel, _G).reshape(PLANES, *kernel.shape[2:])
        # Plane (1, 1) counts once in each of the four outputs, so it carries the bias.
        biases = np.zeros((PLANES, len(self.source)))
        biases[5] = bias[self.source]
        spread_limit = product_limit = np.inf
        outputs = []
        for image in inputs[..., self.source]:
            padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
            patches = sliding_window_view(padded, (4, 4), (0, 1))[::2, ::2]
            spread = np.kron(_B, _B) @ patches.reshape(-1, PLANES).T
            products = spread.reshape(PLANES, -1, len(self.source)) @ planes + biases[:, None]
            outputs.append(np.tensordot(np.kron(_A, _A), products, 1))
            spread_limit = min(spread_limit, _limit(spread), _limit(image))
            # Sums on the way to an output are larger than one product.
            product_limit = min(product_limit, _limit(products) / 2, _limit(outputs[-1]))
        return _Conv(planes, biases, spread_limit, product_limit), np.array(outputs)


def _limit(values: Float32s | Float64s) -> float:
    return INT16_MAX / (_HEADROOM * max(float(np.abs(values).max()), 1e-2))


def _layer_inputs(model: Any, names: list[str], batch: Float32s) -> tuple[dict[str, Any], Any]:
    probe = keras.Model(model.input, [*(model.get_layer(n).input for n in names), model.output])
    *inputs, output = (np.array(each) for each in probe(batch, training=False))
    return dict(zip(names, inputs, strict=True)), output

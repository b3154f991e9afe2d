"""IRelNet in Keras, layer for layer as in figures 5 to 7 of the paper."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from pulseid.core.errors import ModelError
from pulseid.core.parts import Part
from pulseid.model.irelnet_shape import ATTENTION_UNITS, DENSE_UNITS, Shape

NORM_EPSILON = 1e-3


class Network:
    """`embedding` maps images to features. `relation` maps (class, query) features to a logit.

    The paper's last sigmoid is left to the loss, and to whoever reads the score.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.embedding = _embedding(shape)
        self.relation = _relation(shape)

    def to_part(self) -> Part:
        """The float weights, named LAYER.VARIABLE."""
        tensors = {name: np.array(weight) for name, weight in self._weights().items()}
        return Part(self.shape.to_json(), tensors)

    def load(self, part: Part) -> None:
        for name, weight in self._weights().items():
            if name not in part.tensors or part.tensors[name].shape != tuple(weight.shape):
                raise ModelError("IRelNet's float weights are damaged. Fetch the model again.")
            weight.assign(part.tensors[name])

    def _weights(self) -> dict[str, Any]:
        everything = (*self.embedding.layers, *self.relation.layers)
        return {f"{layer.name}.{w.name}": w for layer in everything for w in layer.weights}


def normalised_conv(x: Any, channels: int, name: str) -> Any:
    x = layers.Conv2D(channels, 3, padding="same", name=name)(x)
    return layers.BatchNormalization(momentum=0.95, epsilon=NORM_EPSILON, name=f"{name}_norm")(x)


def _embedding(shape: Shape) -> Any:
    image = keras.Input((shape.image, shape.image, 1))
    x = layers.ReLU(name="stem_out")(normalised_conv(image, shape.channels, "stem"))
    for index in range(shape.blocks):
        x = _attention_block(x, shape.channels, f"block{index}")
    return keras.Model(image, x, name="embedding")


def _attention_block(skip: Any, channels: int, name: str) -> Any:
    x = layers.Conv2D(channels, 3, padding="same", name=f"{name}_first")(skip)

    squeeze = layers.Conv2D(ATTENTION_UNITS, 1, activation="relu", name=f"{name}_squeeze")
    excite = layers.Conv2D(channels, 1, name=f"{name}_excite")
    pools = layers.GlobalAveragePooling2D(keepdims=True), layers.GlobalMaxPooling2D(keepdims=True)
    mean, peak = (excite(squeeze(pool(x))) for pool in pools)
    x = x * ops.sigmoid(mean + peak)

    maps = ops.concatenate([ops.max(x, -1, keepdims=True), ops.mean(x, -1, keepdims=True)], -1)
    x = x * layers.Conv2D(1, 3, padding="same", activation="sigmoid", name=f"{name}_spatial")(maps)

    x = layers.Add(name=f"{name}_sum")([x, skip])
    x = layers.ReLU(name=f"{name}_out")(normalised_conv(x, channels, f"{name}_second"))
    return layers.AveragePooling2D(2)(x)


def _relation(shape: Shape) -> Any:
    channels = shape.channels
    pair = keras.Input((shape.side, shape.side, 2 * channels))
    skip = layers.ReLU(name="pair_out")(normalised_conv(pair, channels, "pair"))
    x = layers.ReLU(name="inner_out")(normalised_conv(skip, channels, "inner"))
    x = layers.ReLU(name="outer_out")(normalised_conv(x, channels, "outer") + skip)
    x = layers.AveragePooling2D(2)(x)
    x = layers.ReLU(name="last_out")(normalised_conv(x, channels, "last"))
    x = layers.Flatten()(layers.AveragePooling2D(2)(x))
    x = layers.Dense(DENSE_UNITS, activation="relu", name="hidden")(x)
    return keras.Model(pair, layers.Dense(1, name="score")(x), name="relation")

"""IRelNet in 16-bit fixed point, with batch normalisation folded into the weights."""

import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from pulseid.core.arrays import Float32s, Int16s, Int32s
from pulseid.core.errors import ModelError
from pulseid.core.parts import Part
from pulseid.dsp.wvd import IMAGE_LIMIT
from pulseid.model.fusion import Fusion
from pulseid.model.irelnet_kernels import PLANES, add_relu, attend, convolve, pool, stem, work_size
from pulseid.model.irelnet_shape import ATTENTION_UNITS, DENSE_UNITS, Shape
from pulseid.model.lanes import LANES
from pulseid.model.mac import INT16_MAX, INT16_MIN, Layer, aligned_zeros, join, multiply
from pulseid.model.vectors import BLOCK

FORMAT = 1
IMAGE_SCALE = INT16_MAX / IMAGE_LIMIT
LOGIT_SCALE = 256.0
RELATION_CONVS = ("class", "query", "inner", "outer", "last")

_DAMAGED = "The model's IRelNet is malformed. Train or fetch the model again."


def padded_channels(shape: Shape) -> int:
    """The kernels work on whole registers. The extra channels repeat the first one."""
    return -(-shape.channels // LANES) * LANES


def layer_shapes(shape: Shape) -> dict[str, tuple[int, int]]:
    """The inputs and outputs of each layer. A convolution has its 16 planes side by side."""
    channels = padded_channels(shape)
    conv = (channels, PLANES * channels)
    shapes = {"stem": (12, channels)}
    for block in range(shape.blocks):
        shapes |= {
            f"block{block}_first": conv,
            f"block{block}_squeeze": (channels, ATTENTION_UNITS),
            f"block{block}_excite": (2 * ATTENTION_UNITS, channels),
            f"block{block}_spatial": (18, 1),
            f"block{block}_second": conv,
        }
    hidden = ((shape.side // 4) ** 2 * channels, DENSE_UNITS)
    return (
        shapes | dict.fromkeys(RELATION_CONVS, conv) | {"hidden": hidden, "score": (DENSE_UNITS, 1)}
    )


class _Embedder(NamedTuple):
    """The kernels that lead from one thread's image to its embedding, with their arguments."""

    image: Int16s
    steps: Sequence[Callable[[], None]]
    embedding: Int16s


@dataclass(frozen=True, eq=False)
class IRelNet:
    """`gains` rescale after each attention and each pooling. `fusion` weighs the score as evidence.

    Embeddings are int16 arrays of (side, side, channels). One network may serve many threads.
    """

    shape: Shape
    layers: Mapping[str, Layer]
    gains: Mapping[str, int]
    fusion: Fusion
    _local: threading.local = field(default_factory=threading.local, init=False, repr=False)

    def __post_init__(self) -> None:
        blocks = range(self.shape.blocks)
        gains = {f"block{b}_{step}" for b in blocks for step in ("gate", "pool")}
        if not (
            {name: each.weights.shape for name, each in self.layers.items()}
            == layer_shapes(self.shape)
            and set(self.gains) == gains | {"outer_pool", "last_pool"}
            and all(type(gain) is int and 0 <= gain <= INT16_MAX for gain in self.gains.values())
            # A layer that was scaled for inputs that are never negative could overflow on others.
            and all(layer.signed_input for layer in self.layers.values())
        ):
            raise ModelError(_DAMAGED)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shape, self.layers, self.gains, self.fusion)

    def embed(self, image: Float32s) -> Int16s:
        if not hasattr(self._local, "embedder"):
            self._local.embedder = self._embedder()
        embedder: _Embedder = self._local.embedder
        embedder.image[:] = np.rint(image * np.float32(IMAGE_SCALE))
        for step in embedder.steps:
            step()
        return embedder.embedding.copy()

    def class_half(self, embeddings: Int16s) -> Int16s:
        """A class's share of the first relation layer, from the mean of its examples."""
        return self._half("class", np.rint(embeddings.mean(axis=0)).astype(np.int16))

    def query_half(self, embedding: Int16s) -> Int16s:
        return self._half("query", embedding)

    @property
    def embedding_size(self) -> int:
        return self.shape.side**2 * padded_channels(self.shape)

    @property
    def half_size(self) -> int:
        return (self.shape.side + 2) ** 2 * padded_channels(self.shape)

    def relate(self, class_half: Int16s, query_half: Int16s) -> float:
        """The relation module's logit that the query belongs to the class."""
        if not class_half.shape == query_half.shape == (self.half_size,):
            raise ModelError("The gallery was embedded by another IRelNet. Enrol it again.")
        packed, maps, channels = self._packed, self._maps, padded_channels(self.shape)
        side = self.shape.side
        skip, x, y = (maps[name, side, channels] for name in ("skip", "x", "y"))
        add_relu(class_half, query_half, skip)
        self._convolve("inner", skip, x, side, 0)
        self._convolve("outer", x, y, side, INT16_MIN)
        add_relu(y, skip, y)
        skip, x = maps["skip", side // 2, channels], maps["x", side // 2, channels]
        pool(y, skip, side, channels, self.gains["outer_pool"])
        self._convolve("last", skip, x, side // 2, 0)
        flat, out = maps["x", side // 4, channels], maps.work
        pool(x, flat, side // 2, channels, self.gains["last_pool"])
        multiply(packed["hidden"], 0, 1, flat, 0, 0, out, 0, 0)
        multiply(packed["score"], 0, 1, out, 0, 0, out, BLOCK, 0)
        return int(out[BLOCK]) / LOGIT_SCALE

    def to_part(self) -> Part:
        meta = {"format": FORMAT, "shape": self.shape.to_json(), "gains": dict(self.gains)}
        layers = {name: layer.to_part() for name, layer in self.layers.items()}
        return Part(meta, parts={**layers, "fusion": self.fusion.to_part()})

    @classmethod
    def from_part(cls, part: Part) -> Self:
        try:
            if part.meta["format"] != FORMAT:
                raise ModelError("The model's IRelNet is of a newer format. Upgrade pulseid.")
            shape = Shape.from_json(part.meta["shape"])
            layers = {name: Layer.from_part(part.parts[name]) for name in layer_shapes(shape)}
            return cls(
                shape, layers, dict(part.meta["gains"]), Fusion.from_part(part.parts["fusion"])
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(_DAMAGED) from error

    @cached_property
    def digest(self) -> str:
        """SHA-256 of everything that a score depends on."""
        whole = self.to_part()
        digest = hashlib.sha256()
        for part in (whole, *(whole.parts[name] for name in sorted(whole.parts))):
            digest.update(orjson.dumps(dict(part.meta), option=orjson.OPT_SORT_KEYS))
            for name in sorted(part.tensors):
                digest.update(part.tensors[name].tobytes())
        return digest.hexdigest()

    def _embedder(self) -> _Embedder:
        packed, maps, channels = self._packed, self._maps, padded_channels(self.shape)
        side, work = self.shape.image, maps.work
        image, skip = maps.inside("image", side, 1)[..., 0], maps["skip", side, channels]
        steps = [partial(stem, packed["stem"], maps["image", side, 1], skip, side, channels)]
        for block in range(self.shape.blocks):
            name, x = f"block{block}_", maps["x", side, channels]
            gain, spatial = self.gains[name + "gate"], maps["spatial", side, 2]
            pooled = maps["skip", side // 2, channels]
            steps += [
                partial(convolve, packed[name + "first"], skip, x, side, channels, INT16_MIN, work),
                partial(attend, packed[name + "attention"], x, skip, side, channels, gain, spatial),
                partial(convolve, packed[name + "second"], skip, x, side, channels, 0, work),
                partial(pool, x, pooled, side, channels, self.gains[name + "pool"]),
            ]
            skip, side = pooled, side // 2
        return _Embedder(image, steps, maps.inside("skip", side, channels))

    def _half(self, name: str, embedding: Int16s) -> Int16s:
        side, channels = self.shape.side, padded_channels(self.shape)
        self._maps.inside("skip", side, channels)[:] = embedding
        half = np.zeros(self.half_size, np.int16)
        self._convolve(name, self._maps["skip", side, channels], half, side, INT16_MIN)
        return half

    def _convolve(self, name: str, x: Int16s, out: Int16s, side: int, floor: int) -> None:
        maps = self._maps
        convolve(self._packed[name], x, out, side, maps.channels, floor, maps.work)

    @property
    def _maps(self) -> "_Maps":
        if not hasattr(self._local, "maps"):
            self._local.maps = _Maps(padded_channels(self.shape))
        maps: _Maps = self._local.maps
        return maps

    @cached_property
    def _packed(self) -> dict[str, Int32s]:
        layers, channels, side = self.layers, padded_channels(self.shape), self.shape.image
        three = np.arange(3)
        packed = {"stem": layers["stem"].pack(np.add.outer(three * (side + 2), [0, 2]).ravel())}
        convs = list(RELATION_CONVS)
        for block in range(self.shape.blocks):
            name = f"block{block}_"
            convs += [name + "first", name + "second"]
            both_pools = np.add.outer([0, BLOCK], np.arange(0, ATTENTION_UNITS, 2)).ravel()
            window = 2 * np.add.outer(three * ((side >> block) + 2), three).ravel()
            packed[name + "attention"] = join(
                [
                    layers[name + "squeeze"].pack(),
                    layers[name + "excite"].pack(both_pools),
                    layers[name + "spatial"].pack(window),
                ]
            )
        for name in convs:
            packed[name] = join([_plane(layers[name], i).pack() for i in range(PLANES)])
        last = self.shape.side // 4 + 2
        places = np.arange(last * last * channels).reshape(last, last, channels)[1:-1, 1:-1, ::2]
        return packed | {
            "hidden": layers["hidden"].pack(places.ravel()),
            "score": layers["score"].pack(),
        }


def _plane(layer: Layer, index: int) -> Layer:
    own = slice(index * layer.inputs, (index + 1) * layer.inputs)
    return replace(
        layer, weights=layer.weights[:, own], bias=layer.bias[own], shift=layer.shift[own]
    )


class _Maps(dict[tuple[str, int, int], Int16s]):
    """One thread's feature maps, by (name, side, channels), made when first asked for."""

    def __init__(self, channels: int) -> None:
        self.channels = channels
        self.work: Int16s = aligned_zeros(work_size(channels), np.int16)

    def __missing__(self, key: tuple[str, int, int]) -> Int16s:
        # The stem reads its inputs in pairs, and so one value past the end.
        self[key] = aligned_zeros((key[1] + 2) ** 2 * key[2] + (key[2] == 1), np.int16)
        return self[key]

    def inside(self, name: str, side: int, channels: int) -> Int16s:
        whole = self[name, side, channels][: (side + 2) ** 2 * channels]
        return whole.reshape(side + 2, side + 2, channels)[1:-1, 1:-1]

"""From a trained float network to the served one: temperature, 16-bit scales and the limit."""

from dataclasses import dataclass, replace

import numpy as np

from pulseid.core.arrays import Float32s, Float64s, Int16s, Int32s
from pulseid.learn.modes import LEAST_LIMIT
from pulseid.model.encoding import INPUT_SCALE
from pulseid.model.mac import INT16_MAX, Layer
from pulseid.model.modes import Modes
from pulseid.model.network import Network
from pulseid.model.softmax import LOGITS_PER_DOUBLING

FloatLayers = list[tuple[Float32s, Float32s]]

_REJECTED_SHARE = 0.025
_HEADROOM = 1.5


@dataclass(frozen=True, eq=False)
class Validation:
    """Rows that were not trained on, as measures and as inputs. There may be none."""

    measures: Float32s
    codes: Int32s
    inputs: Int16s
    classes: Int32s
    weights: Float64s


def activations(layers: FloatLayers, inputs: Int16s) -> list[Float32s]:
    """Every layer's outputs in float32. The last are the logits."""
    x = inputs.astype(np.float32) / np.float32(INPUT_SCALE)
    outputs = []
    for at, (kernel, bias) in enumerate(layers, 1):
        x = x @ kernel + bias
        x = np.maximum(x, 0) if at < len(layers) else x
        outputs.append(x)
    return outputs


def _temperature(layers: FloatLayers, rows: Validation) -> float:
    """What to divide the logits by for the least cross-entropy. Few errors leave it near 1."""
    logits = activations(layers, rows.inputs)[-1]
    gaps = logits - logits.max(1, keepdims=True)
    true_gaps = gaps[np.arange(len(gaps)), rows.classes]
    weights = rows.weights * len(gaps) / (rows.weights.sum() or 1)

    def loss(divisor: float) -> float:
        likelihood = np.exp(true_gaps / divisor) / np.exp(gaps / divisor).sum(1)
        # The floor keeps a few wrong labels from deciding the answer.
        return float(-weights @ np.log(likelihood + 1e-4) + 10 * np.log(divisor) ** 2)

    return min(map(float, np.geomspace(0.5, 4, 19)), key=loss)


def quantize(layers: FloatLayers, inputs: Int16s, validation: Validation) -> Network:
    """Give each hidden unit the scale that its largest value on `inputs` leaves room for."""
    *hidden, logits = activations(layers, inputs)
    scale: Float64s = np.array(INPUT_SCALE, np.float64)
    rounded: list[Layer] = []
    for (kernel, bias), output in zip(layers[:-1], hidden, strict=True):
        reach = np.maximum(output.max(0), 0.25 * output.max() + 1e-3).astype(np.float64)
        before, scale = scale, INT16_MAX / (_HEADROOM * reach)
        layer = Layer.quantize(kernel, bias, before, scale, relu=True, signed_input=not rounded)
        rounded.append(layer)
    # Softmax ignores what all logits share. Taking out a linear fit of the top one keeps it clear
    # of saturation; those far below it may saturate.
    design = np.column_stack([hidden[-1], np.ones(len(inputs))])
    moments = design.T @ design
    shared = np.linalg.solve(
        moments + 1e-3 * np.diag(moments.diagonal() + 1), design.T @ logits.max(1)
    )
    kernel, bias = layers[-1]
    logit_scale = LOGITS_PER_DOUBLING / np.log(2) / _temperature(layers, validation)
    last = Layer.quantize(
        kernel - shared[:-1, None],
        bias - shared[-1],
        scale,
        logit_scale,
        relu=False,
        signed_input=False,
    )
    return Network((*rounded, last))


def with_limit(modes: Modes, rows: Validation) -> Modes:
    """Set the limit that turns away 2.5% of these rows of known classes.

    Rows far beyond the rest are wrong labels or modes that training did not see, and must not
    stretch it.
    """
    measures, weights = len(modes.caps), rows.weights
    distances = modes.distances(rows.measures, rows.codes, rows.classes)
    usable = distances < 4 * (LEAST_LIMIT + 2 * measures)
    limit = LEAST_LIMIT + 2 * max(0, measures - 9)
    if usable.sum() * _REJECTED_SHARE >= 2:
        share = 1 - _REJECTED_SHARE
        found = np.quantile(
            distances[usable], share, weights=weights[usable], method="inverted_cdf"
        )
        limit = max(LEAST_LIMIT, float(found))
    return replace(modes, limit=float(limit), even_odds=1.25 * limit)

"""RIR-DA in Keras: a contractive autoencoder and a classifier head, trained together.

loss = cross-entropy + reconstruction * mean((x - x')^2) + contraction * |J|^2

where J is the Jacobian of the first hidden layer with respect to the input x.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pulseid.core.arrays import Float32s, Int16s, Int32s
from pulseid.learn.batches import Draw
from pulseid.model.encoding import INPUT_SCALE

_STEPS_A_CALL = 100
_STEPS_WORTH_COMPILING = 3000
_PATIENCE, _HALVINGS = 2, 6

Weights = list[Float32s]


@dataclass(frozen=True)
class Shape:
    """Hidden widths. The head reads the reconstruction, or else the code."""

    encoder: tuple[int, ...]
    head: tuple[int, ...]
    head_reads_reconstruction: bool
    reconstruction: float
    contraction: float
    centring: float = 0.0  # pulls the top logit towards 0, which leaves the softmax as it is


@dataclass(frozen=True)
class Schedule:
    """With `validation` rows, the rate halves whenever their loss stalls over rounds of so many
    steps, and the best round is kept. Without, it falls along a cosine."""

    steps: int
    batch: int
    rate: float
    validation: tuple[Int16s, Int32s] | None = None
    round_steps: int = 0


class RirDa(keras.Model):
    def __init__(self, shape: Shape, inputs: int, classes: int, seed: int) -> None:
        super().__init__()
        rng = np.random.default_rng(seed)

        def stack(width: int, hidden: tuple[int, ...], *linear: int) -> list[Any]:
            layers = []
            for at, (before, units) in enumerate(pairwise((width, *hidden, *linear))):
                start = keras.initializers.HeUniform(int(rng.integers(1 << 30)))
                activation = "relu" if at < len(hidden) else None
                layers.append(keras.layers.Dense(units, activation, kernel_initializer=start))
                layers[-1].build((None, before))
            return layers

        code = shape.encoder[-1]
        self.plan = shape
        self.encoder = stack(inputs, shape.encoder)
        self.decoder = stack(code, shape.encoder[-2::-1], inputs)
        self.head = stack(inputs if shape.head_reads_reconstruction else code, shape.head, classes)
        self.built = True

    def call(self, x: Any) -> Any:
        """The logits."""
        code = _through(self.encoder, x)
        if self.plan.head_reads_reconstruction:
            code = _through(self.decoder, code)
        return _through(self.head, code)

    def contraction(self, hidden: Any) -> Any:
        """|J|^2 for each row. Under ReLU it is the squared weights of the units that are on."""
        squares = tf.reduce_sum(tf.square(self.encoder[0].kernel), 0)
        return tf.reduce_sum(tf.cast(hidden > 0, tf.float32) * squares, 1)

    def total_loss(self, x: Any, classes: Any) -> Any:
        hidden = self.encoder[0].call(x)
        code = _through(self.encoder[1:], hidden)
        if self.plan.head_reads_reconstruction:
            code = rebuilt = _through(self.decoder, code)
        else:
            # The decoder then only steadies the code, for which a part of the batch is enough.
            some = -(-x.shape[0] // 8)
            x, hidden, rebuilt = x[:some], hidden[:some], _through(self.decoder, code[:some])
        logits = _through(self.head, code)
        loss = (
            tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(classes, logits))
            + self.plan.reconstruction * tf.reduce_mean(tf.square(rebuilt - x))
            + self.plan.contraction * tf.reduce_mean(self.contraction(hidden))
        )
        if self.plan.centring:
            loss += self.plan.centring * tf.reduce_mean(tf.square(tf.reduce_max(logits, 1)))
        return loss

    def resume(self, weights: Weights) -> None:
        """Take earlier weights. Classes that they lack start from the others' average."""
        *rest, kernel, bias = weights
        added = ((0, self.head[-1].units - len(bias)),)
        self.set_weights(
            [*rest, np.pad(kernel, ((0, 0), *added), "mean"), np.pad(bias, added, "mean")]
        )

    def served(self) -> list[tuple[Float32s, Float32s]]:
        """Kernel and bias of each layer from input to logits, with ReLU between them.

        The reconstruction is linear, so it is multiplied into the layer that reads it.
        """
        head = [tuple(layer.get_weights()) for layer in self.head]
        layers = [tuple(layer.get_weights()) for layer in self.encoder]
        if self.plan.head_reads_reconstruction:
            *hidden, (kernel, bias) = (tuple(layer.get_weights()) for layer in self.decoder)
            layers += hidden
            head[0] = kernel @ head[0][0], bias @ head[0][0] + head[0][1]
        return layers + head


def _through(layers: list[Any], x: Any) -> Any:
    for layer in layers:
        x = layer.call(x)
    return x


def fit(model: RirDa, draw: Draw, schedule: Schedule, report: Callable[[float], None]) -> None:
    """Train with Adam. `report` is told the share done."""
    run = _stepper(model, compiled=schedule.steps >= _STEPS_WORTH_COMPILING)
    plateau = _Plateau(model, schedule.validation) if schedule.validation else None
    round_steps = -(-schedule.round_steps // _STEPS_A_CALL) * _STEPS_A_CALL
    for done in range(0, schedule.steps, _STEPS_A_CALL):
        steps = done + np.arange(_STEPS_A_CALL)
        if plateau:
            rates = np.full(_STEPS_A_CALL, 0.5**plateau.halvings)
        else:
            falling = (1 + np.cos(np.pi * np.minimum(steps / schedule.steps, 1))) / 2
            rates = np.minimum((steps + 1) / (0.03 * schedule.steps), falling)
        inputs, classes = draw(_STEPS_A_CALL * schedule.batch)
        shape = _STEPS_A_CALL, schedule.batch
        run(inputs.reshape(*shape, -1), classes.reshape(shape), np.float32(schedule.rate * rates))
        report(min(1, (done + _STEPS_A_CALL) / schedule.steps))
        if plateau and (done + _STEPS_A_CALL) % round_steps == 0 and not plateau.goes_on():
            break
    if plateau:
        plateau.goes_on()
        model.set_weights(plateau.weights)


def _stepper(model: RirDa, compiled: bool) -> Any:
    """Many steps in one call, because a step takes less time than a call does."""
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)

    def step(at: Any, inputs: Any, classes: Any, rates: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = model.total_loss(
                tf.cast(inputs[at], tf.float32) * (1 / INPUT_SCALE), classes[at]
            )
        optimizer.learning_rate = rates[at]
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return [at + 1]

    @tf.function(jit_compile=compiled, autograph=False)
    def run(*data: Any) -> None:
        tf.while_loop(
            lambda at: at < _STEPS_A_CALL, lambda at: step(at, *data), [0], parallel_iterations=1
        )

    return run


class _Plateau:
    def __init__(self, model: RirDa, rows: tuple[Int16s, Int32s]) -> None:
        self._model, self._inputs, self._classes = model, rows[0] / np.float32(INPUT_SCALE), rows[1]
        self._best, self._stalled = np.inf, 0
        self.halvings = 0
        self.weights: Weights = model.get_weights()

    def goes_on(self) -> bool:
        loss = float(self._model.total_loss(tf.constant(self._inputs), self._classes))
        self._stalled = 0 if loss < self._best * 0.999 else self._stalled + 1
        if loss < self._best:
            self._best, self.weights = loss, self._model.get_weights()
        if self._stalled >= _PATIENCE:
            self.halvings, self._stalled = self.halvings + 1, 0
        return self.halvings <= _HALVINGS

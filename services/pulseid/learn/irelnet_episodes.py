"""Training on episodes: a few classes, a few examples of each, and queries to assign."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from pulseid.core.arrays import Float32s, Int64s
from pulseid.core.pulses import Snippet
from pulseid.dsp.band import analyse
from pulseid.model.irelnet_shape import Shape
from pulseid.sim.waveform_classes import draw_reception, receive_class
from pulseid.sim.waveforms import draw_waveform


@dataclass(frozen=True)
class Episode:
    """`images` is (ways, shots + queries, size, size). Classes of equal `shapes` are the same."""

    images: Float32s
    shapes: Int64s
    shots: int


@dataclass(frozen=True)
class ClassImages:
    """`images` is (classes, pulses, size, size), in order of rising SNR."""

    images: NDArray[np.float16]
    shapes: Int64s

    def episode(self, ways: int, shots: int, pulses: int, rng: np.random.Generator) -> Episode:
        """Classes of much the same SNR, so that the noise gives no class away."""
        classes, held = self.images.shape[:2]
        reach = min(classes, max(4 * ways, classes // 12))
        first = np.clip(rng.integers(-reach // 2, classes - reach // 2), 0, classes - reach)
        chosen = first + rng.choice(reach, ways, replace=False)
        picks = rng.random((ways, held)).argsort()[:, :pulses]
        images = self.images[chosen[:, None], picks].astype(np.float32)
        return Episode(images, self.shapes[chosen], shots)


def images_of(shape: Shape, snippets: Iterable[Snippet]) -> NDArray[np.float16]:
    return np.array([shape.picture(analyse(s.samples)) for s in snippets], np.float16)


def simulate_classes(shape: Shape, classes: int, pulses: int, seed: int) -> ClassImages:
    rng = np.random.default_rng(seed)
    receptions = [draw_reception(rng) for _ in range(classes)]
    receptions.sort(key=lambda each: each.snr_db + 10 * np.log10(each.samples))
    waveforms = [draw_waveform(rng) for _ in range(classes)]
    images = np.empty((classes, pulses, shape.image, shape.image), np.float16)
    for row, waveform, reception in zip(images, waveforms, receptions, strict=True):
        row[:] = images_of(shape, receive_class(waveform, reception, pulses, rng))
    return ClassImages(images, np.unique([w.name for w in waveforms], return_inverse=True)[1])


def relation_logits(relation: Any, classes: Any, queries: Any, training: bool) -> Any:
    """(queries, classes) scores, from the two feature maps of each pair side by side."""
    ways, count = tf.shape(classes)[0], tf.shape(queries)[0]
    pairs = tf.concat([tf.tile(classes, [count, 1, 1, 1]), tf.repeat(queries, ways, axis=0)], -1)
    return tf.reshape(relation(pairs, training=training), [count, ways])


Loss = Callable[[Any, Any, Any, Any], Any]


def paper_loss(relation: Any, training: bool = True) -> Loss:
    """The relation network's own loss: squared error between the sigmoid score and 0 or 1."""

    def loss(classes: Any, queries: Any, right: Any, counted: Any) -> Any:
        scores = tf.sigmoid(relation_logits(relation, classes, queries, training))
        return tf.reduce_mean(counted * (scores - right) ** 2)

    return loss


def default_loss(relation: Any, training: bool = True) -> Loss:
    """Cross-entropy among the classes and for each pair, and the same on the embeddings' cosine.

    The cosine term reaches the embedding before the relation module has learnt anything, and
    makes the cosine good enough to shortlist a large gallery by.
    """

    def loss(classes: Any, queries: Any, right: Any, counted: Any) -> Any:
        logits = relation_logits(relation, classes, queries, training)
        pairs = tf.nn.sigmoid_cross_entropy_with_logits(right, logits) * counted * (1 + 2 * right)
        cosines = tf.matmul(_direction(queries), _direction(classes), transpose_b=True)
        return (
            choice_loss(logits, right, counted)
            + 2 * tf.reduce_mean(pairs)
            + 0.3 * choice_loss(16 * cosines, right, counted)
        )

    return loss


def choice_loss(logits: Any, right: Any, counted: Any) -> Any:
    masked = logits - 1e4 * (1 - counted)
    return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(right, masked))


def _direction(features: Any) -> Any:
    centred = features - tf.reduce_mean(features, axis=(1, 2), keepdims=True)
    return tf.math.l2_normalize(tf.reshape(centred, [tf.shape(features)[0], -1]), axis=1)


def train(
    embedding: Any,
    weights: list[Any],
    loss: Loss,
    episodes: Iterable[Episode],
    count: int,
    rate: float,
    *,
    training: bool = True,
) -> Iterator[float]:
    """Take one step of Adam for each of `count` episodes, and yield its loss.

    Without `training`, batch normalisation keeps its statistics.
    """
    warm_up = max(1, count // 50)
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 10, max(1, count - warm_up), alpha=0.01, warmup_target=rate, warmup_steps=warm_up
    )
    optimizer = keras.optimizers.Adam(schedule, global_clipnorm=5.0)
    optimizer.build(weights)
    size, feature = embedding.input_shape[1], list(embedding.output_shape[1:])
    signature = [
        tf.TensorSpec((None, None, size, size)),
        tf.TensorSpec((None,), tf.int64),
        tf.TensorSpec((), tf.int32),
    ]

    @tf.function(input_signature=signature, autograph=False)
    def step(images: Any, shapes: Any, shots: Any) -> Any:
        ways, pulses = tf.shape(images)[0], tf.shape(images)[1]
        right = tf.repeat(tf.eye(ways), pulses - shots, axis=0)
        other = tf.cast(tf.not_equal(shapes[:, None], shapes[None]), tf.float32)
        counted = right + tf.repeat(other, pulses - shots, axis=0)
        with tf.GradientTape() as tape:
            features = embedding(tf.reshape(images, [-1, size, size, 1]), training=training)
            features = tf.reshape(features, [ways, pulses, *feature])
            classes = tf.reduce_mean(features[:, :shots], axis=1)
            value = loss(classes, tf.reshape(features[:, shots:], [-1, *feature]), right, counted)
        optimizer.apply(tape.gradient(value, weights), weights)
        return value

    for _, episode in zip(range(count), episodes, strict=False):
        yield float(step(episode.images, episode.shapes, np.int32(episode.shots)))

"""The methods that the accuracy report sets beside pulseid's.

Each is a function from (support, queries) to scores of shape (queries, classes), where `support`
holds the examples of each class. Trained weights are kept in build/irelnet/.
"""

from functools import cache, lru_cache
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from pulseid.core.parts import Part
from pulseid.dsp.band import analyse
from pulseid.dsp.wvd import smoothed_wigner_ville
from pulseid.learn import irelnet_episodes as episodic
from pulseid.learn.irelnet import scale_images
from pulseid.learn.irelnet_network import Network, normalised_conv
from pulseid.learn.irelnet_profiles import PROFILES, training_steps
from pulseid.learn.irelnet_quantize import quantize
from pulseid.model.fusion import Fusion
from tests.benchmarks.unseen_waveforms import irelnet_alone

CACHE = Path("build/irelnet")
_DEFAULT = PROFILES["default"]
_remember = lru_cache(maxsize=1024)


def correlation(support, queries):
    """Low-passed 64 x 64 images of the pulses as they are, at the best shift in frequency."""
    examples = np.array([[_transformed(each) for each in shots] for shots in support])
    products = np.einsum("cktf,qtf->qckf", examples.conj(), [_transformed(q) for q in queries])
    return np.fft.irfft(products).max(axis=-1).mean(axis=-1)


@_remember
def _transformed(pulse):
    image = smoothed_wigner_ville(pulse.samples, 64)
    return np.fft.rfft((image - image.mean()) / image.std())


def paper_profile(episodes):
    keras.utils.set_random_seed(0)
    network, path = Network(PROFILES["paper"].shape), CACHE / f"paper-{episodes}.npz"
    if not path.exists():
        for _ in training_steps(network, PROFILES["paper"], episodes, seed=0):
            pass
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez(path, **network.to_part().tensors)
    network.load(Part(tensors=dict(np.load(path))))
    return irelnet_alone(quantize(network, scale_images(network.shape, 0), Fusion.network_only()))


def prototypical(episodes):
    """Four convolutions, and the squared distance to the mean of a class's examples."""
    keras.utils.set_random_seed(0)
    embedding = _four_convolutions(pools=3)

    def logits(classes, queries, training):
        return -tf.reduce_mean((queries[:, None] - classes[None]) ** 2, axis=(2, 3, 4)) * 16

    def loss(classes, queries, right, counted):
        return episodic.choice_loss(logits(classes, queries, True), right, counted)

    return _trained(f"prototypical-{episodes}", embedding, [], logits, loss, episodes)


def plain_relation(episodes):
    """Four convolutions and a relation module, with no attention and no skip connections."""
    keras.utils.set_random_seed(0)
    embedding = _four_convolutions(pools=2)
    x = pair = keras.Input((*embedding.output_shape[1:3], 2 * _DEFAULT.shape.channels))
    for index in range(2):
        x = normalised_conv(x, _DEFAULT.shape.channels, f"relation{index}")
        x = layers.MaxPooling2D(2)(layers.ReLU()(x))
    relation = keras.Model(pair, layers.Dense(1)(layers.Dense(8, "relu")(layers.Flatten()(x))))

    def logits(classes, queries, training):
        return episodic.relation_logits(relation, classes, queries, training)

    loss = episodic.default_loss(relation)
    return _trained(f"relation-{episodes}", embedding, [relation], logits, loss, episodes)


def _four_convolutions(pools):
    x = image = keras.Input((_DEFAULT.shape.image, _DEFAULT.shape.image, 1))
    for index in range(4):
        x = layers.ReLU()(normalised_conv(x, _DEFAULT.shape.channels, f"conv{index}"))
        x = layers.MaxPooling2D(2)(x) if index < pools else x
    return keras.Model(image, x)


@cache
def _episodes(count):
    """The starter model's own stream of episodes, which the two baselines draw from in turn."""
    return _DEFAULT.draw(_DEFAULT.shape, count, 0)


def _trained(name, embedding, heads, logits, loss, episodes):
    models, path = [embedding, *heads], CACHE / f"{name}.npz"
    weights = [weight for model in models for weight in model.weights]
    if not path.exists():
        trainable = [weight for weight in weights if weight.trainable]
        stream = _episodes(episodes)
        for _ in episodic.train(embedding, trainable, loss, stream, episodes, _DEFAULT.rate):
            pass
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez(path, *(np.array(weight) for weight in weights))
    for weight, values in zip(weights, np.load(path).values(), strict=True):
        weight.assign(values)

    @tf.function(autograph=False, reduce_retracing=True)
    def run(support, queries):
        features = embedding(tf.reshape(support, [-1, *embedding.input_shape[1:]]), training=False)
        by_class = tf.reshape(features, [tf.shape(support)[0], -1, *embedding.output_shape[1:]])
        classes = tf.reduce_mean(by_class, axis=1)
        return logits(classes, embedding(queries[..., None], training=False), False)

    def scores(support, queries):
        examples = np.array([[_picture(each) for each in shots] for shots in support])
        return run(examples, np.array([_picture(each) for each in queries])).numpy()

    return scores


@_remember
def _picture(pulse):
    return _DEFAULT.shape.picture(analyse(pulse.samples))

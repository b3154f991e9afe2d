from dataclasses import replace

import keras
import numpy as np
import pytest

from pulseid.core.errors import InputError, ModelError
from pulseid.core.parts import Part
from pulseid.learn import irelnet_episodes as episodic
from pulseid.learn.irelnet import _waveform_numbers, fine_tune, scale_images, train_irelnet
from pulseid.learn.irelnet_network import Network
from pulseid.learn.irelnet_profiles import PROFILES
from pulseid.learn.irelnet_quantize import quantize
from pulseid.model.file import Model
from pulseid.model.fusion import Fusion
from pulseid.model.irelnet import LOGIT_SCALE
from pulseid.model.irelnet_shape import Shape
from pulseid.recognize.enrolment import with_irelnet
from pulseid.recognize.recognizer import Recognizer
from pulseid.sim.impairments import Reception
from pulseid.sim.waveforms import Waveform, binary_phases
from tests.benchmarks import unseen_waveforms as unseen


def both_logits(network, net, images):
    """Every second image against every other, from the float network and from the 16-bit one."""
    features = network.embedding(images[..., None], training=False)
    floats = episodic.relation_logits(network.relation, features[::2], features[1::2], False)
    embeddings = [net.embed(image) for image in images]
    classes = [net.class_half(each[None]) for each in embeddings[::2]]
    queries = [net.query_half(each) for each in embeddings[1::2]]
    return floats.numpy(), np.array([[net.relate(c, q) for c in classes] for q in queries])


def test_the_papers_profile_has_the_papers_layers():
    network = Network(PROFILES["paper"].shape)
    assert network.embedding.input_shape[1:] == (128, 128, 1)
    assert network.embedding.output_shape[1:] == (8, 8, 64)
    assert network.relation.input_shape[1:] == (8, 8, 128)
    conv, norm = 9 * 64 * 64 + 64, 4 * 64
    attention = (64 * 4 + 4) + (4 * 64 + 64) + (9 * 2 + 1)
    assert network.embedding.count_params() == 9 * 64 + 64 + norm + 4 * (
        2 * conv + attention + norm
    )
    dense = (2 * 2 * 64 * 8 + 8) + (8 + 1)
    assert network.relation.count_params() == 9 * 64 * 64 + 4 * (conv + norm) + dense


def test_the_starter_agrees_with_its_float_weights():
    starter = Model.starter()
    network = Network(starter.irelnet.shape)
    network.load(starter.training["irelnet"])
    images = episodic.simulate_classes(network.shape, 40, 2, seed=99).images.reshape(-1, 32, 32)
    floats, fixed = both_logits(network, starter.irelnet, images.astype(np.float32))
    # The fusion is fitted to the 16-bit logits, so a constant offset does no harm.
    assert np.std(fixed - floats) < 0.06 * floats.std() and abs(np.mean(fixed - floats)) < 0.5
    assert np.mean((floats > 0) == (fixed > 0)) > 0.995


def test_a_shape_that_does_not_fill_a_register_is_quantised_rightly():
    keras.utils.set_random_seed(1)
    network = Network(Shape(32, 12, 3))
    images = scale_images(network.shape, 0)[:24]
    for _ in range(40):  # settles the statistics of batch normalisation
        features = network.embedding(images[:8, ..., None], training=True)
        episodic.relation_logits(network.relation, features, features, True)
    floats, fixed = both_logits(network, quantize(network, images, Fusion.network_only()), images)
    assert np.abs(floats - fixed).max() < 0.1 * floats.std() + 1 / LOGIT_SCALE


def test_emitters_that_share_a_waveform_are_not_trained_apart():
    first, second = unseen.simulated(10, pulses=6), unseen.simulated(11, pulses=6)
    numbers = _waveform_numbers(Model.starter().irelnet, [first[3], first[0], second[3], first[4]])
    assert numbers[0] == numbers[2] and len(set(numbers)) == 3


def test_fine_tuning_widens_the_margin_and_keeps_enrolments():
    rng, starter = np.random.default_rng(0), Model.starter()
    codes = ["".join(map(str, rng.integers(2, size=48))) for _ in range(4)]
    waveforms = [Waveform(code, phases_rad=binary_phases(code)) for code in codes]
    classes = [[Reception(snr_db=3).receive(w, rng) for _ in range(24)] for w in waveforms]
    examples = {code: pulses[:12] for code, pulses in zip(codes, classes, strict=True)}
    progress = []
    net, weights = fine_tune(
        starter.irelnet,
        starter.training["irelnet"],
        examples,
        episodes=40,
        on_progress=lambda _, done: progress.append(done),
    )
    assert progress[-1] == 1

    def margin(net):
        support, queries, truth, _ = next(unseen.episodes([c[12:] for c in classes], 1))
        scores = unseen.irelnet_alone(net)(support, queries)
        own = np.eye(4, dtype=bool)[truth]
        return scores[own].mean() - scores[~own].mean()

    assert margin(net) > margin(starter.irelnet) + 0.3
    support, queries, truth, strangers = next(unseen.episodes(unseen.simulated(0), 1))
    recognizer = Recognizer(with_irelnet(unseen.enrolled(support), net, weights))
    verdicts = recognizer.classify_snippets(queries)
    assert verdicts.best.codes.tolist() == truth.tolist() and verdicts.known.all()
    assert not recognizer.classify_snippets(strangers).known.any()


def test_fine_tuning_says_what_it_lacks():
    starter, examples = Model.starter(), {"a": unseen.simulated(0, pulses=2)[0]}
    weights = starter.training["irelnet"]
    with pytest.raises(InputError, match="no labelled I/Q"):
        fine_tune(starter.irelnet, weights, {"a": []})
    with pytest.raises(ModelError, match="float weights"):
        fine_tune(starter.irelnet, Part(), examples)
    cut = replace(weights, tensors={**weights.tensors, "stem.bias": np.zeros(3)})
    with pytest.raises(ModelError, match="damaged"):
        fine_tune(starter.irelnet, cut, examples)


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["default", "paper"])
def test_training_from_nothing_learns(profile):
    shape = replace(PROFILES[profile].shape, image=32, channels=16, blocks=2)
    net, _ = train_irelnet(profile, shape=shape, episodes=200)
    assert unseen.accuracy(unseen.irelnet_alone(net), unseen.simulated(10), 30) > 0.6

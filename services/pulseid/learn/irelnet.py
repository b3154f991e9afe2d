"""Training IRelNet from nothing, and fine-tuning it on a user's labelled pulses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import keras
import numpy as np

from pulseid.core.arrays import Float32s, Int64s, OnProgress, spread_evenly
from pulseid.core.errors import InputError, ModelError
from pulseid.core.parts import Part
from pulseid.core.pulses import Snippet
from pulseid.dsp.band import analyse
from pulseid.learn import irelnet_episodes as episodic
from pulseid.learn.irelnet_calibration import compare_group, fit_fusion
from pulseid.learn.irelnet_episodes import ClassImages
from pulseid.learn.irelnet_network import Network
from pulseid.learn.irelnet_profiles import PROFILES, mixed_episodes, training_steps
from pulseid.learn.irelnet_quantize import quantize
from pulseid.model.fusion import Fusion
from pulseid.model.irelnet import IRelNet
from pulseid.model.irelnet_shape import Shape
from pulseid.recognize.waveforms import WaveformIndex, make_template
from pulseid.sim.impairments import Reception, noise
from pulseid.sim.waveforms import draw_waveform

_TUNING_RATE = 2e-4
_PULSES = 12


def train_irelnet(
    profile: str = "default",
    *,
    shape: Shape | None = None,
    episodes: int | None = None,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> tuple[IRelNet, Part]:
    """The 16-bit network and its float weights. `shape` and `episodes` override the profile's."""
    chosen = PROFILES[profile]
    episodes = episodes or chosen.episodes
    keras.utils.set_random_seed(seed)
    network = Network(shape or chosen.shape)
    _run(training_steps(network, chosen, episodes, seed), episodes, "Training IRelNet", on_progress)
    groups = max(8, episodes // 12)
    return calibrated(network, groups, seed, on_progress), network.to_part()


def calibrated(
    network: Network, groups: int, seed: int, on_progress: OnProgress | None = None
) -> IRelNet:
    """Quantise, and fit the fusion to the 16-bit network on `groups` groups of fresh classes."""
    net = quantize(network, scale_images(network.shape, seed), Fusion.network_only())
    rng, compared = np.random.default_rng([seed, 2]), []
    for group in range(groups):
        compared.append(compare_group(net, rng))
        if on_progress:
            on_progress("Calibrating IRelNet", (group + 1) / groups)
    keras.utils.set_random_seed(seed)
    measures, kinds = (np.concatenate(each) for each in zip(*compared, strict=True))
    return replace(net, fusion=fit_fusion(measures, kinds))


def scale_images(shape: Shape, seed: int) -> Float32s:
    """Images to choose the 16-bit scales by. Clean pulses make the largest activations."""
    rng = np.random.default_rng([seed, 3])
    count = max(8, 2**17 // shape.image**2)
    levels = [Reception(snr_db=float(snr_db)) for snr_db in np.resize([30, 30, 10, -6], count)]
    pulses = [level.receive(draw_waveform(rng), rng) for level in levels]
    plain = Snippet(np.ones(100, np.complex64), 1.0)
    return episodic.images_of(shape, [plain, *pulses]).astype(np.float32)


def fine_tune(
    net: IRelNet,
    training: Part,
    examples: Mapping[str, Sequence[Snippet]],
    *,
    profile: str = "default",
    episodes: int | None = None,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> tuple[IRelNet, Part]:
    """Adapt `net`, whose float weights are `training`, to the user's classes.

    Half of the classes in the episodes are simulated, so that it goes on knowing waveforms that
    it has not seen, and its calibration stays true. With the paper's profile, a network of another
    shape is first replaced by one trained as in the paper, which takes hours.
    """
    classes = [pulses for pulses in examples.values() if len(pulses)]
    if not classes:
        raise InputError("There are no labelled I/Q pulses to train on. Give each pulse a label.")
    if profile == "paper" and net.shape != PROFILES[profile].shape:
        net, training = train_irelnet(
            profile, episodes=episodes, seed=seed, on_progress=on_progress
        )
    if not training.tensors:
        raise ModelError("This model is an edge's copy, without float weights. Use the full model.")
    network = Network(net.shape)
    network.load(training)

    rng = np.random.default_rng([seed, 4])
    episodes = episodes or min(1500, 100 + 5 * len(classes))
    own = _degraded_classes(net, classes, max(12, episodes), rng)
    simulated = episodic.simulate_classes(net.shape, len(own.shapes), _PULSES, seed + 1)
    # Both lists run from weak to strong, and so does the two taken in turn.
    images = np.stack([own.images, simulated.images], axis=1).reshape(-1, *own.images.shape[1:])
    shapes = np.stack([-1 - own.shapes, simulated.shapes], axis=1).ravel()
    steps = episodic.train(
        network.embedding,
        network.embedding.trainable_weights + network.relation.trainable_weights,
        PROFILES["paper" if net.shape.paper_resize else "default"].loss(network.relation, False),
        mixed_episodes(ClassImages(images, shapes), rng),
        episodes,
        _TUNING_RATE,
        training=False,
    )
    _run(steps, episodes, "Fine-tuning IRelNet", on_progress)
    usual = scale_images(net.shape, seed)
    cleanest = own.images[-len(usual) // 2 :, 0].astype(np.float32)
    return quantize(network, np.concatenate([usual, cleanest]), net.fusion), network.to_part()


def _degraded_classes(
    net: IRelNet, classes: list[Sequence[Snippet]], count: int, rng: np.random.Generator
) -> ClassImages:
    """`count` draws from the classes, each with noise added down to its own E/N0."""
    chosen = [classes[index] for index in rng.permutation(len(classes))[:count]]
    sources = np.resize(np.arange(len(chosen)), count)
    images = []
    for source, energy_db in zip(sources, np.linspace(19, 42, count), strict=True):
        picks = np.resize(rng.permutation(len(chosen[source])), _PULSES)
        pulses = (_degraded(chosen[source][pick], 10 ** (energy_db / 10), rng) for pick in picks)
        images.append(episodic.images_of(net.shape, pulses))
    return ClassImages(np.array(images), _waveform_numbers(net, chosen)[sources])


def _degraded(snippet: Snippet, energy: float, rng: np.random.Generator) -> Snippet:
    spectrum = analyse(snippet.samples)
    # No wider than the image looks, so that a long pulse costs no more than a short one.
    span = min(spectrum.samples, int(4 * spectrum.width) + 256)
    added = max(0.0, spectrum.energy / energy - 1)
    return Snippet(spectrum.resampled(span, span) + noise(span, added, rng), 1.0)


def _waveform_numbers(net: IRelNet, classes: list[Sequence[Snippet]]) -> Int64s:
    """Emitters that send one waveform get one number, and are not pushed apart.

    Only their noise could tell them apart here. Carrier, width and PRI do so in the verdict.
    """
    index = WaveformIndex(net, [make_template(net, pulses) for pulses in classes])
    numbers = np.arange(len(classes))
    for own, pulses in enumerate(classes):
        scores = np.median(index.score([pulses[i] for i in spread_evenly(len(pulses), 5)]), axis=0)
        alike = np.isin(numbers, numbers[scores > max(0.0, scores[own] / 2)])
        numbers[alike] = numbers[own]
    return numbers


def _run(steps: Iterable[float], count: int, title: str, on_progress: OnProgress | None) -> None:
    for done, _ in enumerate(steps, 1):
        if on_progress:
            on_progress(title, done / count)

"""The two ways to train IRelNet from nothing: the compact default, and the paper's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pulseid.learn import irelnet_episodes as episodic
from pulseid.learn.irelnet_episodes import ClassImages, Episode, Loss
from pulseid.learn.irelnet_network import Network
from pulseid.model.irelnet_shape import Shape
from pulseid.sim.impairments import Reception
from pulseid.sim.waveforms import PAPER_RATE_HZ, PAPER_SAMPLES, paper_waveforms

# Ways, shots and pulses a class. Each makes about 48 images.
_EPISODE_SIZES = ((12, 1, 3), (10, 2, 4), (9, 3, 5), (9, 3, 5), (7, 5, 7), (6, 6, 9))


@dataclass(frozen=True)
class Profile:
    shape: Shape
    episodes: int
    rate: float
    loss: Callable[[Any, bool], Loss]
    draw: Callable[[Shape, int, int], Iterator[Episode]]


def mixed_episodes(classes: ClassImages, rng: np.random.Generator) -> Iterator[Episode]:
    """Episodes of 1 to 6 shots, so that one network serves any number of examples."""
    while True:
        ways, shots, pulses = _EPISODE_SIZES[rng.integers(len(_EPISODE_SIZES))]
        episode = classes.episode(ways, shots, pulses, rng)
        if rng.random() < 0.5:
            # Playing a pulse backwards turns its image half round, and keeps a chirp's slope.
            episode = Episode(episode.images[..., ::-1, ::-1], episode.shapes, shots)
        yield episode


def _drawn_episodes(shape: Shape, episodes: int, seed: int) -> Iterator[Episode]:
    classes = episodic.simulate_classes(shape, max(24, episodes * 3 // 4), 12, seed)
    return mixed_episodes(classes, np.random.default_rng([seed, 1]))


def _paper_episodes(shape: Shape, episodes: int, seed: int) -> Iterator[Episode]:
    """4-way 6-shot, from 50 pulses of each of the paper's eight classes at -4 to 0 dB."""
    rng = np.random.default_rng(seed)
    levels = [Reception(PAPER_SAMPLES, PAPER_RATE_HZ, snr_db, 0.0) for snr_db in range(-4, 1)]
    images = [
        episodic.images_of(shape, (level.receive(waveform, rng) for level in levels * 10))
        for waveform in paper_waveforms()
    ]
    classes = ClassImages(np.array(images), np.arange(len(images)))
    while True:
        yield classes.episode(4, 6, 8, rng)


PROFILES = {
    "default": Profile(Shape(32, 32, 2), 8_500, 3e-3, episodic.default_loss, _drawn_episodes),
    "paper": Profile(Shape(128, 64, 4, True), 7_000, 1e-3, episodic.paper_loss, _paper_episodes),
}


def training_steps(network: Network, profile: Profile, episodes: int, seed: int) -> Iterator[float]:
    """Train `network` in place, and yield each episode's loss."""
    return episodic.train(
        network.embedding,
        network.embedding.trainable_weights + network.relation.trainable_weights,
        profile.loss(network.relation, True),
        profile.draw(network.shape, episodes, seed),
        episodes,
        profile.rate,
    )

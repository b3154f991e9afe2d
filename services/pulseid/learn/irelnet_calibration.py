"""Fitting the fusion, on classes drawn afresh from the simulator."""

import re
from dataclasses import replace

import keras
import numpy as np

from pulseid.core.arrays import Float32s, Int64s
from pulseid.dsp.band import analyse
from pulseid.model.fusion import MEASURES, Fusion
from pulseid.model.irelnet import IRelNet
from pulseid.recognize.waveform_modes import Mode, Probe
from pulseid.sim.impairments import noise
from pulseid.sim.waveform_classes import draw_reception, receive_class
from pulseid.sim.waveforms import Waveform, draw_waveform

_CLASSES, _QUERIES, _NOISES = 6, 4, 6
_SHOTS = (1, 1, 2, 3, 4, 5, 6, 6, 6, 9, 14)
_SAMPLES = ((48, 160), (160, 1200), (1200, 6000))
_UNITS = 32
_STRANGER, _SAME, _NOISE = range(3)
# Before a pulse is seen. Noise is given the most weight, because nothing excuses naming it.
_PRIOR = np.array([0.25, 0.25, 0.5])


def compare_group(net: IRelNet, rng: np.random.Generator) -> tuple[Float32s, Int64s]:
    """Enrol a few classes, and measure pulses of each, and noise, against all of them.

    Returns the measures of each pair, and whether its pulse is a stranger, the same class or noise.
    """
    shortest, longest = _SAMPLES[rng.choice(3, p=[0.12, 0.8, 0.08])]
    samples = round(np.exp(rng.uniform(np.log(shortest), np.log(longest))))
    waveforms, enrolled = _draw_group(rng), draw_reception(rng, samples)
    # Emitters are often enrolled on a better or a worse day than they are met on.
    later = enrolled if rng.random() < 0.75 else draw_reception(rng, samples)
    modes, queries = [], []
    for index, waveform in enumerate(waveforms):
        shots = int(rng.choice(_SHOTS))
        pulses = receive_class(waveform, enrolled, shots + _QUERIES, rng)
        if later != enrolled:
            pulses[shots:] = receive_class(waveform, later, _QUERIES, rng)
        modes.append(
            Mode.learn(net, [Probe.of(net, analyse(each.samples)) for each in pulses[:shots]])
        )
        queries += [(index, each.samples) for each in pulses[shots:]]
    lengths = np.exp(rng.uniform(np.log(10), np.log(6000), _NOISES)).astype(int)
    queries += [(-1, noise(length, 1.0, rng)) for length in (samples, *lengths[1:])]
    probes = [Probe.of(net, analyse(pulse)) for _, pulse in queries]
    measures = [m.measures(p, net.relate(m.half, p.half)) for p in probes for m in modes]
    sources = np.array([[source] for source, _ in queries])
    kinds = np.where(sources == np.arange(len(modes)), _SAME, _STRANGER)
    return np.array(measures, np.float32), np.where(sources < 0, _NOISE, kinds).ravel()


def _draw_group(rng: np.random.Generator) -> list[Waveform]:
    """Different shapes. In some groups half are of one family, which makes them hard strangers."""
    first = draw_waveform(rng)
    group = {first.name: first}
    if np.ptp(first.track) and rng.random() < 0.4:
        low, high = first.sweep_hz
        factor = rng.uniform(2, 3) ** (1 if high < 8e6 else -1)
        group["another sweep"] = replace(first, sweep_hz=(low * factor, high * factor))
    for _ in range(rng.choice([0, 30])):
        other = draw_waveform(rng)
        if len(group) < _CLASSES // 2 and _family(other) == _family(first):
            group.setdefault(other.name, replace(other, sweep_hz=first.sweep_hz))
    while len(group) < _CLASSES:
        other = draw_waveform(rng)
        group.setdefault(other.name, other)
    return list(group.values())


def _family(waveform: Waveform) -> str:
    return re.split("[-+]", waveform.name)[0]


def fit_fusion(measures: Float32s, kinds: Int64s) -> Fusion:
    """Logistic regression with one hidden layer."""
    mean, spread = measures.mean(axis=0), measures.std(axis=0) + 1e-3
    x = keras.Input((MEASURES,))
    decay = keras.regularizers.L2(2e-5)
    hidden = keras.layers.Dense(_UNITS, "tanh", kernel_regularizer=decay)
    output = keras.layers.Dense(1, kernel_regularizer=decay)
    model = keras.Model(x, output(keras.ops.concatenate([x, hidden(x)], axis=1)))
    batch, steps = 512, 12_000
    rate = keras.optimizers.schedules.CosineDecay(1e-2, steps)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, steps_per_execution=16)
    same, weight = kinds == _SAME, (2 * _PRIOR * len(kinds) / np.bincount(kinds))[kinds]
    epochs = max(1, min(200, steps * batch // len(same)))
    model.fit((measures - mean) / spread, same, batch, epochs, 0, sample_weight=weight)

    # Fold the standardisation into the weights.
    kernel, bias = hidden.get_weights()
    last, last_bias = (each.ravel() for each in output.get_weights())
    kernel, direct = kernel / spread[:, None], last[:MEASURES] / spread
    return Fusion(
        np.vstack([kernel, bias - mean @ kernel]).astype(np.float32),
        np.concatenate([direct, last[MEASURES:], last_bias - mean @ direct]).astype(np.float32),
    )

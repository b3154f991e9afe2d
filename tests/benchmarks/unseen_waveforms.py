"""The six shapes that the simulator never draws, and episodes of any set of pulses."""

from functools import lru_cache

import numpy as np

from pulseid.core.examples import Examples
from pulseid.core.pulses import Snippet
from pulseid.dsp.band import analyse
from pulseid.model.file import Model
from pulseid.recognize.enrolment import with_enrolled
from pulseid.recognize.recognizer import Recognizer, snippet_features
from pulseid.sim.impairments import Reception
from pulseid.sim.waveforms import Waveform, as_track, binary_phases, frank_phases

RATE_HZ = 50e6
_SWEEP_HZ = (8e6, 12e6)
_TIME = np.linspace(0, 1, 129)

UNSEEN = (
    Waveform("barker13", phases_rad=binary_phases("1111100110101")),
    Waveform("costas6", as_track((3, 2, 6, 4, 5, 1)), stepped=True, sweep_hz=_SWEEP_HZ),
    Waveform("frank36", phases_rad=frank_phases(6)),
    Waveform("down_chirp", (0.5, -0.5), sweep_hz=_SWEEP_HZ),
    Waveform("sine_fm", as_track(np.sin(4 * np.pi * _TIME)), sweep_hz=_SWEEP_HZ),
    Waveform("triangle_fm", (-0.5, 0.5, -0.5), sweep_hz=_SWEEP_HZ),
)


def simulated(snr_db, pulses=40, **conditions):
    """Pulses of each class: 500 samples, with the carrier anywhere within 5 MHz of the tuning."""
    rng = np.random.default_rng(100 + round(snr_db))
    reception = Reception(500, RATE_HZ, snr_db, **conditions)
    return [[reception.receive(each, rng) for _ in range(pulses)] for each in UNSEEN]


def stacks(folder):
    """Pulses of each CLASS.npy in `folder`."""
    files = sorted(folder.glob("*.npy"))
    return [[Snippet(row, RATE_HZ) for row in np.load(path).astype(np.complex64)] for path in files]


def episodes(classes, count, ways=4, shots=6, queries=5, seed=0):
    """Yield (support, queries, their class numbers, pulses of the classes that were left out)."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        order = rng.permutation(len(classes))
        drawn = [[classes[c][i] for i in rng.permutation(len(classes[c]))] for c in order]
        yield (
            [pulses[:shots] for pulses in drawn[:ways]],
            [pulse for pulses in drawn[:ways] for pulse in pulses[shots : shots + queries]],
            np.repeat(np.arange(ways), queries),
            [pulse for pulses in drawn[ways:] for pulse in pulses[:queries]],
        )


def accuracy(method, classes, count, **size):
    right = [
        method(support, queries).argmax(axis=1) == truth
        for support, queries, truth, _ in episodes(classes, count, **size)
    ]
    return float(np.mean(right))


def open_set(classes, count):
    """The share of enrolled classes' pulses that is unknown, and that of strangers' pulses."""
    known, strangers = [], []
    for support, queries, _, others in episodes(classes, count):
        unknown = ~verdicts(support, queries + others).known
        known.append(unknown[: len(queries)])
        strangers.append(unknown[len(queries) :])
    return float(np.mean(known)), float(np.mean(strangers))


def enrolled(support):
    everyone = {f"E{i}": Examples(snippet_features(s), tuple(s)) for i, s in enumerate(support)}
    return with_enrolled(Model.starter(), everyone)


def verdicts(support, queries):
    """Enrol and identify as a user does."""
    return Recognizer(enrolled(support)).classify_snippets(queries)


def best_match(support, queries):
    return np.eye(len(support))[verdicts(support, queries).best.codes]


def irelnet_alone(net):
    embed = lru_cache(1024)(lambda pulse: net.embed(net.shape.picture(analyse(pulse.samples))))

    def scores(support, queries):
        classes = [net.class_half(np.array([embed(each) for each in shots])) for shots in support]
        halves = [net.query_half(embed(each)) for each in queries]
        return np.array([[net.relate(each, half) for each in classes] for half in halves])

    return scores

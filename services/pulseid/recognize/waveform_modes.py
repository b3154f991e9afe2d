"""One waveform of an emitter, and the measures of how like it a pulse is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pulseid.core.arrays import Float32s, Int16s, spread_evenly
from pulseid.core.errors import ModelError
from pulseid.core.parts import Part
from pulseid.dsp.band import CLEAR, Spectrum
from pulseid.dsp.replica_match import MOST_SAMPLES, Replica, ReplicaFit, learn_replica
from pulseid.dsp.track_match import MOST_COLUMNS, RESOLUTIONS, Track, TrackFit, learn_track
from pulseid.model.irelnet import IRelNet

# The correlations gain little from more examples than this, and cost time for each.
_MOST_CORRELATED = 12
# Neither correlation looks wider than this, so no more of a long pulse is held.
_MOST_CYCLES = 20_480
_TRAITS = 12
_PLAIN_SCORE = 3.0
# Between clear pulses, a logit below this rules a waveform out, whatever the correlations say.
APART = -5.0


@dataclass(frozen=True, eq=False)
class Probe:
    """All that is worked out once for a pulse, whatever it is compared with."""

    spectrum: Spectrum
    embedding: Int16s
    half: Int16s
    direction: Float32s

    @classmethod
    def of(cls, net: IRelNet, spectrum: Spectrum) -> Self:
        embedding = net.embed(net.shape.picture(spectrum))
        return cls(
            spectrum.narrowed(_MOST_CYCLES),
            embedding,
            net.query_half(embedding),
            _direction(embedding),
        )


@dataclass(frozen=True, eq=False)
class Mode:
    """`traits` describe the examples, and above all how well each matches the others.

    That is what a new pulse's match is judged against, so the threshold follows the examples'
    SNR and steadiness.
    """

    half: Int16s
    direction: Float32s
    track: Track
    replica: Replica
    traits: Float32s

    @classmethod
    def learn(cls, net: IRelNet, probes: Sequence[Probe]) -> Self:
        embeddings = np.array([probe.embedding for probe in probes])
        chosen = spread_evenly(len(probes), _MOST_CORRELATED)
        spectra = [probes[index].spectrum for index in chosen]
        track, track_fits = learn_track(spectra)
        replica, replica_fits = learn_replica(spectra)
        left_out = []
        for index, track_fit, replica_fit in zip(chosen, track_fits, replica_fits, strict=False):
            probe, others = probes[index], np.delete(embeddings, index, axis=0)
            half, direction = net.class_half(others), _direction(others.mean(axis=0))
            logit = net.relate(half, probe.half)
            left_out.append(_likeness(probe, logit, direction, track_fit, replica_fit))
        log_widths = np.log([each.width for each in spectra])
        traits = [
            np.median(log_widths),
            np.median([each.purity for each in spectra]),
            np.median([_log_energy(each) for each in spectra]),
            min(np.std(log_widths), 1.0),
            1 / len(probes),
            *(np.mean(left_out, axis=0) if left_out else np.zeros(7)),
        ]
        half, direction = net.class_half(embeddings), _direction(embeddings.mean(axis=0))
        return cls(half, direction, track, replica, np.array(traits, np.float32))

    def score(self, net: IRelNet, probe: Probe) -> float:
        """Log-odds that the pulse is of this waveform."""
        logit, spectrum = net.relate(self.half, probe.half), probe.spectrum
        if spectrum.purity == 0:  # All zeros, which is unlike anything that the fusion has seen.
            return APART
        log_width, purity, log_energy = self.traits[:3].tolist()
        if _is_plain(spectrum.width, spectrum.purity) and _is_plain(
            math.exp(min(log_width, 9)), purity
        ):
            # An oscillator that settles bends a long plain pulse more than a short one.
            return max(_PLAIN_SCORE, net.fusion(self.measures(probe, logit)))
        if logit < APART and min(_log_energy(spectrum), log_energy) > math.log(CLEAR):
            return logit
        return net.fusion(self.measures(probe, logit))

    def measures(self, probe: Probe, logit: float) -> list[float]:
        """What `Fusion` takes, beginning with IRelNet's logit."""
        spectrum = probe.spectrum
        track, replica = self.track.fit(spectrum), self.replica.fit(spectrum)
        traits: list[float] = self.traits.tolist()
        return [
            *_likeness(probe, logit, self.direction, track, replica),
            _within(track.log_ratio, -20, 50),
            _within(replica.energy, 0, 50),
            abs(track.stretch),
            _within(abs(math.log(spectrum.width) - traits[0]), 0, 2),
            _within(math.log(spectrum.width), 0, 6),
            _log_energy(spectrum),
            spectrum.purity,
            _within(traits[0], 0, 6),
            *traits[1:],
        ]

    def to_part(self) -> Part:
        return Part(
            {"track_width": self.track.width, "replica_width": self.replica.width},
            {
                "half": self.half,
                "direction": self.direction.astype(np.float16),
                "track": self.track.power,
                "replica": self.replica.samples.view(np.float32),
                "traits": self.traits,
            },
        )

    @classmethod
    def from_part(cls, net: IRelNet, part: Part) -> Self:
        """The kernels check no index, so every shape is checked here."""
        try:
            names = ("direction", "track", "replica", "traits")
            direction, power, parts, traits = (np.array(part.tensors[n], np.float32) for n in names)
            half = np.array(part.tensors["half"], np.int16)
            track = Track(power, float(part.meta["track_width"]))
            replica = Replica(parts.view(np.complex64), float(part.meta["replica_width"]))
            sound = (
                (half.shape, direction.shape) == ((net.half_size,), (net.embedding_size,))
                and power.ndim == 2
                and len(power) / 3 in RESOLUTIONS
                and 0 < power.shape[1] <= MOST_COLUMNS
                and parts.ndim == 1
                and len(replica.samples) in range(128, MOST_SAMPLES + 1, 128)
                and traits.shape == (_TRAITS,)
                and all(0 < width < np.inf for width in (track.width, replica.width))
                and all(np.isfinite(each).all() for each in (direction, power, parts, traits))
            )
        except (KeyError, TypeError, ValueError):
            sound = False
        if not sound:
            raise ModelError("A waveform in the gallery is malformed. Enrol the emitter again.")
        return cls(half, direction, track, replica, traits)


def _likeness(
    probe: Probe, logit: float, direction: Float32s, track: TrackFit, replica: ReplicaFit
) -> list[float]:
    energy = probe.spectrum.energy + 10
    return [
        logit,
        float(direction @ probe.direction),
        _within(track.cosine, 0, 1.3),
        _within((track.log_ratio + 30) / (energy + 10), 0, 1.5),
        _within(math.asinh(track.log_ratio / 10), -2, 5),
        _within(replica.energy / energy, 0, 1.3),
        _within(math.log1p(replica.energy), 0, 7),
    ]


def _is_plain(width: float, purity: float) -> bool:
    return width < 3.3 and purity > 0.55


def _direction(embedding: Int16s | Float32s) -> Float32s:
    """A unit vector of how each channel varies over the image."""
    pixels = embedding.reshape(-1, embedding.shape[-1]).astype(np.float32)
    centred = (pixels - pixels.sum(axis=0) / np.float32(len(pixels))).ravel()
    return np.asarray(centred / (np.sqrt(centred @ centred) or np.float32(1)))


def _log_energy(spectrum: Spectrum) -> float:
    return _within(math.log(spectrum.energy + 10), 0, 9)


def _within(value: float, low: float, high: float) -> float:
    """The fusion has seen only so wide a range, and nothing changes beyond it."""
    return min(max(float(value), low), high)

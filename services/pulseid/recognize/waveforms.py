"""Is this pulse the waveform of an enrolled emitter? IRelNet and two correlations decide."""

from collections.abc import Sequence

import numpy as np

from pulseid.core.arrays import Float32s, Int64s, spread_evenly
from pulseid.core.parts import Part
from pulseid.core.pulses import Snippet
from pulseid.dsp.band import CLEAR, spectrum_of
from pulseid.model.irelnet import IRelNet
from pulseid.recognize.waveform_modes import APART, Mode, Probe

# Waveforms that get the full comparison. The others are ruled out by their embedding alone.
SHORTLIST = 16

_MOST_EXAMPLES = 48
_MOST_MODES = 8
# Queries whose embeddings are held at one time.
_BATCH = 64


def make_template(net: IRelNet, snippets: Sequence[Snippet]) -> Part:
    """What is kept of one emitter's pulses: a `Mode` for each waveform among them."""
    probes = [
        Probe.of(net, spectrum_of(snippets[i]))
        for i in spread_evenly(len(snippets), _MOST_EXAMPLES)
    ]
    modes = [Mode.learn(net, group) for group in _by_waveform(net, probes)]
    return Part(parts={str(index): mode.to_part() for index, mode in enumerate(modes)})


def _by_waveform(net: IRelNet, probes: list[Probe]) -> list[list[Probe]]:
    """Groups with no likeness between them, largest first. Rare ones are taken for strays."""
    groups: list[list[Probe]] = []
    for probe in (each for each in probes if each.spectrum.energy >= CLEAR):
        half = net.class_half(probe.embedding[None])
        alike = [g for g in groups if any(net.relate(half, other.half) > APART for other in g)]
        groups = [g for g in groups if g not in alike]
        groups.append([*(other for group in alike for other in group), probe])
    if len(groups) < 2:
        return [probes] if probes else []
    halves = [net.class_half(np.array([each.embedding for each in group])) for group in groups]
    for probe in (each for each in probes if each.spectrum.energy < CLEAR):
        groups[int(np.argmax([net.relate(half, probe.half) for half in halves]))].append(probe)
    groups.sort(key=len, reverse=True)
    return [group for group in groups if 6 * len(group) >= len(groups[0])][:_MOST_MODES]


class WaveformIndex:
    """The templates of a gallery, ready to be searched from any thread."""

    def __init__(self, net: IRelNet, templates: Sequence[Part]) -> None:
        self.net, self._templates = net, len(templates)
        parts = [(i, part) for i, each in enumerate(templates) for part in each.parts.values()]
        self._owner = np.array([owner for owner, _ in parts], np.int64)
        self._modes = [Mode.from_part(net, part) for _, part in parts]
        directions = np.array([mode.direction for mode in self._modes], np.float32)
        self._directions = directions.reshape(-1, net.embedding_size)

    def warm(self) -> None:
        # IRelNet alone never rules on a pulse that looks like noise, so the correlations run too.
        self.score([Snippet(np.exp(1j * np.arange(64) ** 3).astype(np.complex64), 1.0)])

    def score(self, snippets: Sequence[Snippet], among: Int64s | None = None) -> Float32s:
        """(snippets, templates) log-odds of "the same waveform" against "a stranger, or noise".

        Above 0 accepts. Templates that are not in `among`, miss the shortlist or hold no pulse get
        -inf. Emitters that share a waveform tie, so narrow a large gallery with `among` first.
        """
        scores = np.full((len(snippets), self._templates), -np.inf, np.float32)
        modes = np.arange(len(self._modes))
        most = SHORTLIST
        if among is not None:
            modes = modes[np.isin(self._owner, among)]
            most = len(modes) if len(among) <= SHORTLIST else SHORTLIST
        for first in range(0, len(snippets) if len(modes) else 0, _BATCH):
            probes = [Probe.of(self.net, spectrum_of(s)) for s in snippets[first : first + _BATCH]]
            chosen = np.broadcast_to(modes, (len(probes), len(modes)))
            if len(modes) > most:
                directions = np.array([probe.direction for probe in probes])
                cosines = (directions @ self._directions.T)[:, modes]
                chosen = modes[np.argpartition(-cosines, most)[:, :most]]
            for row, probe, listed in zip(scores[first:], probes, chosen, strict=False):
                for index in listed.tolist():
                    owner = self._owner[index]
                    row[owner] = max(row[owner], self._modes[index].score(self.net, probe))
        return scores

"""Verdicts from the gallery: carrier, PRI and width, and the waveform where it is heard."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Bools, Float32s, Float64s
from pulseid.core.features import Category
from pulseid.core.pulses import Snippet
from pulseid.core.verdicts import BY_GALLERY, BY_IRELNET, Verdicts
from pulseid.model.file import Model
from pulseid.recognize import tolerances
from pulseid.recognize.waveforms import SHORTLIST, WaveformIndex

# Where another emitter fits nearly as well, a name would be a guess.
_LEAST_SHARE = 0.7
# Most of an emitter's own sightings lie nearer than this many scales.
_CLOSE = 2.0


@dataclass(frozen=True, eq=False)
class Match:
    """`close` marks the rows that lie well inside their emitter's tolerances."""

    verdicts: Verdicts
    close: Bools


class Matcher:
    def __init__(self, model: Model) -> None:
        entries = list(model.gallery.entries.values())
        self.names = model.gallery.names
        self._modes = np.concatenate([entry.modes for entry in entries])
        self._owner = np.repeat(np.arange(len(entries)), [len(entry.modes) for entry in entries])
        self._with_waveform = np.flatnonzero([entry.template is not None for entry in entries])
        templates = [entry.template for entry in entries if entry.template is not None]
        self._index = (
            WaveformIndex(model.irelnet, templates) if model.irelnet and templates else None
        )

    def warm(self) -> None:
        if self._index:
            self._index.warm()

    def listen(self, snippets: Sequence[Snippet], logs: Float64s) -> Float32s:
        """(snippets, emitters): log-odds of the same waveform, NaN for an emitter without I/Q.

        `logs` has a row for each snippet, or one for all. It narrows a large gallery first, so
        that many emitters with one waveform do not crowd out the right one.
        """
        scores = np.full((len(snippets), len(self.names)), np.nan, np.float32)
        if not self._index:
            return scores
        if len(self._with_waveform) <= SHORTLIST:
            scores[:, self._with_waveform] = self._index.score(snippets)
            return scores
        for k, snippet in enumerate(snippets):
            distance = self._compare(logs[k % len(logs)][None])[1][0, self._with_waveform]
            possible = np.flatnonzero((distance < tolerances.LIMIT) | np.isinf(distance))
            among = possible if len(possible) else None
            scores[k, self._with_waveform] = self._index.score([snippet], among)[0]
        return scores

    def match(self, logs: Float64s, waveform: Float32s | None) -> Match:
        """Judge (rows, 9) logarithms, with `listen`'s scores for each row where there are any."""
        evidence, distance = self._compare(logs)
        margin = 2 * (tolerances.LIMIT - distance)
        heard = np.zeros(evidence.shape, bool)
        if waveform is not None:
            heard = ~np.isnan(waveform)
            evidence += np.maximum(np.where(heard, waveform, 0), -1e4)
            margin = np.where(heard & np.isinf(distance), waveform, np.fmin(margin, waveform))
        accepted = margin > 0
        evidence[accepted.any(axis=1, keepdims=True) & ~accepted] = -np.inf
        at = np.arange(len(logs)), evidence.argmax(axis=1)
        share = 1 / np.exp(evidence - evidence[at][:, None]).sum(axis=1)
        verdicts = Verdicts(
            Category(at[1].astype(np.int32), self.names),
            accepted[at] & (share >= _LEAST_SHARE),
            (share * (1 + np.tanh(margin[at] / 2)) / 2).astype(np.float32),
            np.where(heard[at], BY_IRELNET, BY_GALLERY).astype(np.uint8),
        )
        return Match(verdicts, distance[at] < _CLOSE)

    def _compare(self, logs: Float64s) -> tuple[Float32s, Float32s]:
        evidence, distance = np.empty((2, len(logs), len(self.names)), np.float32)
        tolerances.match(logs, self._modes, self._owner, evidence, distance)
        return evidence, distance

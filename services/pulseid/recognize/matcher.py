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
from pulseid.recognize.waveforms import WaveformIndex

# Where another emitter fits nearly as well, a name would be a guess.
_LEAST_SHARE = 0.7
# Most of an emitter's own sightings lie nearer than this many scales.
_CLOSE = 2.0
_SHORTLIST = 16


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

    def listen(self, snippets: Sequence[Snippet], logs: Float64s | None = None) -> Float32s:
        """(snippets, emitters): log-odds of the same waveform, NaN for an emitter without I/Q.

        With `logs`, a sighting of the snippets' train, a large gallery is first narrowed to the
        emitters that it fits best, so that many with one waveform do not crowd out the right one.
        """
        scores = np.full((len(snippets), len(self.names)), np.nan, np.float32)
        if self._index and snippets:
            among = None
            if logs is not None and len(self._with_waveform) > _SHORTLIST:
                evidence = self._compare(logs)[0].max(axis=0)[self._with_waveform]
                among = np.flatnonzero(evidence >= np.partition(evidence, -_SHORTLIST)[-_SHORTLIST])
            scores[:, self._with_waveform] = self._index.score(snippets, among)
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

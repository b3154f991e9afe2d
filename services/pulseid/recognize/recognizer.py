"""One verdict from all the evidence that a model has: RIR-DA, the gallery and IRelNet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pulseid.core.arrays import Float32s, Int64s
from pulseid.core.errors import InputError
from pulseid.core.features import (
    CARRIER_NUMBERS,
    MISSING,
    STANDARD_CATEGORIES,
    STANDARD_NUMBERS,
    Category,
    FeatureTable,
)
from pulseid.core.pulses import Pulses, Snippet
from pulseid.core.verdicts import BY_IRELNET, Verdicts
from pulseid.dsp.band import Analysed
from pulseid.dsp.measure import measure_snippets
from pulseid.dsp.tracker import Tracker
from pulseid.model.file import Model
from pulseid.recognize import ledger
from pulseid.recognize.matcher import Match, Matcher
from pulseid.recognize.tolerances import logarithms

# Rows times enrolled emitters that are compared at once, which bounds the memory used.
_CELLS = 1 << 20
# Samples of cut pulses whose spectra are held at once.
_SAMPLES = 1 << 16
# What is left of the confidence where both recognisers accept a row, under different names.
_DISPUTED = 0.75
_STANDARD = (*STANDARD_NUMBERS, *STANDARD_CATEGORIES)


class Recognizer:
    """A model, ready to answer. It keeps no state between calls."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._matcher = Matcher(model) if model.gallery.entries else None
        classifier = model.classifier
        needed = (*classifier.numbers, *classifier.categories) if classifier else ()
        self._foreign = [column for column in needed if column not in _STANDARD]

    def warm(self) -> None:
        """Load or compile every kernel that a pipeline on this model can need."""
        from pulseid.dsp.detect import Detector  # Pulse lists never need it.

        ledger.warm()
        Tracker().warm()
        Detector().warm()
        if self.model.classifier:
            self.model.classifier.warm()
        if self._matcher:
            self._matcher.warm()
            self._matcher.match(np.zeros((1, len(STANDARD_NUMBERS))), None)

    def classify(self, table: FeatureTable) -> Verdicts:
        """One verdict a row of a feature table."""
        classifier = self.model.classifier
        if self._matcher and not classifier and not table.is_standard:
            missing = [k for k in _STANDARD if k not in table.numbers and k not in table.categories]
            raise InputError(f"The table lacks the columns {', '.join(missing)}. Add them.")
        foreign = self._foreign and self._matcher and table.is_standard
        if foreign and not {*table.numbers, *table.categories} >= set(self._foreign):
            classifier = None
        trained = classifier.classify(table) if classifier else None
        return self._with_gallery(trained, table, None, None)

    def classify_sightings(
        self,
        features: FeatureTable,
        baseband: bool = False,
        waveforms: Float32s | None = None,
        waveform_of: Int64s | None = None,
    ) -> Verdicts:
        """One verdict a sighting. Row k was heard with `waveforms[waveform_of[k]]`."""
        self.require_pulses()
        classifier = None if self._foreign else self.model.classifier
        trained = classifier.classify(features) if classifier else None
        features = without_carrier(features) if baseband else features
        return self._with_gallery(trained, features, waveforms, waveform_of)

    def classify_snippets(self, snippets: Sequence[Snippet]) -> Verdicts:
        """One verdict a cut pulse. With no PRI to go on, only the gallery is asked."""
        if not self._matcher or not snippets:
            return Verdicts.unknown(len(snippets), self.model.names)
        return self.measure_and_classify(snippets)[1]

    def measure_and_classify(self, snippets: Sequence[Snippet]) -> tuple[FeatureTable, Verdicts]:
        """The `snippet_features` and the verdicts of one or more, from one analysis of each."""
        if not self._matcher:
            return snippet_features(snippets), self.classify_snippets(snippets)
        tables, verdicts = [], []
        step = max(1, _SAMPLES // max(1, *(len(each.samples) for each in snippets)))
        for start in range(0, len(snippets), step):
            some = list(map(Analysed.of, snippets[start : start + step]))
            tables.append(features := snippet_features(some))
            heard = self._matcher.listen(some, logarithms(features))
            verdicts.append(self._with_gallery(None, features, heard, np.arange(len(some))))
        return FeatureTable.concatenate(tables), Verdicts.concatenate(verdicts)

    def listen(self, snippets: Sequence[Snippet], features: FeatureTable) -> Float32s:
        """How like each enrolled emitter a train's waveform is, by the median of its snippets."""
        if not self._matcher or not snippets:
            return np.full(len(self.model.gallery.entries), np.nan, np.float32)
        scores = np.sort(self._matcher.listen(snippets, logarithms(features)), axis=0)
        median: Float32s = scores[len(snippets) // 2]
        return median

    def require_pulses(self) -> None:
        """Refuse a model that can only classify tables with columns of the user's own."""
        if self._foreign and not self._matcher:
            raise InputError(
                f"This model cannot name pulses: it needs the columns {', '.join(self._foreign)}, "
                "which pulses do not give. Give it a feature table, or train on labelled pulses."
            )

    def _with_gallery(
        self,
        trained: Verdicts | None,
        table: FeatureTable,
        waveforms: Float32s | None,
        waveform_of: Int64s | None,
    ) -> Verdicts:
        names = self.model.names
        trained = Verdicts.unknown(len(table), names) if trained is None else trained
        trained = _renumbered(trained, names)
        if not self._matcher or not len(table) or not table.is_standard:
            return trained
        logs, parts = logarithms(table), []
        step = _CELLS // len(self._matcher.names)
        for start in range(0, len(table), step):
            rows = slice(start, start + step)
            heard = (
                None if waveforms is None or waveform_of is None else waveforms[waveform_of[rows]]
            )
            parts.append(self._settle(trained[rows], self._matcher.match(logs[rows], heard), heard))
        return Verdicts.concatenate(parts)

    def _settle(self, trained: Verdicts, match: Match, waveform: Float32s | None) -> Verdicts:
        """Choose between RIR-DA's verdict and the gallery's, row by row."""
        model, enrolled = self.model, _renumbered(match.verdicts, self.model.names)
        trained_known, trained_confidence = trained.known, trained.confidence
        if waveform is not None:
            # RIR-DA cannot hear a waveform, so a wrong one overrules it.
            entry = trained.best.codes_in(model.gallery.names)
            wrong = (entry != MISSING) & (waveform[np.arange(len(entry)), entry] < 0)
            trained_known = trained_known & ~wrong
            trained_confidence = np.where(wrong, np.float32(0), trained_confidence)

        # RIR-DA has weighed the emitters that it was trained on. The gallery overrules it only
        # with a close fit that it could not have weighed: a newer emitter, or a waveform.
        newer = enrolled.best.codes >= len(model.classifier.names if model.classifier else ())
        overrules = match.close & (newer | (enrolled.recognizer == BY_IRELNET))
        use_gallery = np.where(
            trained_known,
            enrolled.known & overrules,
            enrolled.known | (enrolled.confidence >= trained_confidence),
        )
        confidence = np.where(use_gallery, enrolled.confidence, trained_confidence)
        disputed = trained_known & enrolled.known & (trained.best.codes != enrolled.best.codes)
        confidence[disputed & (use_gallery | newer)] *= _DISPUTED
        return Verdicts(
            Category(np.where(use_gallery, enrolled.best.codes, trained.best.codes), model.names),
            np.where(use_gallery, enrolled.known, trained_known),
            confidence,
            np.where(use_gallery, enrolled.recognizer, trained.recognizer),
        )


def without_carrier(features: FeatureTable) -> FeatureTable:
    """An offset from an unknown tuning says nothing of the emitter."""
    blank = dict.fromkeys(CARRIER_NUMBERS, np.full(len(features), np.nan))
    return replace(features, numbers={**features.numbers, **blank})


def snippet_features(snippets: Sequence[Snippet]) -> FeatureTable:
    """Each cut pulse as a sighting of its own: no PRI, and no carrier if its tuning is unknown."""
    pulses: Pulses = measure_snippets(snippets)
    rf_mhz = np.where([snippet.center_hz > 0 for snippet in snippets], pulses.rf_hz / 1e6, np.nan)
    numbers = np.repeat([rf_mhz, np.full(len(pulses), np.nan), pulses.pw_ns / 1e3], 3, axis=0)
    return FeatureTable.standard(numbers, np.full((3, len(pulses)), MISSING, np.int32))


def _renumbered(verdicts: Verdicts, names: tuple[str, ...]) -> Verdicts:
    if verdicts.best.levels == names:
        return verdicts
    return replace(verdicts, best=Category(verdicts.best.codes_in(names), names))

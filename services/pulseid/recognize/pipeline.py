"""The one path from samples or pulses to named trains, used by every interface."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pulseid.core.arrays import Float32s, Int64s
from pulseid.core.pulses import Pulses, Samples, Snippet
from pulseid.core.trains import Report, Sightings, after_merges, join_reports
from pulseid.core.verdicts import Verdicts
from pulseid.dsp.tracker import Step, Tracker
from pulseid.recognize.ledger import Judged, Totals, summarise
from pulseid.recognize.recognizer import Recognizer, without_carrier

if TYPE_CHECKING:
    from pulseid.dsp.detect import Detected, Detector


@dataclass(frozen=True, eq=False)
class _State:
    """All that is remembered of the open trains. It is replaced, never changed."""

    judge: Recognizer
    totals: Totals
    recent: Judged
    snippets: dict[int, tuple[Snippet, ...]]
    waveforms: dict[int, Float32s]


class Pipeline:
    """One stream. Assign to `recognizer` to swap the model; open trains are then judged afresh.

    A train's waveform is judged from its first `shots` pulses. One thread may use it at a time.
    """

    def __init__(self, recognizer: Recognizer, shots: int = 8) -> None:
        self.recognizer = recognizer
        self._shots = shots
        self._tracker = Tracker()
        self._detector: Detector | None = None
        self._baseband = False
        nothing = Judged(Sightings.empty(), Verdicts.unknown(0))
        self._state = _State(recognizer, _NO_TOTALS, nothing, {}, {})

    def push(self, data: Pulses | Samples) -> Report:
        self.recognizer.require_pulses()
        if isinstance(data, Pulses):
            return self._push(data)
        if self._detector is None:
            from pulseid.dsp.detect import Detector  # Pulse lists never need it.

            self._detector = Detector()
        return self._push_detected(self._detector.push(data))

    def preview(self) -> Report:
        """The provisional answer: what `flush` would give for the pulses found so far."""
        return self._advance(self._tracker.preview())[1]

    def flush(self) -> Report:
        """Settle everything, as at the end of a file."""
        reports = [self._push_detected(self._detector.flush())] if self._detector else []
        self._state, report = self._advance(self._tracker.flush())
        return join_reports([*reports, report])

    def _push_detected(self, found: "Detected") -> Report:
        report = self._push(found.pulses)
        return replace(report, carriers=tuple(found.carriers), notes=(*found.notes, *report.notes))

    def _push(self, pulses: Pulses) -> Report:
        if len(pulses):
            self._baseband = pulses.baseband
        self._state, report = self._advance(self._tracker.push(pulses))
        return report

    def _advance(self, step: Step) -> tuple[_State, Report]:
        state = self._state
        if not (len(step.train) or len(step.sightings) or len(step.merges) or len(step.closed)):
            return state, replace(_NO_REPORT, notes=step.notes, baseband=self._baseband)
        train = after_merges(step.train, step.merges)
        sightings = replace(step.sightings, train=after_merges(step.sightings.train, step.merges))
        state = _merged(state, step.merges)
        fresh = self._new_snippets(state, step.pulses, train)
        snippets = state.snippets | {k: state.snippets.get(k, ()) + v for k, v in fresh.items()}
        # The caches below belong to the new state alone, so filling them changes no old one.
        swapped = state.judge is not self.recognizer
        waveforms = {} if swapped else {k: v for k, v in state.waveforms.items() if k not in fresh}
        recent = state.recent
        if swapped:
            recent = self._judged(recent.sightings, snippets, waveforms)
        judged = self._judged(sightings, snippets, waveforms)
        recent = Judged.concatenate([recent, judged]).recent()
        totals = Totals.concatenate([state.totals, Totals.of(step.pulses, train)]).summed()

        changed = np.concatenate([np.unique(train), sightings.train, step.merges[:, 1]])
        trains = summarise(totals, recent)
        report = Report(
            trains[np.isin(trains.train, changed)],
            sightings,
            judged.verdicts,
            train,
            step.merges,
            fresh,
            notes=step.notes,
            baseband=self._baseband,
            pulses=replace(step.pulses, iq=None),
        )
        state = _State(self.recognizer, totals, recent, snippets, waveforms)
        return _without(state, step.closed), report

    def _new_snippets(
        self, state: _State, pulses: Pulses, train: Int64s
    ) -> dict[int, tuple[Snippet, ...]]:
        fresh = {}
        if pulses.iq is not None:
            for number in np.unique(train[train > 0]).tolist():
                if (room := self._shots - len(state.snippets.get(number, ()))) > 0:
                    found = [cut for cut in pulses.iq[train == number] if cut is not None]
                    if found:
                        fresh[number] = tuple(found[:room])
        return fresh

    def _judged(
        self,
        sightings: Sightings,
        snippets: dict[int, tuple[Snippet, ...]],
        waveforms: dict[int, Float32s],
    ) -> Judged:
        recognizer, features = self.recognizer, sightings.features
        if not len(sightings):
            return Judged(sightings, Verdicts.unknown(0, recognizer.model.names))
        if not snippets:
            return Judged(sightings, recognizer.classify_sightings(features, self._baseband))
        trains, first, row = np.unique(sightings.train, return_index=True, return_inverse=True)
        for train, at in zip(trains.tolist(), first.tolist(), strict=True):
            if train not in waveforms:
                sample = features[at : at + 1]
                sample = without_carrier(sample) if self._baseband else sample
                waveforms[train] = recognizer.listen(snippets.get(train, ()), sample)
        heard = np.array([waveforms[train] for train in trains.tolist()])
        return Judged(
            sightings, recognizer.classify_sightings(features, self._baseband, heard, row)
        )


def _merged(state: _State, merges: Int64s) -> _State:
    if not len(merges):
        return state
    seen = replace(state.recent.sightings, train=after_merges(state.recent.sightings.train, merges))
    numbers = np.array(list(state.snippets), np.int64)
    heirs = dict(zip(after_merges(numbers, merges).tolist(), state.snippets.values(), strict=True))
    absorbed = set(merges[:, 0].tolist())
    return _State(
        state.judge,
        replace(state.totals, train=after_merges(state.totals.train, merges)),
        replace(state.recent, sightings=seen),
        heirs | {k: v for k, v in state.snippets.items() if k not in absorbed},
        {k: v for k, v in state.waveforms.items() if k not in absorbed and k in state.snippets},
    )


def _without(state: _State, closed: Int64s) -> _State:
    if not len(closed):
        return state
    gone = set(closed.tolist())
    return _State(
        state.judge,
        state.totals[~np.isin(state.totals.train, closed)],
        state.recent[~np.isin(state.recent.sightings.train, closed)],
        {k: v for k, v in state.snippets.items() if k not in gone},
        {k: v for k, v in state.waveforms.items() if k not in gone},
    )


_NO_TOTALS = Totals.of(Pulses.empty(), np.empty(0, np.int64))
_NO_REPORT = Report.empty()

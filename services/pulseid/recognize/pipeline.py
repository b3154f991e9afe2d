"""The one path from samples or pulses to named trains, used by every interface."""

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pulseid.core.arrays import Float32s, Int64s
from pulseid.core.features import FeatureTable
from pulseid.core.pulses import Pulses, Samples, Snippet
from pulseid.core.trains import Report, after_merges, join_reports
from pulseid.core.verdicts import Verdicts
from pulseid.dsp.tracker import Step, Tracker
from pulseid.recognize.ledger import Ledger
from pulseid.recognize.recognizer import Recognizer, without_carrier

if TYPE_CHECKING:
    from pulseid.dsp.detect import Detected, Detector

_NOTHING = Report.empty()
_SMALL_BATCH = 1024


class Pipeline:
    """One stream. Assign to `recognizer` to swap the model; open trains are then judged afresh.

    A train's waveform is judged from its first `shots` pulses. One thread may use it at a time.
    """

    def __init__(self, recognizer: Recognizer, shots: int = 8) -> None:
        self.recognizer = self._judged_by = recognizer
        self._shots = shots
        self._tracker = Tracker()
        self._detector: Detector | None = None
        self._baseband = False
        self._held: Step | None = None
        self._ledger = Ledger.of(np.empty(0, np.int64))
        self._snippets: dict[int, tuple[Snippet, ...]] = {}
        self._waveforms: dict[int, Float32s] = {}

    def push(self, data: Pulses | Samples) -> Report:
        """Take the next pulses or samples, and report what has settled."""
        self.recognizer.require_pulses()
        if isinstance(data, Pulses):
            return self._push(data)
        if self._detector is None:
            from pulseid.dsp.detect import Detector  # Pulse lists never need it.

            self._detector = Detector()
        found = self._detector.push(data)
        return _with_findings(self._push(found.pulses), found)

    def push_quickly(self, pulses: Pulses) -> Report:
        """Like `push`, but what these pulses settle may be judged and reported by the next call.

        On a stream of small batches, one in many sets off a round of the deinterleaver. Two calls
        then share the work, and neither keeps its caller waiting for all of it.
        """
        self.recognizer.require_pulses()
        if self._held or len(pulses) > _SMALL_BATCH or pulses.baseband != self._baseband:
            return self._push(pulses)
        step = self._tracker.push(pulses)
        if not len(step.train):
            return self._advance(step)
        self._held = step
        return _NOTHING

    def preview(self) -> Report:
        """The provisional answer: what `flush` would give now. The stream goes on unchanged."""
        twin = copy(self)
        twin._ledger = self._ledger.copy()
        twin._snippets, twin._waveforms = self._snippets.copy(), self._waveforms.copy()
        if self._detector is None:
            return twin._advance(self._tracker.preview())
        found = self._detector.preview()
        twin._baseband = found.pulses.baseband
        return _with_findings(twin._advance(self._tracker.preview(found.pulses)), found)

    def flush(self) -> Report:
        """Settle everything, as at the end of a file."""
        reports = []
        if self._detector:
            found = self._detector.flush()
            reports.append(_with_findings(self._push(found.pulses), found))
        return join_reports([*reports, self._advance(self._tracker.flush())])

    def _push(self, pulses: Pulses) -> Report:
        if len(pulses):
            self._baseband = pulses.baseband
        return self._advance(self._tracker.push(pulses))

    def _advance(self, step: Step) -> Report:
        held, self._held = self._held, None
        if held is None:
            return self._report(step)
        earlier, later = self._report(held), self._report(step)
        return earlier if later is _NOTHING else join_reports([earlier, later])

    def _report(self, step: Step) -> Report:
        merges = step.merges
        if not (len(step.train) or len(step.sightings) or len(merges) or len(step.closed)):
            unusual = step.notes or self._baseband
            return (
                replace(_NOTHING, notes=step.notes, baseband=self._baseband)
                if unusual
                else _NOTHING
            )
        train, sightings = step.train, step.sightings
        if len(merges):
            train = after_merges(train, merges)
            sightings = replace(sightings, train=after_merges(sightings.train, merges))
            self._merge(merges)
        fresh = self._keep_snippets(step.pulses, train)
        self._ledger = ledger = self._ledger.including(train)
        if self._judged_by is not self.recognizer:
            self._judged_by, self._waveforms = self.recognizer, {}
            ledger.judge_again(self._judge)
        verdicts = self._judge(sightings.train, sightings.features)
        changed = ledger.add(step.pulses, train, sightings, verdicts)
        if len(merges):
            changed = np.union1d(changed, np.isin(ledger.train, merges).nonzero()[0])
        trains = ledger.summary(changed, self.recognizer.model.names)
        self._forget(step.closed)
        pulses = step.pulses if step.pulses.iq is None else replace(step.pulses, iq=None)
        return Report(
            trains,
            sightings,
            verdicts,
            train,
            merges,
            fresh,
            (),
            step.notes,
            self._baseband,
            pulses,
        )

    def _merge(self, merges: Int64s) -> None:
        self._ledger = self._ledger.including(merges.ravel())
        for absorbed, kept in merges.tolist():
            self._ledger.merge(absorbed, kept)
            if absorbed in self._snippets and kept not in self._snippets:
                self._snippets[kept] = self._snippets[absorbed]
                self._waveforms.pop(kept, None)
        self._forget(merges[:, 0])

    def _forget(self, trains: Int64s) -> None:
        self._ledger = self._ledger.without(trains)
        for train in trains.tolist():
            self._snippets.pop(train, None)
            self._waveforms.pop(train, None)

    def _keep_snippets(self, pulses: Pulses, train: Int64s) -> dict[int, tuple[Snippet, ...]]:
        fresh: dict[int, tuple[Snippet, ...]] = {}
        if pulses.iq is None:
            return fresh
        for number in np.unique(train[train > 0]).tolist():
            kept = self._snippets.get(number, ())
            cuts = pulses.iq[train == number] if len(kept) < self._shots else ()
            if found := tuple(filter(None, cuts))[: self._shots - len(kept)]:
                fresh[number], self._snippets[number] = found, kept + found
                self._waveforms.pop(number, None)
        return fresh

    def _judge(self, train: Int64s, features: FeatureTable) -> Verdicts:
        recognizer = self.recognizer
        if not len(train):
            return Verdicts.unknown(0, recognizer.model.names)
        if not self._snippets:
            return recognizer.classify_sightings(features, self._baseband)
        numbers, first, row = np.unique(train, return_index=True, return_inverse=True)
        for number, at in zip(numbers.tolist(), first.tolist(), strict=True):
            if number not in self._waveforms:
                sample = features[at : at + 1]
                sample = without_carrier(sample) if self._baseband else sample
                self._waveforms[number] = recognizer.listen(self._snippets.get(number, ()), sample)
        heard = np.array([self._waveforms[number] for number in numbers.tolist()])
        return recognizer.classify_sightings(features, self._baseband, heard, row)


def _with_findings(report: Report, found: "Detected") -> Report:
    return replace(report, carriers=found.carriers, notes=(*found.notes, *report.notes))

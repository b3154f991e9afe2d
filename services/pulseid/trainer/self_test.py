"""Labelled simulated signals, sent through a real edge and scored. None of it is stored."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pulseid.core.errors import UnavailableError
from pulseid.core.features import STANDARD_CATEGORIES, STANDARD_NUMBERS, FeatureTable
from pulseid.core.names import UNKNOWN
from pulseid.model.file import Model
from pulseid.model.replay import HELD_OUT, Replay
from pulseid.recognize.enrolment import enrolled
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.impairments import add_noise
from pulseid.sim.scene import simulate_scene
from pulseid.trainer.publisher import Publisher
from pulseid.trainer.uplink import Uplink
from pulseid.wire.reports import verdicts_from_proto
from pulseid.wire.signals import pulses_to_proto, snippets_to_proto, table_to_proto
from pulseid.wire.status import error_from
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.edge_pb2 import Reply, Request

LEAST_RECALL, LEAST_STRANGERS = 0.8, 0.5
_EMITTERS, _ROWS, _SHOTS, _STRANGERS = 200, 25, 4, 12
_SNR_DB = 20.0
_SWAP_TIMEOUT_S = 120.0


@dataclass(frozen=True, eq=False)
class Probe:
    """`name` is the right answer for everything in the request."""

    name: str
    request: Request


class SelfTests:
    def __init__(self, uplink: Uplink, publisher: Publisher) -> None:
        self._uplink, self._publisher = uplink, publisher

    def require_edge(self, edge: str) -> str:
        return self._uplink.connected(edge)

    async def run(self, edge: str, seed: int, version: int = 0) -> pb.SelfTestReport:
        """Test what the edge serves; or `version`, once the edge has swapped to it."""
        try:
            async with asyncio.timeout(_SWAP_TIMEOUT_S):
                while version and self._uplink.version_at(edge) != version:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
        except TimeoutError:
            raise UnavailableError(f"The edge {edge!r} has not loaded version {version}.") from None
        edge = self._uplink.connected(edge)
        if not (version := self._uplink.version_at(edge)):
            raise UnavailableError(f"The edge {edge!r} serves no version from the registry.")
        data = await self._publisher.registry.download(version)
        sent = await asyncio.to_thread(lambda: probes(Model.from_bytes(data), seed))
        replies = await self._uplink.ask(edge, [probe.request for probe in sent])
        return score(edge, version, sent, replies)


def probes(model: Model, seed: int) -> list[Probe]:
    """New sightings and noisy I/Q of the model's emitters, and the pulses of invented strangers."""
    rng = np.random.default_rng(seed)
    everyone = enrolled(model)
    tables = {name: each.features for name, each in everyone.items() if len(each.features)}
    if (classifier := model.classifier) and "classifier" in model.training:
        replay = Replay.from_training(model.training["classifier"], classifier)
        for number in np.unique(replay.number):
            own = replay[replay.number == number]
            held = own.role == HELD_OUT
            tables[classifier.classes[number] or ""] = own.table[held] if held.any() else own.table
    found = []
    for name in rng.permutation(np.array(model.names, object))[:_EMITTERS]:
        if name in tables:
            table = table_to_proto(_new_rows(tables[name], rng))
            found.append(Probe(name, Request(features=table)))
        if shots := everyone[name].snippets if name in everyone else ():
            chosen = [shots[at] for at in rng.integers(len(shots), size=_SHOTS)]
            noisy = [replace(s, samples=add_noise(s.samples, _SNR_DB, rng)) for s in chosen]
            found.append(Probe(name, Request(snippets=snippets_to_proto(noisy))))
    columns = {*classifier.numbers, *classifier.categories} if classifier else set()
    if columns <= {*STANDARD_NUMBERS, *STANDARD_CATEGORIES}:
        strangers = invent_emitters(_STRANGERS, int(rng.integers(1 << 32, 1 << 62)))
        pulses, _ = simulate_scene(strangers, 0.25, seed)
        found.append(Probe(UNKNOWN, Request(pulses=pulses_to_proto(pulses))))
    return found


def _new_rows(table: FeatureTable, rng: np.random.Generator) -> FeatureTable:
    """Each lies between a row and its nearest neighbour, so it stays within that row's mode."""
    table = table[rng.permutation(len(table))[:1_000]]
    chosen = rng.integers(len(table), size=_ROWS)
    numbers = np.array([*table.numbers.values()]).reshape(-1, len(table)).T
    scaled = np.nan_to_num(numbers)
    scaled /= np.abs(scaled).mean(axis=0) + 1e-300
    gaps = np.abs(scaled[chosen, None] - scaled).sum(axis=2)
    gaps[np.arange(_ROWS), chosen] = np.inf
    near = (gaps.min(axis=1) < 0.2)[:, None] * rng.uniform(0, 0.5, (_ROWS, 1))
    moved = numbers[chosen] + near * np.nan_to_num(numbers[gaps.argmin(axis=1)] - numbers[chosen])
    return replace(table[chosen], numbers=dict(zip(table.numbers, moved.T, strict=True)))


def score(
    edge: str, version: int, sent: Sequence[Probe], replies: Sequence[Reply]
) -> pb.SelfTestReport:
    answers: dict[str, list[str | None]] = {}
    for probe, reply in zip(sent, replies, strict=True):
        if reply.HasField("error"):
            raise error_from(reply.error)
        if reply.model.version != version:
            raise UnavailableError(
                f"The edge {edge!r} changed its model during the test. Repeat it."
            )
        verdicts = reply.report.verdicts if reply.HasField("report") else reply.verdicts
        answers.setdefault(probe.name, []).extend(verdicts_from_proto(verdicts).label.tolist())
    report = pb.SelfTestReport(edge=edge, model_version=version, passed=True)
    findings = []
    strangers = answers.pop(UNKNOWN, None)
    for name, labels in sorted(answers.items()):
        report.emitters.add(
            name=name, sent=len(labels), right=labels.count(name), unknown=labels.count(UNKNOWN)
        )
    if answers:
        report.mean_recall = float(np.mean([each.right / each.sent for each in report.emitters]))
        report.passed &= report.mean_recall >= LEAST_RECALL
        findings.append(f"mean recall is {report.mean_recall:.1%} over {len(answers)} emitters")
    if strangers is not None:
        report.strangers_caught = strangers.count(UNKNOWN) / max(len(strangers), 1)
        report.passed &= report.strangers_caught >= LEAST_STRANGERS
        findings.append(f"{report.strangers_caught:.1%} of strangers' sightings are unknown")
    report.passed &= bool(findings)
    outcome = "passed" if report.passed else "failed"
    found = ", and ".join(findings) or "nothing could be sent"
    report.message = f"Version {version} {outcome} on {edge}: {found}."
    return report

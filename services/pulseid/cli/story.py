"""The demo's story, played against a running system through its REST API alone."""

import io
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NoReturn, TypeVar

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from pulseid.cli.retrain import follow_job
from pulseid.core.errors import BusyError, ConflictError, PulseidError, UnavailableError
from pulseid.core.features import Category
from pulseid.core.names import UNKNOWN
from pulseid.core.pulses import Pulses
from pulseid.formats.write import pulse_columns, write_csv
from pulseid.sim.cast import KNOWN, LATECOMER, STRANGER
from pulseid.sim.emitters import Emitter
from pulseid.sim.scene import simulate_scene
from pulseid.wire.rest import RestClient, segment

RECEIVER = "demo"
_LEAST_RIGHT = 0.9
_PATIENCE_S = 120
_SURVEY_LOOKS = 40
_SCENE_S = 2.5
_PASSES = 12
_BATCH_NS = 600_000_000
_SHIFT_S = 120

_Found = TypeVar("_Found")
_out = Console(markup=False, highlight=False)


class StoryError(PulseidError):
    """The system did not do what the story says."""


def was_told(gateway: RestClient) -> bool:
    return any(row["name"] == STRANGER.name for row in gateway.get("/v1/gallery")["emitters"])


def play(gateway: RestClient, seed: int) -> None:
    """Each step is skipped if it has been done, so that a demo can be started again."""
    gallery = {row["name"]: row for row in gateway.get("/v1/gallery")["emitters"]}
    if gallery and not any(emitter.name in gallery for emitter in KNOWN):
        raise ConflictError(
            "This system knows emitters of its own, and the demo would add invented ones to them. "
            "Run the demo without --server, or against an empty system."
        )
    everyone = (*KNOWN, STRANGER)
    names = {emitter.name: emitter.name for emitter in everyone}
    if not gallery.get(KNOWN[0].name, {}).get("trained"):
        _say(f"Train on a labelled survey of {len(KNOWN)} invented emitters.")
        _enroll(gateway, [emitter for emitter in KNOWN if emitter.name not in gallery], seed)
        _retrain(gateway)
    if STRANGER.name not in gallery:
        _say("Post a scene in which a stranger has joined them.")
        trains = _hear(gateway, everyone, seed + 1, names | {STRANGER.name: UNKNOWN})
        _say(f"It is heard {_PASSES} more times. Label it {STRANGER.name}.")
        _label(gateway, [trains[STRANGER.name]["id"], *_pass_by(gateway, seed)])
    if not gallery.get(STRANGER.name, {}).get("trained"):
        _say("Retrain, pass the gate, and roll out to the edges.")
        _retrain(gateway)
    _say("Post a new scene.")
    trains = _hear(gateway, everyone, seed + 2, names)
    if trains[STRANGER.name]["recognizer"] != "rirda":
        raise StoryError("The stranger was named, but not by the retrained network.")
    _out.print("\nThe stranger was unknown, labelled, learnt and recognised.", style="bold green")


def keep_playing(gateway: RestClient, seed: int) -> NoReturn:
    """Be a receiver, in real time. What the gateway cannot take is lost, as it would be."""
    _say(f"The receiver {RECEIVER!r} goes on playing, with one more stranger for you to name.")
    for shift in count(seed + 3):
        start_ns = time.time_ns()
        cast = (*KNOWN, STRANGER, LATECOMER)
        pulses, _ = simulate_scene(cast, _SHIFT_S, shift, start_ns=start_ns)
        for end_ns in range(start_ns + _BATCH_NS, start_ns + _SHIFT_S * 10**9 + 1, _BATCH_NS):
            time.sleep(max(0, end_ns - time.time_ns()) / 1e9)
            batch = pulses[slice(*np.searchsorted(pulses.toa_ns, [end_ns - _BATCH_NS, end_ns]))]
            with suppress(UnavailableError, BusyError):
                gateway.call("POST", "/v1/pulses", {"receiver": RECEIVER}, content=_csv(batch))
    raise AssertionError


def _enroll(gateway: RestClient, emitters: Sequence[Emitter], seed: int) -> None:
    for emitter in emitters:
        looks = [
            simulate_scene([emitter], 0.25, 1000 * seed + 100 + look, start_ns=look * 10**10)
            for look in range(_SURVEY_LOOKS)
        ]
        pulses, labels = zip(*looks, strict=True)
        survey = _csv(Pulses.concatenate(pulses), Category.concatenate(labels))
        path = f"/v1/gallery/{segment(emitter.name)}"
        gateway.call("POST", path, {"label": "emitter"}, content=survey)


def _pass_by(gateway: RestClient, seed: int) -> list[str]:
    """An emitter wanders from one look to the next, and a single look does not show how far."""
    ids = []
    for look in range(_PASSES):
        scene = simulate_scene([STRANGER], 0.5, 1000 * seed + 500 + look, start_ns=time.time_ns())
        trains = gateway.call("POST", "/v1/pulses", content=_csv(scene[0]))["trains"]
        ids.append(max(trains, key=lambda train: train["pulses"])["id"])
    return ids


def _label(gateway: RestClient, train_ids: Sequence[str]) -> None:
    def grouped() -> list[str]:
        trains = gateway.get("/v1/trains", label=UNKNOWN)["trains"]
        candidates = {train["id"]: train["candidate"] for train in trains}
        return (
            sorted({candidates[k] for k in train_ids})
            if all(map(candidates.get, train_ids))
            else []
        )

    for candidate in _wait_for(grouped, "The stranger did not become a candidate."):
        done = gateway.post(f"/v1/candidates/{segment(candidate)}/label", {"name": STRANGER.name})
        _out.print(
            f"Candidate {candidate} is enrolled from {done['label']['sightings']} sightings. "
            f"Version {done['version']} is live."
        )


def _retrain(gateway: RestClient) -> None:
    """A job that started by itself may have missed the newest labels; another then follows."""
    while not all(row["trained"] for row in gateway.get("/v1/gallery")["emitters"]):
        job = follow_job(gateway, gateway.post("/v1/jobs"))
        if job["state"] != "promoted":
            raise StoryError(f"Retraining ended as {job['state']}. {job['message']}")
        if not job["automatic"]:
            break
    live = gateway.get("/v1/status")["live_version"]

    def rolled_out() -> list[str]:
        edges = [edge for edge in gateway.get("/v1/edges")["edges"] if edge["state"] != "offline"]
        current = all(edge["pinned_version"] or edge["model_version"] >= live for edge in edges)
        return [edge["name"] for edge in edges] if current else []

    edges = _wait_for(rolled_out, f"Version {live} did not reach every edge.")
    _out.print(f"Version {live} passed the gate, and is live on: {', '.join(edges)}.")


def _hear(
    gateway: RestClient, emitters: Sequence[Emitter], seed: int, expected: dict[str, str]
) -> dict[str, dict[str, Any]]:
    """Print what each emitter was called, check it, and give each emitter's largest train."""
    start_ns = time.time_ns() - int(_SCENE_S * 1e9)
    pulses, truth = simulate_scene(emitters, _SCENE_S, seed, start_ns=start_ns)
    answer = gateway.call("POST", "/v1/pulses", {"pulses": True}, content=_csv(pulses))
    trains = {train["train"]: train for train in answer["trains"]}
    numbers = ("Confidence", "MHz", "PRI us", "Pulses", "Right")
    table = Table(
        "Truth",
        "Verdict",
        *(Column(title, justify="right") for title in numbers),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    pairs = Counter(zip(truth.tolist(), answer["pulse_train"], strict=True))
    largest, wrong = {}, []
    for name, label in expected.items():
        heard = {number: size for (whose, number), size in pairs.items() if whose == name}
        named = {number: size for number, size in heard.items() if number is not None}
        if not named:
            raise StoryError(f"No train was found for {name}.")
        train = largest[name] = trains[max(named, key=named.__getitem__)]
        total = sum(heard.values())
        right = sum(size for number, size in named.items() if trains[number]["label"] == label)
        if right < _LEAST_RIGHT * total:
            wrong.append(f"only {right / total:.0%} of {name}'s pulses were called {label}")
        measures = (f"{train[key] or 0:.1f}" for key in ("rf_mhz", "pri_us"))
        table.add_row(
            *(name, train["label"], f"{train['confidence']:.2f}", *measures),
            *(f"{total:,}", f"{right / total:.1%}"),
            style="bold" if name == STRANGER.name else None,
        )
    _out.print(f"{len(pulses):,} pulses, {len(trains)} trains, model version {answer['model']}:")
    _out.print(table)
    if wrong:
        raise StoryError(f"The story failed: {'; '.join(wrong)}.")
    return largest


def _wait_for(find: Callable[[], _Found | None], otherwise: str) -> _Found:
    deadline = time.monotonic() + _PATIENCE_S
    while not (found := find()):
        if time.monotonic() > deadline:
            raise StoryError(otherwise)
        time.sleep(0.2)
    return found


def _csv(pulses: Pulses, labels: Category | None = None) -> bytes:
    write_csv(pulse_columns(pulses, labels), text := io.BytesIO())
    return text.getvalue()


def _say(step: str) -> None:
    _out.print(f"\n{step}", style="bold")

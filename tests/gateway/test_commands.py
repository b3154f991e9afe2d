"""The commands that act on a running system."""

import csv
import io
import json
import re
import sys

import pytest

from pulseid.cli.main import main
from pulseid.runtime.processes import free_port
from pulseid.sim.cast import KNOWN, LATECOMER, STRANGER
from pulseid.wire.receiver import RawSamples
from tests.gateway.support import (
    CENTER_HZ,
    HOSTILE,
    RATE_HZ,
    TUNING,
    chirps,
    ok,
    pulse_csv,
    raw,
    scene,
)
from tests.system import eventually

OPTIONS = ("--sample-rate", RATE_HZ, "--center-freq", CENTER_HZ)


@pytest.fixture
def pulseid(system, monkeypatch, capsys):
    """Run a command in this process, and give its output. It finds the system by its folder."""
    monkeypatch.setenv("PULSEID_DATA_DIR", str(system.data_dir))

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["pulseid", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        output = capsys.readouterr()
        assert ended.value.code == status, output.err
        return output.err if status else output.out

    return run


def rows(pulseid, *arguments):
    """A listing's rows, having checked that its three formats agree on their number."""
    listed = json.loads(pulseid(*arguments, "--format", "json"))
    assert len(list(csv.DictReader(io.StringIO(pulseid(*arguments, "--format", "csv"))))) == len(
        listed
    )
    assert len(pulseid(*arguments).splitlines()[1:]) == len(listed)
    return listed


def test_one_pulse_has_the_same_level_and_label_in_every_type_and_interface(
    pulseid, system, api, tmp_path, undoing
):
    for name, slope in {"up": 1, "down": -1}.items():
        (tmp_path / "known.cf32").write_bytes(chirps(0, slope).tobytes())
        pulseid("enroll", name, tmp_path / "known.cf32", *OPTIONS, "--server", system.url)
    pulseid("models", "download", ok(api.get("/v1/models"))["live"], "--out", tmp_path / "model")
    found = []
    for kind in ("cu8", "cs16", "cf32"):
        (path := tmp_path / f"heard.{kind}").write_bytes(data := raw(chirps(1, -1), kind))
        for where in (("--model", tmp_path / "model"), ("--server", system.url)):
            found += json.loads(pulseid("identify", path, *OPTIONS, *where, "--format", "json"))
        query = TUNING | {"sample_type": kind}
        found += ok(api.post("/v1/recordings", params=query, content=data))["trains"]
        with system.receiver("") as receiver:
            found += receiver.identify(RawSamples(data, kind, RATE_HZ, CENTER_HZ)).trains
    assert [train["label"] for train in found] == ["down"] * 12
    assert [train["amplitude_db"] for train in found] == pytest.approx([-6.0] * 12, abs=0.11)


def test_an_unknown_is_listed_labelled_renamed_exported_and_undone(pulseid, api, undoing):
    body = pulse_csv(scene(1, [LATECOMER], 1.0, stray=0)[0])
    ok(api.post("/v1/pulses?site=pier&receiver=pier-1&flush=true", content=body))
    eventually(lambda: ok(api.get("/v1/candidates?site=pier"))["candidates"])
    (candidate,) = rows(pulseid, "candidates", "list", "--site", "pier")
    assert "is live" in pulseid("candidates", "label", candidate["id"], "tug")
    pulseid("gallery", "rename", "tug", HOSTILE)
    assert HOSTILE in {row["name"] for row in rows(pulseid, "gallery", "list")}
    (train,) = rows(pulseid, "results", "trains", "--receiver", "pier-1")
    assert (
        train["label"]
        == json.loads(pulseid("results", "show", train["id"]))["train"]["label"]
        == HOSTILE
    )
    assert f"'{HOSTILE[:8]}" in pulseid("results", "export", "--site", "pier")
    pulseid("results", "undo")
    assert rows(pulseid, "results", "labels")[0]["undone"]
    assert rows(pulseid, "results", "emitters", "--site", "pier")[0]["label"] == "unknown"
    pulseid("results", "correct", train["id"], "barge")
    pulseid("gallery", "remove", "barge")
    assert "barge" in pulseid("gallery", "remove", "barge", status=2)


def test_models_are_published_pinned_tested_and_rolled_back(pulseid, other_weights, tmp_path):
    (tmp_path / "other").write_bytes(other_weights)
    version = int(
        re.search(r"\d+", pulseid("models", "publish", tmp_path / "other", "--promote"))[0]
    )
    assert KNOWN[0].name not in json.loads(pulseid("models", "show", version))["emitters"]
    pulseid("models", "rollback")
    (live,) = [row for row in rows(pulseid, "models", "list") if row["live"]]
    assert KNOWN[0].name in live["emitters"]
    assert rows(pulseid, "models", "history")[0]["action"] == "rollback"
    pulseid("models", "release")
    pulseid("edges", "pin", "local", version)
    eventually(lambda: rows(pulseid, "edges", "list")[0]["pinned_version"] == version)
    pulseid("edges", "unpin", "local")
    assert KNOWN[0].name in pulseid("edges", "test")
    rows(pulseid, "edges", "receivers")
    assert "9999" in pulseid("models", "promote", 9999, status=2)


def test_retraining_is_started_and_cancelled(pulseid, api, undoing):
    ok(api.post("/v1/gallery/new", content=pulse_csv(scene(1, [STRANGER], stray=0)[0])))
    live = ok(api.get("/v1/models"))["live"]
    assert "running" in pulseid("retrain", "start", "--no-wait")
    assert "cancelled" in pulseid("retrain", "cancel")
    assert "cancelled" in pulseid("retrain", "follow", status=1)
    assert rows(pulseid, "retrain", "list")[0]["state"] == "cancelled"
    assert ok(api.get("/v1/models"))["live"] == live


def test_a_wrong_token_or_address_is_a_clear_error(pulseid, system, monkeypatch):
    closed = f"http://127.0.0.1:{free_port()}"
    assert "does not answer" in pulseid("models", "list", "--server", closed, status=1)
    assert "URL" in pulseid("models", "list", "--server", "127.0.0.1:8000", status=2)
    monkeypatch.setenv("PULSEID_TOKEN", "wrong")
    assert "token" in pulseid("models", "list", status=1)

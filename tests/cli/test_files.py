"""The commands that work on files, run as users run them."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest

from pulseid.cli.main import COMMANDS, main
from tests.signals import chirps, interleave, train, write_pulses

RADARS = {"=alpha": (3000, 1000, 2), "bravo": (9300, [400, 450, 520], 1), "007": (1300, 2500, 8)}
AT_3_GHZ = ("--sample-rate", "20e6", "--center-freq", "3e9")


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Returns standard output, or for a command that should fail, standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["pulseid", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def scene(path, seed, radars=RADARS):
    pulses, which = interleave(*(train(*radar, count=1500, seed=seed) for radar in radars.values()))
    names = np.array(list(radars))[which]
    return write_pulses(path, pulses, names), names


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import pulseid

    folder = tmp_path_factory.mktemp("model")
    pulseid.train(scene(folder / "survey.csv", 0)[0], label="emitter").save(folder / "m")
    return folder / "m"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(run, command):
    assert f"pulseid {command}" in run(command, "--help")


def test_identify_names_each_pulse_and_keeps_text_as_text(run, model, tmp_path):
    path, names = scene(tmp_path / "new.csv", 1, RADARS | {"stranger": (5600, 700, 4)})
    printed = run("identify", path, "--model", model, "--format", "csv", "--pulses", "out.csv")
    trains = {row["train"]: row["label"] for row in csv.DictReader(io.StringIO(printed))}
    assert sorted(trains.values()) == ["'=alpha", "007", "bravo", "unknown"]
    pulses = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    expected = [{"=alpha": "'=alpha", "stranger": "unknown"}.get(name, name) for name in names]
    assert np.mean([p["label"] == e for p, e in zip(pulses, expected, strict=True)]) > 0.99
    assert all(trains.get(pulse["train"], "") == pulse["label"] for pulse in pulses)


def test_trains_of_several_files_have_numbers_of_their_own(run, model, tmp_path):
    files = [scene(tmp_path / f"{seed}.csv", seed)[0] for seed in (1, 2)]
    rows = json.loads(
        run("identify", *files, "--model", model, "--format", "json", "--pulses", "p")
    )
    assert len({row["train"] for row in rows}) == 6
    assert [row["file"] for row in rows] == [str(file) for file in files for _ in RADARS]
    pulses = csv.DictReader(io.StringIO((tmp_path / "p").read_text()))
    assert {(p["file"], int(p["train"])) for p in pulses if p["train"]} == {
        (row["file"], row["train"]) for row in rows
    }


def test_training_goes_on_without_the_old_files_and_keeps_enrolments(run, model, tmp_path):
    write_pulses(tmp_path / "few.csv", train(2000, 300, 0.5, count=6))
    run("enroll", "few", "few.csv", "--from", model, "--out", "m")
    more = {"delta": (5600, 700, 4)}
    run(
        "train",
        scene(tmp_path / "d.csv", 0, more)[0],
        "--label",
        "emitter",
        "--from",
        "m",
        "--out",
        "m",
    )
    path, _ = scene(tmp_path / "all.csv", 3, RADARS | more | {"few": (2000, 300, 0.5)})
    score = json.loads(
        run("evaluate", path, "--label", "emitter", "--model", "m", "--format", "json")
    )
    assert {each["name"]: each["named"] > 0.99 for each in score["classes"]} == dict.fromkeys(
        [*RADARS, "delta", "few"], True
    )
    assert "mean recall" in run("evaluate", path, "--label", "emitter", "--model", "m")


def test_a_model_of_other_columns_names_rows_and_refuses_pulses(run, tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{rng.normal(10 * k):.2f},{'xy'[k]},{k},{'ab'[k]}" for k in [0, 1] * 100]
    (tmp_path / "t.csv").write_text("\n".join(["scan_s,kind,leak,name", *rows, "1,x,0,"]))
    run("train", "t.csv", "--label", "name", "--features", "scan_s,kind", "--out", "m")
    (tmp_path / "q.csv").write_text("kind,scan_s\ny,10\nx,0\nx,500\n")
    found = json.loads(run("identify", "q.csv", "--model", "m", "--format", "json"))
    assert [row["label"] for row in found] == ["b", "a", "unknown"]
    refusal = run("identify", scene(tmp_path / "p.csv", 0)[0], "--model", "m", status=2)
    assert "scan_s, kind" in refusal


def test_a_recording_is_enrolled_and_annotated(run, tmp_path):
    chirps(4e6, 3e6).tofile(tmp_path / "a.cf32")
    chirps(4e6, 3e6, seed=1).tofile(tmp_path / "b.cf32")
    run("enroll", "up", "a.cf32", *AT_3_GHZ, "--out", "m")
    assert " up " in run(
        "identify", "b.cf32", *AT_3_GHZ, "--model", "m", "--annotate", "--plot", "p.png"
    )
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    (meta,) = tmp_path.glob("*.sigmf-meta")
    assert [a["core:label"] for a in json.loads(meta.read_text())["annotations"]] == ["up"] * 8
    # A verdict becomes a label only once someone has changed it.
    assert "label" in run("evaluate", meta, "--model", "m", status=2)
    meta.write_text(meta.read_text().replace('"core:label": "up"', '"core:label": "rising"'))
    run("enroll", "rising", meta, "--out", "again")
    score = json.loads(run("evaluate", meta, "--model", "again", "--format", "json"))
    assert (score["rows"], score["named"]) == (8, 1)


def test_an_input_is_never_overwritten(run, model, tmp_path):
    path, _ = scene(tmp_path / "p.csv", 0)
    before = path.read_bytes()
    assert "also an input" in run("identify", path, "--model", model, "--pulses", path, status=2)
    assert "also an input" in run("train", path, "--label", "emitter", "--out", path, status=2)
    assert path.read_bytes() == before


def test_identifying_and_enrolling_import_no_heavy_library(model, tmp_path):
    path, _ = scene(tmp_path / "p.csv", 1)
    absent = "import sys; sys.modules.update(tensorflow=None, keras=None, grpc=None, fastapi=None)"
    command = [sys.executable, "-c", f"{absent}; from pulseid.cli.main import main; main()"]
    enrol = ["enroll", "x", path, "--train", "largest", "--out", tmp_path / "m"]
    subprocess.run([*command, *enrol], check=True)
    assert b"bravo" in subprocess.check_output([*command, "identify", path, "--model", model])
    training = ["train", path, "--label", "emitter", "--out", tmp_path / "m"]
    assert b'".[train]"' in subprocess.run([*command, *training], capture_output=True).stderr


def test_a_pipe_shows_emitters_while_it_is_still_open():
    command = [sys.executable, "-m", "pulseid", "identify", "-", "--sample-type", "cf32"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "--sample-rate", "1e6"], **pipes) as live:
        live.stdin.write(chirps(2e5, 0, 1e6, count=3000).tobytes())
        live.stdin.flush()
        assert b"PRI 400" in (first := live.stdout.readline())
        assert int(first.split()[2]) > 1000  # half a second's worth, and not a first glimpse
        live.stdin.close()
        assert b" 3000 " in live.stdout.read()

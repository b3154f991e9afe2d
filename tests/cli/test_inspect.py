import json

import numpy as np
from typer.testing import CliRunner

from pulseid.cli.inspect import app


def inspect(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_a_pulse_list_says_its_columns_and_what_was_assumed(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(
        "Survey\nTOA (ms);Freq GHz;pw_us;DOA;x\x1b\n2;9,4;1;5;a\n1;9,5;;6;b\n3;9,6;1;7;b\n"
    )
    lines = [" ".join(line.split()) for line in inspect(path).splitlines()]
    for expected in (
        "format text, separated by semicolons, with decimal commas",
        "arrival time column TOA (ms), in ms",
        "rf_mhz 9400 to 9600, median 9500",
        "columns not used 'x\\x1b'",
        "note Skipped 1 line of text above the table.",
        "note Assumed that DOA is in degrees.",
        "note Left out 1 row with no pw_us (first: row 2).",
    ):
        assert expected in lines


def test_a_recording_and_cut_pulses_as_json(tmp_path):
    np.full(2000, 0.1, np.complex64).tofile(raw := tmp_path / "g1_433.92M_250k.cf32")
    np.save(stack := tmp_path / "a.npy", np.ones((3, 20), np.complex64))
    first, second = json.loads(inspect(raw, stack, "--sample-rate", "1e6", "--format", "json"))
    assert (first["samples"], first["duration"]) == (2000, "0.002 s")
    assert first["tuning"] == "433,920,000 Hz"
    assert first["level"] == "-20.0 dBFS on average, -20.0 at the peak"
    assert "Used --sample-rate 1000000, though the file says 250000." in first["notes"]
    assert (second["holds"], second["pulses"], second["tuning"]) == ("cut pulses", 3, "not known")

import numpy as np
import pytest
from typer.testing import CliRunner

from pulseid.cli.simulate import app
from pulseid.core.errors import InputError
from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_path
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.scene import simulate_scene

LABELLED = ReadOptions(label="emitter")


def simulate(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_scene_reads_back_as_the_library_makes_it(tmp_path):
    path, options = tmp_path / "scene.csv", ("--emitters", 4, "--seconds", 0.1, "--seed", 9)
    simulate("scene", *options, "--out", path)
    pulses, labels = simulate_scene(invent_emitters(4, 9), 0.1, 9)
    read = read_path(path, LABELLED)
    np.testing.assert_array_equal(read.pulses.toa_ns, pulses.toa_ns)
    np.testing.assert_allclose(read.pulses.rf_hz, pulses.rf_hz, atol=1)
    assert read.labels.tolist() == labels.tolist()
    assert (
        simulate("scene", *options) == path.read_text() != simulate("scene", *options, "--look", 1)
    )


def test_another_look_shows_the_same_emitters(tmp_path):
    carriers = []
    for look in (0, 1):
        path = tmp_path / f"{look}.csv"
        simulate("catalogue", "--emitters", 1, "--rows", 500, "--look", look, "--out", path)
        read = read_path(path, LABELLED)
        assert read.table.is_standard
        assert read.labels.tolist() == ["E00"] * 500
        carriers.append(np.sort(read.table.numbers["rf_mean_mhz"])[[20, -20]])
    assert (carriers[0] != carriers[1]).all()
    np.testing.assert_allclose(*carriers, rtol=2e-3)


def test_a_recording_is_labelled_sigmf(tmp_path):
    simulate("recording", "--out", tmp_path / "r", "--seconds", 0.02, "--sample-rate", 5e6)
    recording = read_path(tmp_path / "r.sigmf-meta", ReadOptions())
    assert sum(len(chunk.values) for chunk in recording.chunks()) == 100_000
    assert {each.label for each in recording.labelled} == {"E00", "E01", "E02"}


@pytest.mark.parametrize(
    "arguments",
    [
        ("scene", "--seconds", "nan"),
        ("scene", "--prefix", "a\nb"),
        ("catalogue", "--imbalance", "0"),
        ("recording", "--snr", "nan"),
        ("recording", "--center-freq", "inf"),
        ("recording", "--seconds", "-1"),
    ],
)
def test_bad_options_write_nothing(tmp_path, arguments):
    with pytest.raises(InputError):
        simulate(*arguments, "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())

import numpy as np
import pytest
import sigmf

from pulseid.formats.read import read_path
from pulseid.sim.recording import invent_transmitters, simulate_recording
from tests.dsp.recordings import detect_chunks
from tests.formats.test_recordings import values_of

START_NS = 1_800_000_000_000_000_123


@pytest.fixture(scope="module")
def scene():
    return simulate_recording(invent_transmitters(4, seed=3), 0.06, seed=5, start_ns=START_NS)


def test_one_seed_gives_one_recording(scene):
    again = simulate_recording(invent_transmitters(4, seed=3), 0.06, seed=5, start_ns=START_NS)
    assert (values_of(scene) == values_of(again)).all()
    assert len(values_of(scene)) == 1_200_000


def test_snr_measures_as_asked():
    scene = simulate_recording(invent_transmitters(1, seed=1, snr_db=7), 0.06, seed=1)
    power, inside = np.abs(values_of(scene)) ** 2, np.zeros(scene.samples, bool)
    for toa_ns, pw_ns in zip(scene.pulses.toa_ns, scene.pulses.pw_ns, strict=True):
        inside[round(toa_ns / 50) :][: round(pw_ns / 50)] = True
    snr = power[inside].mean() / power[~inside].mean() - 1
    assert 10 * np.log10(snr) == pytest.approx(7, abs=0.2)


@pytest.mark.parametrize("sample_type", ["cs16", "cu8", "cf32_be"])
def test_the_sigmf_file_is_valid_and_its_pulses_are_where_it_says(scene, sample_type, tmp_path):
    path = scene.save(tmp_path / "scene.v2", sample_type)
    theirs = sigmf.fromfile(path)
    theirs.validate()
    assert np.abs(theirs.read_samples() - values_of(scene)).max() < 1 / 128
    recording = read_path(path)
    assert [box.label for box in recording.labelled] == scene.labels.tolist()
    found = detect_chunks(recording.chunks()).pulses
    boxed = [
        ((np.abs(found.toa_ns - first) < 300) & (low < found.rf_hz) & (found.rf_hz < high)).any()
        for _, first, _, low, high in recording.labelled
    ]
    assert len(boxed) > 100
    assert np.mean(boxed) > 0.95
    assert len(found) == pytest.approx(len(boxed), rel=0.03)

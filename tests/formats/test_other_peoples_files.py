"""Files that other programs wrote, against what their own libraries read from them."""

import json

import h5py
import numpy as np
import pytest
import scipy.io
import sigmf

from pulseid.core.errors import InputError
from pulseid.formats.options import ReadOptions, parse_columns
from pulseid.formats.read import read_path
from tests.dsp.recordings import detect_chunks
from tests.formats.test_recordings import RATE, values_of


@pytest.fixture
def folder(shared_data):
    return shared_data / "formats"


@pytest.mark.filterwarnings("ignore")
def test_sigmf(folder):
    read = 0
    for path in sorted(folder.glob("sigmf/*/*.sigmf-meta")):
        if not path.with_suffix(".sigmf-data").exists():
            with pytest.raises(InputError, match=r"without its samples|metadata only"):
                read_path(path)
            continue
        has_rate = "core:sample_rate" in json.loads(path.read_text())["global"]
        recording = read_path(path, ReadOptions() if has_rate else RATE)
        theirs = sigmf.fromfile(path).read_samples()
        assert (
            values_of(recording).tolist() == (theirs[:, 0] if theirs.ndim > 1 else theirs).tolist()
        )
        detect_chunks(recording.chunks()).pulses.check()
        read += 1
    assert read == 4


@pytest.mark.parametrize(
    "name, part, zero, scale",
    [
        ("mode-s.cu8", "u1", 128, 128),
        ("ook_overshoot.complex16s", "i1", 0, 128),
        ("enocean.complex", "f4", 0, 1),
    ],
)
def test_raw(folder, name, part, zero, scale):
    parts = (np.fromfile(folder / name, part).astype(float) - zero) / scale
    assert (values_of(read_path(folder / name, RATE)) == parts.view(complex)).all()


def test_matlab(folder):
    stack = read_path(folder / "pulses.mat", ReadOptions(100e6))
    theirs = scipy.io.loadmat(folder / "pulses.mat")["mixing_signals"]
    assert (np.array([s.samples for s in stack.snippets]) == theirs.astype(np.complex64)).all()


def test_gr_pdw(folder):
    pulses = read_path(folder / "gr-pdw.hdf5").pulses
    with h5py.File(folder / "gr-pdw.hdf5") as file:
        seconds, fine = (file[name][:].astype(np.int64) for name in ("toa_course", "toa_fine"))
        assert (pulses.toa_ns == seconds * 10**9 + fine * 1000).all()
        assert (pulses.rf_hz == file["freq_start"][:]).all()
        assert pulses.pw_ns == pytest.approx(file["pulse_width_secs"][:] * 1e9)
    assert pulses.baseband


@pytest.mark.parametrize(
    "name, columns, positions, scales",
    [
        ("pulse-simulator", "toa_s=TOA,rf_hz=Frequency,pw_s=PulseWidth", (3, 5, 6), (1e9, 1, 1e9)),
        ("headerless-pri-only", "toa_ms=1,rf_mhz=2,pw_us=4", (0, 1, 3), (1e6, 1e6, 1e3)),
    ],
)
def test_pulse_lists(folder, name, columns, positions, scales):
    path = folder / f"{name}.csv"
    pulses = read_path(path, ReadOptions(columns=parse_columns(columns))).pulses
    header = name == "pulse-simulator"
    theirs = np.loadtxt(path, delimiter=",", usecols=positions, skiprows=int(header)) * scales
    assert pulses.toa_ns == pytest.approx(theirs[:, 0], abs=0.51, rel=0)
    assert np.c_[pulses.rf_hz, pulses.pw_ns] == pytest.approx(theirs[:, 1:], rel=1e-14)

import hashlib
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from pulseid.sim.impairments import Reception, add_noise, clip, miscut, rayleigh, shift_carrier
from pulseid.sim.waveforms import (
    PAPER_RATE_HZ,
    PAPER_SAMPLES,
    Waveform,
    draw_waveform,
    is_reserved,
    paper_waveforms,
)
from tests.benchmarks.unseen_waveforms import UNSEEN, episodes, simulated

PAPER = {waveform.name: waveform for waveform in paper_waveforms()}


def paper_pulse(name, seed=0):
    return PAPER[name].render(PAPER_SAMPLES, PAPER_RATE_HZ, np.random.default_rng(seed))


def frequency_mhz(pulse):
    return np.angle(pulse[1:] * pulse[:-1].conj()) / (2 * np.pi) * PAPER_RATE_HZ / 1e6


def chip_middles(values, chips):
    return values[((np.arange(chips) + 0.5) / chips * len(values)).astype(int)]


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_sweeps_and_carriers_are_those_of_its_table(seed):
    lfm, nlfm, cw = (frequency_mhz(paper_pulse(name, seed)) for name in ("lfm", "nlfm", "cw"))
    assert 14.9 < lfm[-1] - lfm[0] < 20 and 25 < lfm.mean() < 30
    assert np.abs(np.diff(lfm, 2)).max() < 1e-3
    assert 9.9 < np.ptp(nlfm) < 15 and nlfm[500] - nlfm[0] == pytest.approx(np.ptp(nlfm) / 4, 0.02)
    assert np.ptp(cw) < 1e-3 and 25 < cw[0] < 30
    power = np.abs(np.fft.fft(paper_pulse("fd", seed))) ** 2
    for low in (50, 150, 250):
        assert power[low - 3 : low + 54].sum() / power.sum() == pytest.approx(1 / 3, abs=0.03)


def test_the_papers_codes_are_those_of_its_table():
    assert (
        "".join(str(int(f > 20)) for f in chip_middles(frequency_mhz(paper_pulse("bfsk")), 9))
        == "110001001"
    )
    assert (
        "".join(str(int(a > 0)) for a in chip_middles(np.abs(paper_pulse("bask")), 10))
        == "1110100100"
    )
    for name, code in (("bpsk", "1110010"), ("barker-lfm", "11100001010")):
        uncoded = replace(PAPER[name], phases_rad=(0.0,))
        signs = paper_pulse(name) / uncoded.render(1000, PAPER_RATE_HZ, np.random.default_rng(0))
        assert "".join(str(int(s.real < 0)) for s in chip_middles(signs, len(code))) == code


def test_drawn_waveforms_are_varied_have_unit_power_and_leave_the_test_classes_out():
    rng = np.random.default_rng(0)
    drawn = [draw_waveform(rng) for _ in range(400)]
    assert len({waveform.name for waveform in drawn}) > 250
    for waveform in drawn:
        assert np.mean(np.abs(waveform.render(300, 50e6, rng)) ** 2) == pytest.approx(1, 1e-4)
    assert not any(map(is_reserved, drawn))
    assert all(map(is_reserved, UNSEEN))
    assert not is_reserved(PAPER["lfm"])


@pytest.mark.parametrize("snr_db", [-10, 0, 17])
def test_the_snr_measures_as_asked(snr_db):
    rng = np.random.default_rng(1)
    pulse = 3 * PAPER["bask"].render(100_000, PAPER_RATE_HZ, rng)
    noise_power = np.mean(np.abs(add_noise(pulse, snr_db, rng) - pulse) ** 2)
    assert 10 * np.log10(9 / noise_power) == pytest.approx(snr_db, abs=0.05)

    tone = Reception(100_000, snr_db=snr_db, offset=0).receive(Waveform("plain"), rng).samples
    assert 10 * np.log10(abs(tone.mean()) ** 2 / tone.var()) == pytest.approx(snr_db, abs=0.2)


def test_a_negative_offset_stays_negative():
    assert frequency_mhz(shift_carrier(np.ones(50, np.complex64), -7e6, 100e6)) == pytest.approx(
        -7, 1e-4
    )


def test_rayleigh_paths_have_their_delays_and_gains_and_fade():
    rng, impulse = np.random.default_rng(2), np.eye(1, 60, dtype=np.complex64)[0]
    power = np.abs([rayleigh(impulse, 100e6, rng, (0.0, -3.0, -6.0)) for _ in range(4000)]) ** 2
    assert np.flatnonzero(power.mean(axis=0)).tolist() == [0, 25, 50]
    assert 10 * np.log10(power[:, ::25].mean(axis=0)) == pytest.approx([0, -3, -6], abs=0.25)
    assert np.mean(power[:, 0] < 0.1) == pytest.approx(1 - np.exp(-0.1), abs=0.015)


def test_clipping_and_cutting():
    pulse = np.array([3 + 0.5j, -0.2 - 4j, 1j], np.complex64)
    assert clip(pulse, 1).tolist() == pytest.approx([1 + 0.5j, -0.2 - 1j, 1j])
    assert miscut(pulse, 2, -1).tolist() == [0, 0, *pulse[:2]]
    assert miscut(pulse, -1, 1).tolist() == [*pulse[1:], 0]


def digest_of_a_draw():
    rng = np.random.default_rng(5)
    reception = Reception(timing=0.02, drift=1.0, path_gains_db=(0.0, -1.0, -2.0), clip_level=1.0)
    pulses = [reception.receive(draw_waveform(rng), rng).samples for _ in range(30)]
    return hashlib.sha256(np.concatenate(pulses).tobytes()).hexdigest()


def test_one_seed_gives_the_same_pulses_in_another_process():
    code = f"from {__name__} import digest_of_a_draw; print(digest_of_a_draw())"
    environment = os.environ | {"PYTHONHASHSEED": "123", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == digest_of_a_draw()


def test_examples_and_queries_share_no_pulse():
    for support, queries, _, strangers in episodes(simulated(0, pulses=11), 10):
        pulses = [*(pulse for shots in support for pulse in shots), *queries, *strangers]
        assert len({pulse.samples.tobytes() for pulse in pulses}) == 24 + 20 + 10

"""Invented emitters, scenes and catalogues."""

import hashlib
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from pulseid.core.errors import InputError, LimitError
from pulseid.core.features import MISSING, PRI_TYPES, RF_TYPES
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import Emitter, Mode, invent_emitters
from pulseid.sim.scene import Noise, simulate_scene

PLAIN = Mode(3e9, 100e3, (2e3,))
EXACT = {"noise": Noise(0, 0, 0, 0, 0), "lost": 0, "stray": 0, "drift": False}


def digest():
    emitters = invent_emitters(12, 3)
    pulses, labels = simulate_scene(emitters, 0.1, 4)
    table, _ = simulate_catalogue(emitters, 200, 5)
    arrays = pulses.toa_ns, pulses.rf_hz, pulses.aoa_deg, labels.codes, *table.standard_arrays()
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def test_one_seed_gives_the_same_data_in_another_process(request):
    code = "from tests.sim.test_scene import digest; print(digest())"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=request.config.rootpath)
    assert printed.decode().strip() == digest()


def test_tables_of_different_seeds_share_no_row():
    emitters = invent_emitters(5, 1)
    rows = [simulate_catalogue(emitters, 2000, seed)[0].standard_arrays()[0] for seed in (1, 2)]
    assert np.unique(np.concatenate(rows, axis=1), axis=1).shape[1] == 4000


def test_invented_emitters_cover_every_kind():
    emitters = invent_emitters(96, 1)
    modes = [mode for emitter in emitters for mode in emitter.modes]
    assert {mode.rf_type for mode in modes} == set(RF_TYPES)
    assert {mode.pri_type for mode in modes} == set(PRI_TYPES)
    assert {len(mode.pw_ns) for mode in modes} == {1, 2}
    assert {len(emitter.modes) for emitter in emitters} == {1, 2, 3}
    assert {emitter.scan_s is None for emitter in emitters} == {True, False}
    assert invent_emitters(10, 1) == emitters[:10] != invent_emitters(10, 2)


def test_noise_losses_and_strays_measure_as_asked():
    noise = Noise(toa_ns=300, rf_hz=2e6, pw_ns=80, amplitude_db=1.5, aoa_deg=4)
    pulses, labels = simulate_scene(
        [Emitter("A", (PLAIN,))], 3.0, 1, lost=0.2, stray=0.1, noise=noise, drift=False
    )
    own = pulses[labels.codes == 0]
    assert len(own) == pytest.approx(0.8 * 30_000, rel=0.01)
    assert np.count_nonzero(labels.codes == MISSING) == round(0.1 * len(own))
    phase_ns = (own.toa_ns - own.toa_ns[0] + 50_000) % 100_000
    turn_deg = (own.aoa_deg - own.aoa_deg[0] + 180) % 360
    measured = [np.std(x) for x in (phase_ns, own.rf_hz, own.pw_ns, own.amplitude_db, turn_deg)]
    np.testing.assert_allclose(measured, list(vars(noise).values()), rtol=0.02)
    assert (np.diff(pulses.check().toa_ns) >= 0).all()


def test_patterns_are_sent_as_defined():
    mode = Mode(3e9, 1e6, (1e3, 4e3), "hop", (-1e7, 2e7, 0), "stagger", (0.8, 1.2), True)
    pulses, _ = simulate_scene([Emitter("A", (mode,))], 0.1, 1, start_ns=10**18, **EXACT)
    gaps = np.diff(pulses.toa_ns)
    np.testing.assert_allclose(np.sort(gaps[:2]), [8e5, 12e5], atol=1)
    np.testing.assert_allclose(gaps[2:], gaps[:-2], atol=2)
    assert set(pulses.rf_hz[:3]) == {2.99e9, 3e9, 3.02e9}
    assert (pulses.rf_hz[3:] == pulses.rf_hz[:-3]).all()
    assert (np.abs(np.diff(pulses.pw_ns)) == 3e3).all()
    assert 10**18 <= pulses.toa_ns[0] < pulses.toa_ns[-1] <= 10**18 + 10**8


def test_a_beam_is_heard_for_its_share_of_each_turn():
    pulses, _ = simulate_scene([Emitter("A", (PLAIN,), 0.5, 0.2)], 2.0, 1, **EXACT)
    gaps = np.diff(pulses.toa_ns)
    assert len(pulses) == pytest.approx(0.2 * 20_000, abs=5)
    np.testing.assert_allclose(gaps[gaps > 2e5], 0.4e9, rtol=1e-3)
    assert np.ptp(pulses.amplitude_db) == pytest.approx(15, abs=0.1)


def test_a_scene_holds_one_mode_and_a_catalogue_all():
    emitter = Emitter("A", (PLAIN, replace(PLAIN, rf_hz=9e9)))
    assert set(simulate_scene([emitter], 0.01, 1, mode=3, **EXACT)[0].rf_hz) == {9e9}
    table, _ = simulate_catalogue([emitter], 50, 1)
    assert set(table.numbers["rf_mean_mhz"].round(-3)) == {3000, 9000}


def test_a_catalogue_has_a_long_tail_and_true_labels():
    emitters = [Emitter(f"A{i}", (replace(PLAIN, rf_hz=1e9 * (i + 1)),)) for i in range(4)]
    table, labels = simulate_catalogue(emitters, 11_110, 1, imbalance=1000)
    np.testing.assert_allclose(np.bincount(labels.codes), [10_000, 1000, 100, 10], atol=3)
    np.testing.assert_allclose(table.numbers["rf_mean_mhz"], 1000 * (labels.codes + 1), rtol=4e-3)
    np.testing.assert_allclose(table.numbers["pri_mean_us"], 100, rtol=0.03)


@pytest.mark.parametrize(
    "options", [{"duration_s": 0}, {"duration_s": np.nan}, {"lost": 1}, {"stray": -1}]
)
def test_impossible_scenes_are_refused(options):
    with pytest.raises(InputError, match="Give"):
        simulate_scene(invent_emitters(2, 1), **{"duration_s": 1, "seed": 1} | options)


def test_sizes_past_the_limit_are_refused():
    with pytest.raises(LimitError):
        simulate_scene(invent_emitters(2, 1), 1e9, 1)
    with pytest.raises(LimitError):
        simulate_catalogue(invent_emitters(2, 1), 10**12, 1)
    with pytest.raises(InputError, match="at least one row"):
        simulate_catalogue(invent_emitters(5, 1), 4, 1)

import numpy as np
import pytest

import pulseid
from pulseid.core.errors import ConflictError, InputError, NotFoundError
from pulseid.recognize.enrolment import enrolled
from tests.signals import chirps, interleave, train

AT_3_GHZ = {"sample_rate_hz": 20e6, "center_hz": 3e9}


def labels(model, data, **options):
    return model.identify(data, **options).columns["label"]


@pytest.fixture(scope="module")
def radars():
    """One chirp on two carriers, and the opposite chirp on one of them."""
    model = pulseid.load()
    for name, offset_hz, sweep_hz in [("low", -4e6, 3e6), ("high", 4e6, 3e6), ("down", 4e6, -3e6)]:
        model = model.enroll(name, chirps(offset_hz, sweep_hz, count=6), **AT_3_GHZ)
    return model


@pytest.mark.parametrize(
    ("offset_hz", "sweep_hz", "name"),
    [
        (-4e6, 3e6, "low"),
        (4e6, 3e6, "high"),
        (4e6, -3e6, "down"),
        (-4e6, -3e6, "unknown"),
        (4e6, 0, "unknown"),
        (0.5e6, 3e6, "unknown"),
    ],
)
def test_waveform_and_carrier_must_both_fit(radars, offset_hz, sweep_hz, name):
    assert labels(radars, chirps(offset_hz, sweep_hz, seed=1), **AT_3_GHZ) == [name]


@pytest.mark.parametrize(
    ("rate_hz", "center_hz", "gain"),
    [(20e6, 3e9, 0.003), (20e6, 3.009e9, 0.3), (48e6, 2.99e9, 0.3)],
)
def test_gain_tuning_and_sample_rate_do_not_change_the_answer(radars, rate_hz, center_hz, gain):
    samples = chirps(3.004e9 - center_hz, 3e6, rate_hz, gain=gain, seed=2)
    assert labels(radars, samples, sample_rate_hz=rate_hz, center_hz=center_hz) == ["high"]


def test_emitters_that_differ_only_in_an_unknown_tuning_are_not_guessed():
    model = pulseid.load()
    for name, offset_hz in [("low", -4e6), ("high", 4e6)]:
        model = model.enroll(name, chirps(offset_hz, 3e6, count=6), sample_rate_hz=20e6)
    result = model.identify(chirps(4e6, 3e6, seed=1), sample_rate_hz=20e6)
    assert result.columns["label"] == ["unknown"]
    assert any("--center-freq" in note for note in result.notes)


@pytest.mark.parametrize("seed", range(5))
def test_six_pulses_enrol_an_emitter_and_keep_its_neighbours_out(seed):
    model = pulseid.load().enroll("a", train(3000, 1000, 2, count=6, seed=seed))
    assert labels(model, train(3000, 1000, 2, seed=9)) == ["a"]
    for other in (train(3015, 1000, 2), train(3000, 1150, 2), train(3000, 1000, 2.8)):
        assert labels(model, other) == ["unknown"]


def test_a_hopping_radar_is_known_on_channels_that_its_examples_missed():
    model = pulseid.load().enroll("hop", train([3000, 3040, 3020], 1000, 2, count=6))
    assert labels(model, train([2990, 3010, 3050, 3030, 3000], 1000, 2)) == ["hop"]


def test_an_oscillator_may_drift_however_steady_the_examples_were():
    model = pulseid.load().enroll("a", train(433.92, 2000, 500, rf_noise_mhz=1e-5))
    for ppm, name in [(-40, "a"), (40, "a"), (300, "unknown")]:
        assert labels(model, train(433.92 * (1 + ppm / 1e6), 2000, 500, rf_noise_mhz=1e-5)) == [
            name
        ]


def test_two_modes_do_not_claim_what_lies_between_them():
    model = pulseid.load().enroll("a", train(3000, 400, 1), train(3000, 2500, 9))
    found = [labels(model, train(3000, *mode, seed=1)) for mode in [(400, 1), (2500, 9), (1000, 3)]]
    assert found == [["a"], ["a"], ["unknown"]]


def test_several_trains_are_listed_to_choose_from():
    pulses, _ = interleave(train(3000, 1000, 2, count=100), train(9000, 333, 1, count=300))
    with pytest.raises(InputError, match=r"(?s)2 trains.*--train.*300 pulses"):
        pulseid.load().enroll("a", pulses)
    with pytest.raises(NotFoundError, match="no train 7"):
        pulseid.load().enroll("a", pulses, train=7)
    for row in pulseid.load().identify(pulses).rows:
        model = pulseid.load().enroll("a", pulses, train=row["train"])
        assert [r["train"] for r in model.identify(pulses).rows if r["label"] == "a"] == [
            row["train"]
        ]
    largest = pulseid.load().enroll("a", pulses, train="largest")
    assert labels(largest, train(9000, 333, 1)) == ["a"]


def test_a_label_column_picks_the_rows_and_a_misspelt_name_is_refused():
    pulses, which = interleave(train(3000, 1000, 2), train(9000, 333, 1))
    columns = {"toa_ns": pulses.toa_ns, "rf_hz": pulses.rf_hz, "pw_ns": pulses.pw_ns}
    columns["who"] = np.array(["a", "b"])[which]
    model = pulseid.load().enroll("b", columns, label="who")
    assert labels(model, train(9000, 333, 1, seed=1)) == ["b"]
    with pytest.raises(NotFoundError, match="There are: b, a"):
        model.enroll("c", columns, label="who")


def test_renaming_and_removing_keep_the_others(radars):
    model = radars.rename("low", "harbour").remove("high")
    assert model.emitters == tuple(enrolled(model.model)) == ("harbour", "down")
    assert labels(model, chirps(-4e6, 3e6, seed=1), **AT_3_GHZ) == ["harbour"]
    assert labels(model, chirps(4e6, 3e6, seed=1), **AT_3_GHZ) == ["unknown"]
    with pytest.raises(ConflictError):
        model.rename("harbour", "down")
    with pytest.raises(NotFoundError):
        model.remove("high")


def test_noise_gives_nothing_to_enrol_and_no_name(radars):
    noise = chirps(0, 0, count=0)
    with pytest.raises(InputError, match="nothing to enrol"):
        radars.enroll("a", noise, **AT_3_GHZ)
    assert set(labels(radars, np.reshape(noise, (-1, 400))[:20], **AT_3_GHZ)) == {"unknown"}

import numpy as np
import polars as pl
import pytest

import pulseid
from tests.signals import train, write_pulses

PULSES = train(3000, 1000, 2)
COLUMNS = {"toa_s": PULSES.toa_ns / 1e9, "rf_ghz": PULSES.rf_hz / 1e9, "pw_us": PULSES.pw_ns / 1e3}


@pytest.fixture(scope="module")
def model():
    return pulseid.load().enroll("a", COLUMNS)


def test_every_form_of_the_same_pulses_gives_the_same_rows(model, tmp_path):
    model.save(tmp_path / "m")
    expected = model.identify(PULSES).rows
    assert [(row["label"], row["pulses"]) for row in expected] == [("a", 200)]
    for data in (COLUMNS, pl.DataFrame(COLUMNS), write_pulses(tmp_path / "p.csv", PULSES)):
        assert pulseid.load(tmp_path / "m").identify(data).rows == [pytest.approx(expected[0])]


def test_a_row_that_cannot_be_used_keeps_its_place(model):
    result = model.identify(
        COLUMNS | {"toa_s": np.where(np.arange(200) == 3, np.nan, COLUMNS["toa_s"])}
    )
    assert result.pulse_label.tolist() == ["a"] * 3 + [None] + ["a"] * 196
    assert any("1 row" in note for note in result.notes)


def test_mistakes_are_named(model):
    with pytest.raises(TypeError, match="sample_rate"):
        model.identify(COLUMNS, sample_rate=1)
    with pytest.raises(pulseid.InputError, match="list"):
        model.identify([1, 2])
    with pytest.raises(pulseid.InputError, match="absent"):
        pulseid.load("absent")
    with pytest.raises(pulseid.InputError, match=r"no profile 'quick'\. Use default or paper"):
        model.train(COLUMNS | {"emitter": ["a"] * len(PULSES)}, label="emitter", profile="quick")


def test_every_public_name_exists():
    assert all(getattr(pulseid, name).__name__ == name for name in pulseid.__all__)

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pulseid
from pulseid.core.trains import join_reports, train_columns
from pulseid.recognize.pipeline import Pipeline
from pulseid.recognize.recognizer import Recognizer
from tests.signals import interleave, train

TRAINS = [
    train(3000, 1000, 2, count=3000),
    train([9300, 9340], [400, 450, 520], 1, count=6000),
    train(1300, 2500, [5, 11], count=1200),
]
PULSES, TRUTH = interleave(*TRAINS)


@pytest.fixture(scope="module")
def model():
    return pulseid.load().enroll("steady", TRAINS[0][:200]).enroll("hopper", TRAINS[1][:200])


def test_trains_are_measured_and_named(model):
    result = model.identify(PULSES)
    rows = {row["label"]: row for row in result.rows}
    assert len(result.rows) == 3
    assert rows["steady"]["rf_mhz"] == pytest.approx(3000, abs=0.1)
    assert rows["steady"]["duty_cycle"] == pytest.approx(0.002, rel=0.01)
    assert rows["steady"]["last_seen_us"] == pytest.approx(3e6, abs=1)
    assert rows["hopper"]["pri_us"] == pytest.approx(456.7, rel=0.01)
    assert (rows["steady"]["pri_type"], rows["hopper"]["pri_type"]) == ("fixed", "stagger")
    assert rows["unknown"]["confidence"] < 0.05 < 0.9 < rows["steady"]["confidence"]
    names = np.array(["steady", "hopper", "unknown"])[TRUTH]
    assert np.mean(names == result.pulse_label.tolist()) > 0.995


@settings(max_examples=10)
@given(st.lists(st.integers(0, len(PULSES)), max_size=12))
def test_neither_cuts_nor_previews_change_the_answer(model, cuts):
    stream, reports = model.stream(), []
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), len(PULSES)], strict=True):
        reports.append(stream.push(PULSES[start:end]))
        preview = stream.preview()
    whole = model.identify(PULSES)
    for last in (preview, stream.flush()):
        report = join_reports([*reports, last])
        assert train_columns(report.trains) == whole.columns
        np.testing.assert_array_equal(report.pulse_train, whole.pulse_train)


@pytest.mark.parametrize("batch", [100, 256, 1000])
def test_work_that_is_left_to_the_next_call_is_neither_lost_nor_repeated(model, batch):
    pulses = interleave(*(train(rf, pri, 2, count=6000) for rf, pri in [(3000, 1000), (900, 770)]))[
        0
    ]
    prompt, quick = (Pipeline(Recognizer(model.model)) for _ in range(2))
    expected, reports, late = [], [], 0
    for start in range(0, len(pulses), batch):
        expected.append(prompt.push(pulses[start : start + batch]))
        reports.append(quick.push_quickly(pulses[start : start + batch]))
        if len(expected[-1].pulse_train) > len(reports[-1].pulse_train):
            late += 1
            assert len(join_reports([*reports, quick.preview()]).pulse_train) == start + batch
    whole, joined = (
        join_reports([*expected, prompt.flush()]),
        join_reports([*reports, quick.flush()]),
    )
    assert late
    assert train_columns(joined.trains) == train_columns(whole.trains)
    np.testing.assert_array_equal(joined.pulse_train, whole.pulse_train)
    np.testing.assert_array_equal(joined.sightings.first_ns, whole.sightings.first_ns)


def test_options_correct_pulses_in_memory_or_say_that_they_cannot(model):
    result = model.identify(TRAINS[0], ppm=1000, center_hz=1e9)
    assert result.rows[0]["rf_mhz"] == pytest.approx(3003, abs=0.1)
    assert result.notes == ("Left center_hz unused: Pulses hold their own.",)


def test_shuffled_rows_keep_their_own_trains(model):
    order = np.random.default_rng(0).permutation(len(PULSES))
    shuffled = model.identify(PULSES[order]).pulse_train
    np.testing.assert_array_equal(shuffled, model.identify(PULSES).pulse_train[order])


def test_a_new_model_judges_open_trains_afresh(model):
    stream = model.stream()
    stream.push(PULSES[:-50])
    stream.recognizer = Recognizer(model.remove("steady").enroll("pair", TRAINS[2][:200]).model)
    found = train_columns(join_reports([stream.push(PULSES[-50:]), stream.preview()]).trains)
    names = {round(rf, -2): name for rf, name in zip(found["rf_mhz"], found["label"], strict=True)}
    assert (names[3000], names[1300]) == ("unknown", "pair")


def test_no_pulses_give_no_trains(model):
    result = model.identify(PULSES[:0])
    assert (result.rows, result.pulse_train.tolist()) == ([], [])

"""Real receivers and an independent simulator, from files to names."""

import pytest

from tests.benchmarks import accuracy_system


@pytest.mark.parametrize(
    ("survey", "overall", "each"),
    [("ism/pulses-train.csv", 0.95, 0.8), ("scenes/survey-16.csv", 0.99, 0.9)],
)
def test_a_model_trained_on_pulses_names_later_ones(shared_data, survey, overall, each):
    named, worst = accuracy_system.trained_on_pulses(shared_data, survey)
    assert named >= overall
    assert worst >= each


def test_devices_are_known_from_one_capture_and_never_misnamed(shared_data):
    model = accuracy_system.enrolled_devices(shared_data)
    scores = list(accuracy_system.device_scores(shared_data, model))
    assert len(scores) == 15
    assert [score for score in scores if score[1] < 0.9 or score[2] or score[3]] == []

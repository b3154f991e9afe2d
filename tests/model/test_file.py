from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import pulseid
from pulseid.core.errors import InputError, ModelError
from pulseid.core.parts import Part
from pulseid.model import container
from pulseid.model.file import STARTER_PATH, Model
from pulseid.recognize.enrolment import enrolled
from tests.signals import train


@pytest.fixture(scope="module")
def data():
    model = pulseid.Identifier(Model()).enroll("b", train(3000, 1000, 2))
    return model.enroll("a", train(9000, 500, 1)).model.to_bytes()


def test_a_model_opens_whole_and_saves_to_the_same_bytes(data):
    model = Model.from_bytes(data)
    assert model.names == ("b", "a")
    assert enrolled(model)["a"].features.numbers["rf_mean_mhz"] == pytest.approx(9000, abs=1)
    assert model.to_bytes() == data
    assert replace(model).digest == model.digest != model.for_edge().digest


def test_a_file_of_format_1_still_names_its_emitters():
    """The file is never made again: later releases must open it as it is."""
    model = pulseid.load(Path(__file__).with_name("format-1.safetensors"))
    radars = {"a": (3000, 1000, 2), "b": (9000, 500, 1), "c": (5000, 700, 3)}
    for name, radar in (radars | {"unknown": (1300, 2000, 8)}).items():
        assert model.identify(train(*radar, seed=1)).columns["label"] == [name]
    assert list(enrolled(model.model)) == ["c"]


def test_other_programs_can_open_the_file(data):
    assert safetensors.numpy.load(data)["gallery/0/modes"].shape == (1, 2, 9)


@given(st.data())
def test_any_cut_or_altered_file_is_refused(data, draws):
    at = draws.draw(st.integers(0, len(data) - 1))
    altered = data[:at] + bytes([data[at] ^ draws.draw(st.integers(1, 255))]) + data[at + 1 :]
    for broken in (altered, data[:at], data + b"\0"):
        with pytest.raises(ModelError):
            Model.from_bytes(broken)


@given(st.data())
def test_a_file_with_a_right_hash_and_a_wrong_part_is_refused_or_works(draws):
    def damaged(part):
        kind = draws.draw(st.sampled_from([k for k, v in vars(part).items() if v] or ["meta"]))
        items = dict(getattr(part, kind))
        key = draws.draw(st.sampled_from(list(items) or ["extra"]))
        if kind == "parts" and draws.draw(st.integers(0, 5)):
            items[key] = damaged(items[key])
        elif kind == "parts" or draws.draw(st.booleans()):
            items.pop(key, None)
        elif kind == "tensors":
            items[key] = np.zeros(draws.draw(st.sampled_from([(), (0,), (3, 2)])), np.float32)
        else:
            items[key] = draws.draw(st.sampled_from([None, -1, 10**9, "x", [], {}]))
        return replace(part, **{kind: items})

    root = container.unpack(Model.starter().for_edge().to_bytes())
    try:
        model = Model.from_bytes(container.pack(damaged(root)))
    except ModelError:
        return
    assert pulseid.Identifier(model).identify(train(3000, 1000, 2)).columns["label"] == ["unknown"]


def test_a_later_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", 2)
        later = container.pack(Part())
    with pytest.raises(ModelError, match=r"format 2.*Upgrade"):
        Model.from_bytes(later)


def test_an_edge_copy_cannot_lose_the_examples_by_enrolling(data):
    edge = pulseid.Identifier(Model.from_bytes(data).for_edge())
    with pytest.raises(InputError, match="edge's copy"):
        edge.enroll("c", train(5000, 700, 3))


def test_the_starter_is_small_and_names_nobody():
    assert STARTER_PATH.stat().st_size < 2_000_000
    assert Model.starter().names == ()
    assert Model.starter().irelnet is not None

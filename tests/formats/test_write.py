import csv
import io
import json

import numpy as np
import pytest
import sigmf

from pulseid.core.errors import InputError, StorageError
from pulseid.core.features import Category
from pulseid.core.pulses import Pulses
from pulseid.formats import annotate as annotating
from pulseid.formats.annotate import annotate
from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_bytes, read_path
from pulseid.formats.write import pulse_columns, write_csv
from tests.dsp.recordings import Sent, detect_chunks, received
from tests.formats.test_recordings import metadata, pair, values_of

SENT = [Sent(1000 * k, 100, 0.1, 30) for k in (1, 2, 3)]
VALUES = received(SENT, 5000) / np.float32(100)
LABELS = Category.of(["a", None, "b"])


def test_text_never_becomes_a_formula():
    texts = ["=1+1", "@x", "-2", "+a", "\tb", 'a,"b"\nc', None]
    numbers = np.array([-1.5, np.nan, 0, 0, 0, 0, 0])
    write_csv({"=name": texts, "b": Category.of(texts), "c": numbers}, file := io.StringIO())
    header, *rows = csv.reader(io.StringIO(file.getvalue()))
    safe = ["'=1+1", "'@x", "'-2", "'+a", "'\tb", 'a,"b"\nc', ""]
    assert header == ["'=name", "b", "c"]
    assert [row[0] for row in rows] == [row[1] for row in rows] == safe
    assert [row[2] for row in rows[:2]] == ["-1.5", ""]


@pytest.mark.parametrize("baseband", [False, True])
def test_pulses_come_back_as_they_were_written(baseband):
    toa_ns = np.array([1730941604123456789, -1, 0])
    pulses = Pulses(toa_ns, np.full(3, 433_920_001.0), np.full(3, 12.5), baseband=baseband)
    write_csv(pulse_columns(pulses, LABELS), file := io.BytesIO())
    back = read_bytes(file.getvalue(), ReadOptions(label="emitter"))
    assert back.pulses.toa_ns.tolist() == toa_ns.tolist()
    assert back.pulses.rf_hz == pytest.approx(pulses.rf_hz, abs=1e-3, rel=0)
    assert (back.pulses.baseband, back.labels.tolist()) == (baseband, LABELS.tolist())


def test_a_file_that_cannot_be_written(tmp_path):
    with pytest.raises(StorageError, match="Cannot write"):
        write_csv({"a": [1]}, tmp_path / "absent" / "a.csv")


def annotated(path, options=None):
    recording = read_path(path, options or ReadOptions())
    pulses = detect_chunks(recording.chunks()).pulses
    written = annotate(recording, pulses, LABELS, np.array([1, -1, 2]))
    return written, json.loads(written.read_text())


def test_annotating_keeps_all_that_was_there_and_repeats_nothing(tmp_path):
    own = {"core:sample_start": 2500, "core:label": "mine é", "my:note": [1, {"x": 1 << 70}]}
    captures = [{"core:sample_start": 500, "core:frequency": 1e9}]
    extensions = [{"name": "my", "version": "1.0.0", "optional": True}]
    meta = metadata("cf32_le", captures, [own], offset=500, author="A", extensions=extensions)
    (path := pair(tmp_path, VALUES.tobytes(), meta)).chmod(0o640)
    _, first = annotated(path, ReadOptions(ppm=50))
    assert annotated(path, ReadOptions(ppm=50))[1] == first
    sigmf.fromfile(path).validate()
    a, mine, b = first["annotations"]
    assert (mine, first["captures"], first["global"]["core:author"]) == (own, captures, "A")
    assert [(x["core:sample_start"], x["core:sample_count"], x["core:label"]) for x in (a, b)] == [
        (1500, 100, "a"),
        (3500, 100, "b"),
    ]
    assert (a["core:freq_lower_edge"] + a["core:freq_upper_edge"]) / 2 == pytest.approx(
        1.0001e9, abs=100, rel=0
    )
    assert path.stat().st_mode & 0o777 == 0o640
    assert path.with_suffix(".sigmf-data").read_bytes() == VALUES.tobytes()


def test_verdicts_are_not_labels_until_someone_corrects_them(tmp_path):
    path, meta = annotated(pair(tmp_path, VALUES.tobytes(), metadata()))
    assert read_path(path).labelled == ()
    meta["annotations"][0]["core:label"] = "corrected"
    path.write_text(json.dumps(meta))
    assert [box["core:label"] for box in annotated(path)[1]["annotations"]] == [
        "corrected",
        "a",
        "b",
    ]
    assert [box.label for box in read_path(path).labelled] == ["corrected"]


@pytest.mark.parametrize("name", ["a.cf32", "a.npy"])
def test_a_plain_file_gets_metadata_beside_it(name, tmp_path):
    np.save(tmp_path / name, VALUES) if name == "a.npy" else VALUES.tofile(tmp_path / name)
    path, meta = annotated(tmp_path / name, ReadOptions(1e6, 1e9))
    theirs = sigmf.fromfile(path)
    theirs.validate()
    assert theirs.read_samples().tolist() == VALUES.tolist()
    assert [box["core:sample_start"] for box in meta["annotations"]] == [1000, 3000]
    again = read_path(tmp_path / name)
    assert (again.captures[0].center_hz, values_of(again).tolist()) == (1e9, VALUES.tolist())


def test_metadata_of_another_file_is_not_replaced(tmp_path):
    path = pair(tmp_path, b"", metadata())
    VALUES.tofile(tmp_path / "a.cf32")
    with pytest.raises(InputError, match="describes another file"):
        annotated(tmp_path / "a.cf32", ReadOptions(1e6))
    assert json.loads(path.read_text()) == metadata()


def test_very_many_pulses_get_one_box_a_train(tmp_path, monkeypatch):
    monkeypatch.setattr(annotating, "_MOST_BOXES", 2)
    recording = read_path(pair(tmp_path, VALUES.tobytes(), metadata()))
    path = annotate(recording, detect_chunks(recording.chunks()).pulses, Category.of("aaa"))
    (box,) = json.loads(path.read_text())["annotations"]
    assert (box["core:sample_start"], box["core:sample_count"]) == (1000, 2100)

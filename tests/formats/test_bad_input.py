"""Damaged input gives an InputError, and input past a limit a LimitError. Nothing else escapes."""

import contextlib
import gzip
import io
import json
import tarfile
import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import polars as pl
import pytest
import scipy.io
import scipy.io.wavfile
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from pulseid.core import limits
from pulseid.core.errors import InputError, LimitError
from pulseid.formats import read
from pulseid.formats.describe import describe
from pulseid.formats.options import ReadOptions, parse_columns, parse_start_time
from pulseid.formats.read import read_bytes, read_path
from pulseid.formats.sources import PulseList
from tests.formats import test_pulse_lists as lists
from tests.formats.test_recordings import RATE, STACK, VALUES, hdf5, metadata, saved


def archive(data=None):
    members = {"a.sigmf-meta": json.dumps(metadata()).encode(), "a.sigmf-data": data or bytes(80)}
    with tarfile.open(None, "w", file := io.BytesIO()) as out:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            out.addfile(info, io.BytesIO(content))
    return file.getvalue()


SOUND = {
    "csv": lambda: lists.text().encode(),
    "decimal commas": lambda: lists.SAVED["decimal commas"].encode(),
    "utf-16": lambda: lists.text().encode("utf-16"),
    "json": lambda: json.dumps({"pulses": lists.records()}).encode(),
    "parquet": lambda: saved(pl.DataFrame(lists.records()).write_parquet),
    "xlsx": lambda: lists.workbook({"a": [lists.HEADER, *lists.ROWS]}),
    "npy": lambda: saved(np.save, STACK),
    "npz": lambda: saved(np.savez_compressed, x=VALUES),
    "wav": lambda: saved(scipy.io.wavfile.write, 1000, VALUES.view(np.float32).reshape(-1, 2)),
    "matlab": lambda: saved(scipy.io.savemat, {"x": STACK, "s": {"fs": 1e6, "name": "abc"}}),
    "hdf5": lambda: hdf5(data=np.ones((4, 5), np.float32), labels=np.arange(4)),
    "sigmf": lambda: archive()[:2600],
    "sigmf.gz": lambda: gzip.compress(archive(), mtime=0),
}


def read_all(data, options=RATE, **named):
    with contextlib.suppress(InputError):
        source = read_bytes(data, options, **named)
        if isinstance(source, PulseList):
            source.pulses.check()
        json.dumps(describe(source), ensure_ascii=False).encode()
        return source


@pytest.mark.parametrize("form", SOUND)
def test_cut_and_altered_files(form):
    sound, rng = SOUND[form](), np.random.default_rng(0)
    assert read_all(sound) is not None
    # Each Parquet file starts a process.
    for _ in range(4 if form == "parquet" else 150):
        data = np.frombuffer(sound, np.uint8).copy()
        places = rng.integers(len(data), size=rng.integers(1, 4))
        data[places] = rng.choice(
            [0, 1, 10, 34, 44, 127, 255, *rng.integers(256, size=3)], len(places)
        )
        read_all(data[: rng.integers(len(data)) if rng.random() < 0.25 else None].tobytes())


NAMES = st.sampled_from(["toa_us", "toa_s", "time", "rf_mhz", "pw_us", "aoa", "rf_type", "a", ""])
CELLS = st.sampled_from(
    [
        *("1", "2.5", "-3", "1,5", "1.234,5", "1e300", "nan", "", " ", "-", "()", '"', "#", "us"),
        *("1730941604.123456789", "2026-01-01T00:00:00Z", "9999-99-99 99:99", "\u0661", "\0", "é"),
    ]
)
OPTIONS = st.builds(
    ReadOptions,
    label=st.sampled_from([None, "a", "1"]),
    columns=st.sampled_from([{}, {"toa_s": "1", "rf_hz": "2", "pw_us": "3"}, {"x": "a"}]),
    expect=st.sampled_from([None, "pulses", "features"]),
    start_time_ns=st.sampled_from([None, 4 * 10**18]),
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | CELLS | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=300)
@given(
    st.just(["toa_s", "rf_mhz", "pw_us"]) | st.lists(NAMES, max_size=5),
    st.lists(st.lists(CELLS, min_size=2, max_size=4), max_size=4),
    st.sampled_from([",", ";", "\t", " "]),
    OPTIONS,
)
def test_any_text_table(header, rows, separator, options):
    read_all("\n".join(separator.join(row) for row in [header, *rows]).encode(), options)


@settings(max_examples=200)
@given(JSON, st.sampled_from(["pulses", "rows", "x"]), st.integers(0, 3), OPTIONS)
def test_any_json(value, key, place, options):
    row = {"toa_s": 1730941604.5, "rf_mhz": 1, "pw_us": 1, "a": "x"}
    with_value = row | {list(row)[place]: value}
    for body in (value, {key: value}, {key: [row, with_value]}, {key: [with_value]}):
        read_all(json.dumps(body).encode(), options)


@settings(max_examples=200)
@given(
    st.sampled_from(
        [
            *(("global", key) for key in ("datatype", "sample_rate", "num_channels", "offset")),
            *(("captures", key) for key in ("sample_start", "frequency", "datetime")),
            *(("captures", key) for key in ("header_bytes", "global_index")),
            *(("annotations", key) for key in ("sample_start", "sample_count", "label")),
            ("global", "trailing_bytes"),
            ("annotations", "freq_lower_edge"),
        ]
    ),
    JSON,
)
def test_any_sigmf_field(place, value):
    captures = [{"core:sample_start": n, "core:global_index": n} for n in (0, 5)]
    box = {"core:sample_start": 1, "core:label": "a", "core:freq_upper_edge": 1}
    meta = metadata("cf32_le", captures, [box])
    (meta["global"] if place[0] == "global" else meta[place[0]][-1])[f"core:{place[1]}"] = value
    read_all(VALUES.tobytes(), ReadOptions(), metadata=json.dumps(meta).encode())


@given(st.text(max_size=20))
def test_any_option_text(text):
    with contextlib.suppress(InputError):
        assert all(parse_columns(text).values())
    with contextlib.suppress(InputError):
        assert abs(parse_start_time(text) or 0) < 1 << 62


def test_absent_files_and_folders(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent\.csv: No such file"):
        read_path(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="This is a folder"):
        read_path(tmp_path)


def far_cell():
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, 1)
        sheet.write(1_000_000, 1000, 1)
    return file.getvalue()


def unwritten(shape, dtype):
    with h5py.File(file := io.BytesIO(), "w") as out:
        out.create_dataset("data", shape, dtype, chunks=True)
    return file.getvalue()


TOO_LARGE = {
    "columns": lambda: b"a," * limits.COLUMNS + b"a\n",
    "rows of CSV": lambda: b"a,b\n" + b"1,1\n" * (limits.REQUEST_ROWS + 1),
    "rows of JSON": lambda: b"[" + b"{}," * (limits.REQUEST_ROWS + 9999) + b"{}]",
    "a column of JSON": lambda: b'{"rows":{"a":[' + b"1.5," * limits.REQUEST_ROWS + b"0]}}",
    "sparse JSON": lambda: json.dumps([{f"c{k % 1000}": 1} for k in range(70_000)]).encode(),
    "rows of Parquet": lambda: saved(pl.select(a=pl.zeros(limits.REQUEST_ROWS + 1)).write_parquet),
    "a far cell": far_cell,
    "a pulse list never written": lambda: unwritten((10**10, 5), "f4"),
    "a recording never written": lambda: unwritten((10**11,), "c8"),
    "cut pulses never written": lambda: unwritten((10**6, 10**4), "c8"),
    "a long pulse": lambda: unwritten((3, limits.PULSE_SAMPLES + 1), "c8"),
}


@pytest.mark.parametrize("form", TOO_LARGE)
def test_input_past_a_limit_is_refused_in_little_memory(form):
    data = TOO_LARGE[form]()
    tracemalloc.start()
    try:
        with pytest.raises(LimitError):
            read_bytes(data, RATE)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "packed",
    [
        lambda: gzip.compress(archive(bytes(2_000_000))),
        lambda: saved(np.savez_compressed, x=np.zeros(250_000)),
        lambda: saved(scipy.io.savemat, {"x": np.zeros(250_000)}, do_compression=True),
        lambda: saved(pl.DataFrame({"a": ["x" * 2000] * 1000}).write_parquet),
    ],
)
def test_what_unpacks_past_the_limit_is_refused(packed, monkeypatch):
    monkeypatch.setattr(read, "REQUEST", replace(read.REQUEST, unpacked_bytes=1_000_000))
    with pytest.raises(LimitError, match="unpacks to over"):
        read_bytes(packed(), RATE)


def test_short_rows_under_a_wide_header_are_refused():
    with pytest.raises(InputError, match="far fewer"):
        read_bytes(",".join(f"c{k}" for k in range(1000)).encode() + b"\n1" * 500_000)

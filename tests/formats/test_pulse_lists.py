import io
import json
import re
import shlex

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from pulseid.core.errors import InputError
from pulseid.formats import delimited
from pulseid.formats.options import ReadOptions, parse_columns, parse_start_time
from pulseid.formats.read import read_bytes, read_path, source_from_columns

HEADER = ["toa_us", "rf_mhz", "pw_us", "amplitude_db", "emitter"]
ROWS = [
    ["261.729", "3020.803", "2.139", "-43.55", "007"],
    ["1463.5", "3039.6", "12.5", "-39", "1.10"],
    ["2671.521", "9039.079", "2.185", "-43.046", "Côte, north"],
]
LABELLED = ReadOptions(label="emitter")


def text(rows=(HEADER, *ROWS), separator=",", end="\n", cell=lambda text: text):
    def quoted(value):
        return f'"{value}"' if separator.strip(" ") in value or separator == " " in value else value

    def spelled(row):
        return [cell(value) for value in row[:4]] + list(row[4:])

    return "".join(separator.join(map(quoted, spelled(row))) + end for row in rows)


def comma(value):
    return value.replace(".", ",")


def assert_is_the_list(source):
    assert source.pulses.toa_ns.tolist() == [261_729, 1_463_500, 2_671_521]
    assert source.pulses.rf_hz == pytest.approx([3020.803e6, 3039.6e6, 9039.079e6], rel=1e-14)
    assert source.pulses.pw_ns == pytest.approx([2139, 12500, 2185], rel=1e-14)
    assert source.pulses.amplitude_db == pytest.approx([-43.55, -39, -43.046])
    assert source.labels.tolist() == ["007", "1.10", "Côte, north"]
    assert (source.rows, source.row_count, source.pulses.baseband) == (None, 3, False)


def grouped(value):
    return re.sub(r"^(\d)(\d{3})", r"\1,\2", value)


SAVED = {
    "plain": text(),
    "semicolons": text(separator=";"),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "space after comma": text(separator=", "),
    "aligned with spaces": "# toa_us rf_mhz pw_us amplitude_db emitter\n"
    + "".join("  " + "   ".join(row[:4]) + f' "{row[4]}"\n' for row in ROWS),
    "decimal commas": text(separator=";", cell=comma),
    "quoted decimal commas": text(cell=comma),
    "thousands commas": text(cell=grouped),
    "thousands points": text(separator=";", cell=lambda v: grouped(v).translate({44: 46, 46: 44})),
    "thousands spaces": text(separator=";", cell=lambda v: comma(grouped(v).replace(",", "\xa0"))),
    "typographic minus": text(cell=lambda value: value.replace("-", "\u2212")),
    "spaces around cells": text(cell=lambda value: f" {value} "),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "no last line end": text().rstrip(),
    "byte-order mark": "\ufeff" + text(),
    "Excel's hint": "sep=;\n" + text(separator=";"),
    "titles": "Survey 12,,,,\nrate,1000\n,,,,\n" + text(),
    "comments": "# Exported: 2026-01-02\n" + text([HEADER, ROWS[0]]) + "# a, b\n" + text(ROWS[1:]),
    "blank rows": text([HEADER, ROWS[0]]) + "\n  \n" + text(ROWS[1:]) + ",,,,\n\n",
    "totals": text() + "Total,15099.482,16.824,-125.596,\n",
    "code fence": f"```csv\n{text()}```\n",
    "trailing separator": text(end=",\n"),
    "trailing separator on rows only": text([HEADER]) + text(ROWS, end=",\n"),
    "capitals": text([[name.upper() for name in HEADER], *ROWS]),
    "words": text(
        [["Time [µs]", "Frequency (MHz)", "PulseWidth/us", "Power dBm", "Emitter"], *ROWS]
    ),
    "units row": text(
        [["TOA", "Freq", "PW", "Amp", "emitter"], ["us", "(MHz)", "[us]", "dB", ""], *ROWS]
    ),
    "group names": text([["When", "", "What", "", ""], HEADER, *ROWS]),
    "index column": "," + text([HEADER]) + "".join(f"{k}," + text([r]) for k, r in enumerate(ROWS)),
    "stray quote": "".join(
        text([row], end=f",{note}\n")
        for row, note in zip([HEADER, *ROWS], ["note", '5" dish', "", "a"], strict=True)
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(form):
    assert_is_the_list(read_bytes(SAVED[form].encode(), LABELLED))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_wide_encodings(encoding):
    assert_is_the_list(read_bytes(text(separator="\t").encode(encoding), LABELLED))


def records():
    return [dict(zip(HEADER, [*map(float, row[:4]), row[4]], strict=True)) for row in ROWS]


@pytest.mark.parametrize(
    "dump",
    [
        lambda rows: json.dumps({"pulses": rows}),
        lambda rows: json.dumps({"pulses": {name: [r[name] for r in rows] for name in HEADER}}),
        lambda rows: json.dumps({"site": "north", "data": rows}, indent=2),
        lambda rows: "\ufeff" + json.dumps(rows),
        lambda rows: "\r\n".join(map(json.dumps, rows)) + "\n\n",
        lambda rows: json.dumps([{k: str(v) for k, v in row.items()} for row in rows]),
        lambda rows: json.dumps([{k.upper(): v for k, v in rows[0].items()}, *rows[1:]]),
    ],
)
def test_json_forms(dump):
    assert_is_the_list(read_bytes(dump(records()).encode(), LABELLED))


def test_parquet(tmp_path):
    frame = pl.DataFrame(records()).with_columns(pl.col("emitter").cast(pl.Categorical), iq=[1, 2])
    frame.write_parquet(path := tmp_path / "list[1].parquet")
    assert_is_the_list(read_path(path, LABELLED))
    assert_is_the_list(read_bytes(path.read_bytes(), LABELLED))


def workbook(sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at + 1, 1, row)
    return file.getvalue()


def test_workbook_with_notes_first_a_title_and_numbers_as_text():
    rows = [list(row.values()) for row in records()]
    rows[1][1] = " 3039.6 "
    data = workbook(
        {"Read me": [["Hello"]], "Pulses": [["Survey"], HEADER, rows[0], [], *rows[1:]]}
    )
    source = read_bytes(data, LABELLED)
    assert_is_the_list(source)
    assert "Read sheet Pulses; --variable NAME reads another." in source.notes
    with pytest.raises(InputError, match=r"no sheet 'x'\. There are: Read me, Pulses"):
        read_bytes(data, ReadOptions(variable="x"))


def test_workbook_keeps_small_numbers_whole():
    data = workbook({"a": [["toa_s", "rf_hz", "pw_s"], [1.5, 1e9, 1.23456789e-7]]})
    assert read_bytes(data).pulses.pw_ns == pytest.approx([123.456789], rel=1e-12)


def test_blocks_join_up_wherever_they_are_cut(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 301)
    rows = [[f"{k}.5", "3000", "2", "-1", f"two\r\nlines, {k % 3}"] for k in range(200)]
    rows[150][1] = "3000 "
    source = read_bytes(text([HEADER, *rows], end="\r\n").encode(), LABELLED)
    assert source.pulses.toa_ns.tolist() == [1000 * k + 500 for k in range(200)]
    assert source.labels.tolist() == [f"two\nlines, {k % 3}" for k in range(200)]
    rows[170][2] = "wide"
    with pytest.raises(InputError, match="Row 171, column pw_us: 'wide' is not a number"):
        read_bytes(text([HEADER, *rows]).encode())


@pytest.mark.parametrize(
    "name, cell",
    [
        ("toa_s", "1730941604.123456789"),
        ("toa_s", "1.730941604123456789e9"),
        ("toa_ms", "1730941604123.456789"),
        ("toa_us", "1730941604123456.789"),
        ("toa_ns", "1730941604123456789"),
        ("time", '"2024-11-07T01:06:44.123456789Z"'),
        ("toa", '"2024-11-07 02:06:44.123456789+01:00"'),
    ],
)
def test_unix_times_keep_their_nanoseconds(name, cell):
    bodies = [
        f"{name},rf_mhz,pw_us\n{cell},3000,1\n",
        f"{name};rf_mhz;pw_us\n{comma(cell)};3000;1,5\n",
        f'{{"pulses": [{{"{name}": {cell}, "rf_mhz": 3000, "pw_us": 1}}]}}',
    ]
    for body in bodies:
        assert read_bytes(body.encode()).pulses.toa_ns.tolist() == [1730941604123456789]


def test_a_jump_to_unix_time_late_in_the_file_is_exact():
    body = "toa_s,rf_mhz,pw_us\n" + "0.5,1,1\n" * 500 + "1730941604.000000001,1,1\n"
    assert read_bytes(body.encode()).pulses.toa_ns[-2:].tolist() == [5 * 10**8, 1730941604000000001]


def test_times_in_memory_are_exact():
    stamps = np.array([1730941604123456789, -5])
    rest = {"rf_mhz": [1, 2], "pw_us": (1, 2)}
    for column in (stamps, stamps.tolist(), pl.Series(stamps), stamps.astype("datetime64[ns]")):
        assert source_from_columns({"toa_ns": column, **rest}).pulses.toa_ns.tolist() == [*stamps]


def test_a_missing_unit_prints_the_option_to_paste():
    body = b"Time,TOA,Frequency,Pulse Width,AOA\n0.01,0.010002,1.25e10,2.6e-6,71.5\n"
    with pytest.raises(InputError, match="no unit for TOA, Frequency, Pulse Width") as caught:
        read_bytes(body)
    (option,) = shlex.split(str(caught.value).partition("--columns ")[2])
    source = read_bytes(body, ReadOptions(columns=parse_columns(option)))
    pulses = source.pulses
    assert (pulses.toa_ns[0], pulses.rf_hz[0], pulses.pw_ns[0]) == (10_002_000, 1.25e10, 2600)
    assert "Assumed that AOA is in degrees." in source.notes


def test_a_plural_is_not_seconds():
    with pytest.raises(InputError, match="no unit for TOAs, widths"):
        read_bytes(b"TOAs,rf_mhz,widths\n1,2,3\n")


def test_columns_by_position_and_other_units():
    columns = parse_columns("toa_samples=3, rf_ghz=1,pw_ns=2,aoa_rad=4")
    options = ReadOptions(columns=columns, label="5", sample_rate_hz=4e6)
    source = read_bytes(b"9.4,250,10,3.14159265,1.0\n9.5,250,30,0,2\n", options)
    assert source.pulses.toa_ns.tolist() == [2500, 7500]
    assert source.pulses.rf_hz == pytest.approx([9.4e9, 9.5e9])
    assert source.pulses.aoa_deg == pytest.approx([180, 0])
    assert source.labels.tolist() == ["1.0", "2"]


def test_rows_with_empty_cells_are_kept_or_counted():
    body = b"toa_us,rf_mhz,pw_us,aoa_deg,snr_db,emitter\n"
    body += b"1,3,1,,,a\n2,n/a,1,5,,b\n3,3,1,7,,\n,3,1,8,,c\n"
    source = read_bytes(body, LABELLED)
    assert (source.rows.tolist(), source.row_count) == ([0, 2], 4)
    assert source.pulses.aoa_deg == pytest.approx([np.nan, 7], nan_ok=True)
    assert (source.pulses.snr_db, source.labels.tolist()) == (None, ["a", None])
    assert source.notes == (
        "Left out 1 row with no toa_us (first: row 4).",
        "Left out 1 row with no rf_mhz (first: row 2).",
        "Kept 1 row with no aoa_deg (first: row 1).",
        "Column snr_db is empty.",
    )


def test_nan_is_an_empty_cell_in_a_file(tmp_path):
    (path := tmp_path / "a.csv").write_text("toa_us,rf_mhz,pw_us\n1,NaN,1\n2,3,1\n")
    assert read_path(path).rows.tolist() == [1]


@pytest.mark.parametrize("value", ["NaN", "Infinity", "-Infinity", "1e300", "1e999", "9" * 400])
@pytest.mark.parametrize("column", HEADER[:4])
def test_impossible_values_in_a_request_name_their_row_and_column(column, value):
    rows = [HEADER, *(list(row) for row in ROWS)]
    rows[2][HEADER.index(column)] = value
    as_json = json.dumps([records()[0], records()[1] | {column: 77}]).replace("77", value)
    for body in (text(rows), as_json):
        with pytest.raises(InputError, match=f"^Row 2, column {column}: "):
            read_bytes(body.encode())


@pytest.mark.parametrize(
    "body, message",
    [
        ("", "input is empty"),
        ("toa_us,pw_us\n1,2\n", "No column holds the carrier.*--columns rf_mhz=COLUMN"),
        ("1,2,3\n4,5,6\n", "3 columns and no header"),
        ("toa_us,toa_ns,rf_mhz,pw_us\n1,2,3,4\n", "Columns 1 and 2 both look like the arrival"),
        ("toa_us,rf_mhz,pw_us\n1,2,3\n1,002.5,3,4\n", "Row 2 has 4 cells, but the header has 3"),
        ("toa_us,rf_mhz,pw_us\n1,2,0\n", "Row 1, column pw_us: 0.0 is not a pulse width"),
        ("toa_us,rf_mhz,pw_us\n1,2,3\nabout 1,2,3\n", "Row 2, column toa_us: 'about 1'"),
        ("toa_us,rf_mhz,pw_us\n1,2,3\n#DIV/0!,2,3\n", "Row 2, column toa_us: '#DIV/0!'"),
        ("toa_us\trf_mhz\tpw_us\n1\t3,020\t1\n", "comma in 3,020 could be.*--decimal"),
        ("toa_us;rf_mhz;pw_us\n1,5;3.020;1,5\n", "Row 1, column rf_mhz: '3.020' may or may not"),
        ('toa_us,rf_mhz,pw_us,a\n1,2,3,"x\n4,5,6,y\n', "Row 1 opens a quote"),
        ("toa_us,rf_mhz,pw_us\n1,,3\n", "Row 1, column rf_mhz: there is no carrier"),
        ("toa_\udcb5s,rf_mhz,pw_us\n1,2,3\n", "not UTF-8"),
        ('{"pulses": [{"toa_us": 1, "rf_mhz": true, "pw_us": 1}]}', "Row 1, column rf_mhz: True"),
        ('{"pulses": {"toa_us": [1], "rf_mhz": [], "pw_us": [1]}}', "Column rf_mhz has 0 values"),
        ('{"pulses": [{"toa_us": 1}, 5]}', "Row 2 is not an object"),
        ('{"pulses": [', "broken at line 1"),
    ],
)
def test_refusals_say_where_and_why(body, message):
    with pytest.raises(InputError, match=message):
        read_bytes(body.encode(errors="surrogateescape"))


def test_the_decimal_option_settles_a_doubt():
    body = b"toa_us\trf_mhz\tpw_us\n1\t3,020\t1\n"
    assert read_bytes(body, ReadOptions(decimal=".")).pulses.rf_hz == pytest.approx([3020e6])
    assert read_bytes(body, ReadOptions(decimal=",")).pulses.rf_hz == pytest.approx([3.02e6])


@pytest.mark.parametrize(
    "body", [b"toa_us,rf_mhz,pw_us\n", b"toa_us;rf_mhz;pw_us", b'{"pulses":[]}']
)
def test_a_header_with_no_rows_is_an_empty_list(body):
    assert len(read_bytes(body).pulses) == 0


def test_baseband_frequencies_tuning_ppm_and_start_time():
    body = b"toa_us,freq_khz,pw_us\n1,-20,1\n2,30,1\n"
    pulses = read_bytes(body).pulses
    assert (pulses.baseband, pulses.rf_hz.tolist()) == (True, [-20e3, 30e3])
    start_ns = parse_start_time("2026-03-01T12:00:00.000000007Z")
    pulses = read_bytes(body, ReadOptions(center_hz=1e9, ppm=10, start_time_ns=start_ns)).pulses
    assert not pulses.baseband
    assert pulses.rf_hz == pytest.approx([999_989_999.8, 1_000_040_000.3], abs=1e-3)
    assert pulses.toa_ns.tolist() == [1772366400000001007, 1772366400000002007]
    carriers = read_bytes(b"toa_us,rf_mhz,pw_us\n1,999,1\n", ReadOptions(center_hz=1e9))
    assert carriers.pulses.rf_hz.tolist() == [999e6]


def test_columns_in_memory_are_not_changed():
    columns = {"toa_ns": np.array([5]), "offset_hz": np.array([1.0]), "pw_ns": np.array([2.0])}
    source_from_columns(columns, ReadOptions(center_hz=1e9, start_time_ns=7))
    assert [column[0] for column in columns.values()] == [5, 1, 2]

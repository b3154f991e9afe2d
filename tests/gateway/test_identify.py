import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from pulseid.core.trains import as_rows, train_columns, verdict_columns
from pulseid.formats.read import read_bytes
from pulseid.formats.write import feature_columns, pulse_columns
from pulseid.model.file import Model
from pulseid.recognize.recognizer import Recognizer
from pulseid.recognize.sources import identify_source
from pulseid.sim.cast import KNOWN
from pulseid.sim.catalogue import simulate_catalogue
from tests.gateway.support import (
    CENTER_HZ,
    RATE_HZ,
    TUNING,
    chirps,
    csv_of,
    ok,
    pulse_csv,
    raw,
    refused,
    scene,
)
from tests.system import eventually

CURL = {"Content-Type": "application/x-www-form-urlencoded"}
PULSES, TRUTH = scene(1)
TABLE, NAMES = simulate_catalogue(KNOWN, 600, 5)
FEATURES = pl.read_csv(csv_of(feature_columns(TABLE, NAMES)))


@pytest.fixture(scope="module")
def recognizer(model_file):
    return Recognizer(Model.load(model_file))


def forms(frame, key):
    """Every way to send a table: (body, headers)."""
    bodies = {
        "text/csv": [frame.write_csv()],
        "application/json": [
            json.dumps({key: frame.to_dicts()}),
            json.dumps({key: frame.to_dict(as_series=False)}),
        ],
        "application/x-ndjson": [frame.write_ndjson()],
    }
    for write in (frame.write_parquet, frame.write_excel):
        write(file := io.BytesIO())
        bodies.setdefault("application/octet-stream", []).append(file.getvalue())
    return [
        (body, headers)
        for media, some in bodies.items()
        for body in some
        for headers in ({"Content-Type": media}, CURL, {})
    ]


def share_right(answer, truth):
    label = {train["train"]: train["label"] for train in answer["trains"]}
    pairs = zip(answer["pulse_train"], truth.tolist(), strict=True)
    return np.mean([label.get(train) == name for train, name in pairs if name])


def without_ids(answer):
    return [{k: v for k, v in train.items() if k != "id"} for train in answer["trains"]]


def test_every_form_of_a_pulse_list_gets_the_librarys_answer(api, recognizer):
    found = identify_source(recognizer, read_bytes(pulse_csv(PULSES)))
    for body, headers in forms(pl.read_csv(pulse_csv(PULSES, TRUTH)), "pulses"):
        answer = ok(api.post("/v1/pulses?pulses=true", content=body, headers=headers))
        assert without_ids(answer) == as_rows(train_columns(found.report.trains))
        assert answer["pulse_train"] == [None if k < 0 else k for k in found.pulse_train.tolist()]
    assert None in answer["pulse_train"]
    assert share_right(answer, TRUTH) > 0.95
    assert answer["model"] == ok(api.get("/v1/models"))["live"]


def test_every_form_of_a_feature_table_gets_the_librarys_answer(api, recognizer):
    expected = verdict_columns(recognizer.classify(TABLE))
    for body, headers in forms(FEATURES, "rows"):
        answer = ok(api.post("/v1/features", content=body, headers=headers))
        assert {name: answer[name] for name in expected} == expected
    assert np.mean(np.array(answer["best_match"]) == NAMES.tolist()) > 0.95


def test_requests_that_are_merged_each_get_their_own_rows(api):
    whole = ok(api.post("/v1/features", content=FEATURES.write_csv()))["best_match"]
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(
            lambda row: ok(api.post("/v1/features", json={"rows": [row]})),
            FEATURES[:120].to_dicts(),
        )
        assert [reply["best_match"] for reply in replies] == [[name] for name in whole[:120]]


@pytest.mark.parametrize("receiver", ["", "shuffled"])
def test_pulse_train_follows_the_rows_of_the_input(api, receiver):
    order = np.random.default_rng(0).permutation(len(PULSES))
    columns = pulse_columns(PULSES[order])
    columns["rf_mhz"][7] = np.nan
    query = {"pulses": True, "receiver": receiver}
    answer = ok(api.post("/v1/pulses", params=query, content=csv_of(columns)))
    assert answer["pulse_train"][7] is None
    assert share_right(answer, TRUTH[order]) > 0.95
    assert any("row 8" in note for note in answer["notes"])


def test_a_receivers_trains_carry_on_until_it_flushes(api):
    whole = ok(api.post("/v1/pulses", content=pulse_csv(PULSES)))
    streams, latest = set(), {}
    for rows in np.array_split(np.arange(len(PULSES)), 3):
        answer = ok(api.post("/v1/pulses?receiver=rx&pulses=true", content=pulse_csv(PULSES[rows])))
        assert share_right(answer, TRUTH[rows]) > 0.9
        streams.add(answer["stream"])
        latest |= {train["label"]: train["pulses"] for train in answer["trains"]}
    assert latest == {train["label"]: train["pulses"] for train in whole["trains"]}
    assert streams == {ok(api.post("/v1/pulses?receiver=rx&flush=true"))["stream"]}
    assert (
        ok(api.post("/v1/pulses?receiver=rx", content=pulse_csv(PULSES)))["stream"] not in streams
    )


def test_a_repeated_idempotency_key_counts_once(api):
    def post(key, pulses=PULSES):
        headers = {"Idempotency-Key": key}
        return api.post("/v1/pulses?site=keyed", content=pulse_csv(pulses), headers=headers)

    first = ok(post("a"))
    assert ok(post("a")) == first
    assert "different request" in refused(post("a", PULSES[:100]), 409)
    second = ok(post("b"))

    def stored():
        return {train["id"] for train in ok(api.get("/v1/trains?site=keyed"))["trains"]}

    eventually(lambda: second["trains"][0]["id"] in stored())
    assert stored() == {train["id"] for train in first["trains"] + second["trains"]}


def test_file_options_are_query_parameters(api):
    body = csv_of({"T": PULSES.toa_ns / 1e9, "F": PULSES.rf_hz, "W": PULSES.pw_ns / 1e9})
    assert "--columns" in refused(api.post("/v1/pulses", content=body), 400)
    query = {"columns": "toa_s=T,rf_hz=F,pw_s=3", "start-time": "2026-03-01T00:00:00Z"}
    answer = ok(api.post("/v1/pulses", params=query | {"pulses": True}, content=body))
    assert share_right(answer, TRUTH) > 0.95
    assert 0 <= answer["trains"][0]["first_seen_us"] - 1_772_323_200e6 < 1e4
    assert "'recever'" in refused(api.post("/v1/pulses?recever=a", content=body), 400)
    assert "ppm" in refused(api.post("/v1/pulses?ppm=nan", content=body), 400)


@pytest.mark.parametrize("value", ["NaN", "Infinity", "-Infinity", "1e300"])
@pytest.mark.parametrize("route", ["pulses", "features"])
def test_an_impossible_number_is_refused_with_its_row_and_column(api, route, value):
    frame = (FEATURES if route == "features" else pl.read_csv(pulse_csv(PULSES)))[:4]
    key, column = ("rows", "pw_mean_us") if route == "features" else ("pulses", "rf_mhz")
    frame[2, column] = 123456.0
    for body, headers in forms(frame, key):
        if isinstance(body, str):
            reply = api.post(
                f"/v1/{route}", content=body.replace("123456.0", value), headers=headers
            )
            assert "Row 3" in refused(reply, 400)
            assert column in reply.text


def test_a_huge_but_possible_feature_saturates_and_is_unknown(api):
    row = FEATURES.row(0, named=True)
    rows = [row | dict.fromkeys(TABLE.numbers, 10.0**k) for k in range(7, 30)]
    assert set(ok(api.post("/v1/features", json={"rows": rows}))["label"]) == {"unknown"}


def test_a_body_of_the_wrong_kind_is_told_where_to_go(api):
    assert "/v1/pulses" in refused(api.post("/v1/recordings", content=pulse_csv(PULSES)), 400)
    assert "toa" in refused(api.post("/v1/pulses", content=FEATURES.write_csv()), 400)
    assert "rf_min_mhz" in refused(api.post("/v1/features", content=pulse_csv(PULSES)), 400)
    assert "--sample-type" in refused(
        api.post("/v1/recordings", content=raw(chirps(0), "cu8")), 400
    )
    assert ok(api.post("/v1/pulses", json={"pulses": []}))["trains"] == []


def test_every_form_of_a_recording_gives_its_one_train(api):
    samples = chirps(0)
    data = raw(samples, "cs16")
    meta = json.dumps(
        {
            "global": {"core:datatype": "ci16_le", "core:sample_rate": RATE_HZ},
            "captures": [{"core:sample_start": 0, "core:frequency": CENTER_HZ}],
            "annotations": [],
        }
    ).encode()
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for suffix, content in {"meta": meta, "data": data}.items():
            member = tarfile.TarInfo(f"a/a.sigmf-{suffix}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    np.save(npy := io.BytesIO(), samples)
    for query, body in [
        (TUNING | {"sample_type": "cs16"}, {"content": data, "headers": CURL}),
        (TUNING | {"filename": "a.cs16"}, {"content": data}),
        (TUNING, {"files": {"file": ("a.cs16", data)}}),
        (TUNING, {"content": npy.getvalue()}),
        ({}, {"content": archive.getvalue()}),
        ({}, {"files": {"meta": ("a.sigmf-meta", meta), "data": ("a.sigmf-data", data)}}),
    ]:
        answer = ok(api.post("/v1/recordings", params=query | {"pulses": True}, **body))
        (train,) = answer["trains"]
        assert (train["pulses"], train["label"]) == (40, "unknown")
        assert train["rf_mhz"] == pytest.approx(1300.2, abs=0.02)
        assert train["pri_us"] == pytest.approx(1000, abs=1)
        assert answer["pulse_train"] == [1] * 40
        assert answer["pulses"]["toa_ns"] == pytest.approx(450e3 + 1e6 * np.arange(40), abs=3e3)
    assert "data" in refused(api.post("/v1/recordings", files={"meta": ("a", meta)}), 400)
    broken = {"Content-Type": "multipart/form-data; boundary=x"}
    assert "form" in refused(api.post("/v1/recordings", content=b"junk", headers=broken), 400)


def test_a_receivers_recording_may_come_in_parts(api):
    query = TUNING | {"sample_type": "cf32", "receiver": "sdr"}
    for part in np.split(chirps(0), [21_000, 50_000]):  # The first cut is inside a pulse.
        ok(api.post("/v1/recordings", params=query, content=part.tobytes()))
    (train,) = ok(api.post("/v1/recordings", params=query | {"flush": True}))["trains"]
    assert train["pulses"] == 40
    assert train["last_seen_us"] == pytest.approx(39_450, abs=3)


def test_a_plot_is_a_bounded_sample_of_the_pulses(api):
    pulses, _ = scene(2, seconds=5)
    answer = ok(api.post("/v1/files?plot=true", content=pulse_csv(pulses)))
    plot = answer["plot"]
    assert len(pulses) > len(plot["train"]) == len(plot["time_s"]) == 30_000
    assert set(plot["train"]) == {None, *(train["train"] for train in answer["trains"])}
    albatross = next(t["train"] for t in answer["trains"] if t["label"] == KNOWN[0].name)
    carriers = [rf for rf, k in zip(plot["rf_mhz"], plot["train"], strict=True) if k == albatross]
    assert np.median(carriers) == pytest.approx(9410, abs=20)

import base64
import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest

from pulseid.core.parts import Part
from pulseid.model.file import Model
from pulseid.sim.cast import KNOWN, LATECOMER, STRANGER
from pulseid.wire.rest import segment
from tests.gateway.support import HOSTILE, TUNING, chirps, ok, pulse_csv, refused, scene
from tests.system import eventually


def hear(api, emitter, seed=3, **query):
    """The largest train of a scene with one emitter."""
    body = pulse_csv(scene(seed, [emitter], 1.0, start_ns=1_772_323_200 * 10**9)[0])
    answer = ok(api.post("/v1/pulses", params=query, content=body))
    return max(answer["trains"], key=lambda train: train["pulses"])


def stored(api, train):
    eventually(lambda: api.get(f"/v1/trains/{train['id']}").is_success)
    return ok(api.get(f"/v1/trains/{train['id']}"))


def test_an_enrolment_counts_from_the_next_request_and_can_be_renamed_and_removed(api):
    path = f"/v1/gallery/{segment(HOSTILE)}"
    crowd = pulse_csv(scene(4, [STRANGER, KNOWN[3]], 1.0)[0])
    assert "train 2" in refused(api.post(path, content=crowd), 400)
    assert hear(api, STRANGER)["label"] == "unknown"
    first = ok(api.post(path, params={"train": "largest"}, content=crowd))
    assert hear(api, STRANGER)["label"] == HOSTILE
    more = ok(api.post(path, content=pulse_csv(scene(5, [STRANGER], stray=0)[0])))
    assert more["version"] == first["version"] + 1
    listed = {row["name"]: row for row in ok(api.get("/v1/gallery"))["emitters"]}
    assert listed[HOSTILE]["sightings"] == first["label"]["sightings"] + more["label"]["sightings"]
    assert (listed[HOSTILE]["trained"], listed[KNOWN[0].name]["trained"]) == (False, True)

    stored(api, hear(api, STRANGER, site="=export"))
    (row,) = csv.DictReader(io.StringIO(api.get("/v1/export", params={"site": "=export"}).text))
    assert (row["label"], row["site"]) == (f"'{HOSTILE}", "'=export")

    ok(api.patch(path, content='{"name": ".."}', headers={"Content-Type": "text/plain"}))
    assert hear(api, STRANGER)["label"] == ".."
    refused(api.get(path), 404)
    ok(api.delete(f"/v1/gallery/{segment('..')}"))
    assert hear(api, STRANGER)["label"] == "unknown"


@pytest.mark.parametrize(
    ("name", "status"), [("unknown", 400), ("%20", 400), ("a%1Bb", 400), ("x" * 129, 413)]
)
def test_a_bad_name_is_refused(api, name, status):
    assert "name" in refused(api.post(f"/v1/gallery/{name}", content=b""), status)


def test_a_candidate_is_labelled_recognised_and_undone(api, undoing):
    detail = stored(api, hear(api, LATECOMER, site="cape"))
    (candidate,) = ok(api.get("/v1/candidates?site=cape"))["candidates"]
    assert candidate["id"] == detail["train"]["candidate"]
    assert np.median(np.diff(detail["pulses"]["toa_us"])) == pytest.approx(1500, rel=0.02)
    done = ok(api.post(f"/v1/candidates/{candidate['id']}/label", json={"name": "cape radar"}))
    assert hear(api, LATECOMER)["label"] == "cape radar"
    ok(api.delete(f"/v1/labels/{done['label']['id']}"))
    assert hear(api, LATECOMER)["label"] == "unknown"


def test_results_are_filtered_corrected_and_exported(api, undoing):
    train = stored(api, hear(api, KNOWN[0], site="quay"))["train"]
    assert train["first_seen"].startswith("2026-03-01T00:00:00.")
    (emitter,) = ok(api.get("/v1/emitters?site=quay"))["emitters"]
    assert (emitter["label"], emitter["pulses"]) == (KNOWN[0].name, train["pulses"])
    for query, count in {
        "since=2026-03-01": 1,
        "since=2026-03-02": 0,
        "until=2026-02-28": 0,
    }.items():
        assert len(ok(api.get(f"/v1/trains?site=quay&{query}"))["trains"]) == count
    assert "since" in refused(api.get("/v1/trains?since=yesterday"), 400)
    ok(api.post(f"/v1/trains/{train['id']}/label", json={"name": "ferry"}))
    (row,) = ok(api.get("/v1/export?site=quay&format=json"))
    assert (row["label"], row["verdict"]) == ("ferry", KNOWN[0].name)
    assert row["model_version"] == train["model_version"] > 0


def test_a_trains_image_shows_an_up_chirp_rising_beside_the_enrolled_one(api, undoing):
    query = TUNING | {"sample_type": "cf32"}
    ok(api.post("/v1/gallery/riser", params=query, content=chirps(0).tobytes()))
    (train,) = ok(api.post("/v1/recordings", params=query, content=chirps(1).tobytes()))["trains"]
    detail = stored(api, train)
    assert detail["train"]["label"] == detail["nearest"][0]["emitter"]["name"] == "riser"
    for image in (detail["snippets"][0], detail["nearest"][0]["snippets"][0]):
        pixels = np.frombuffer(base64.b64decode(image["pixels"]), np.uint8).reshape(64, 64)
        assert pixels[:, 16].argmax() > pixels[:, 32].argmax() > pixels[:, 48].argmax()


def test_a_model_is_published_pinned_promoted_and_rolled_back(api, other_weights):
    def knows():
        return hear(api, KNOWN[0])["label"] == KNOWN[0].name

    assert "model" in refused(api.post("/v1/models", content=other_weights[:-1]), 400).lower()
    version = ok(api.post("/v1/models?note=without", content=other_weights))["version"]
    assert api.get(f"/v1/models/{version}/file").content == other_weights
    assert ok(api.get(f"/v1/models/{version}"))["note"] == "without"
    assert knows()
    assert ok(api.put("/v1/edges/local/pin", json={"version": version}))["pins"] == {
        "local": version
    }
    assert not knows()
    ok(api.delete("/v1/edges/local/pin"))
    assert knows()
    ok(api.post(f"/v1/models/{version}/promote"))
    assert not knows()
    ok(api.post("/v1/rollout/rollback"))
    assert knows()
    assert ok(api.get("/v1/models"))["held"]
    actions = [change["action"] for change in ok(api.get("/v1/rollout?limit=4"))["changes"]]
    assert actions == ["rollback", "promote", "unpin", "pin"]
    assert not ok(api.post("/v1/rollout/release"))["held"]


def test_an_edge_reports_its_receivers_and_passes_its_self_test(api):
    hear(api, KNOWN[0], receiver="roof")

    def receivers():
        (edge,) = ok(api.get("/v1/edges"))["edges"]
        return {row["name"]: row["state"] for row in edge["receivers"]}

    assert eventually(lambda: receivers().get("roof")) == "active"
    report = ok(api.post("/v1/edges/local/self-test"))
    assert report["passed"]
    assert {row["name"] for row in report["emitters"]} >= {emitter.name for emitter in KNOWN}


def test_an_event_stream_resumes_after_the_last_id(api):
    def events(count, **options):
        with api.stream("GET", "/v1/events", **options) as stream:
            lines = (line for line in stream.iter_lines() if line.startswith("data:"))
            return [json.loads(next(lines)[5:]) for _ in range(count)]

    for seed in range(3):
        stored(api, hear(api, KNOWN[0], seed))
    first, *rest = events(3, params={"after": "0"})
    assert events(2, headers={"Last-Event-ID": first["id"]}) == rest


def padded(model_file, size):
    model = Model.load(model_file)
    ballast = Part(tensors={"zeros": np.zeros(size, np.uint8)})
    return replace(model, training={**model.training, "ballast": ballast}).to_bytes()


@pytest.mark.parametrize("mib", [8, pytest.param(505, marks=pytest.mark.slow)])
def test_a_model_past_grpcs_default_limit_crosses_both_ways(api, model_file, mib):
    data = padded(model_file, mib << 20)
    version = ok(api.post("/v1/models", content=data))["version"]
    assert api.get(f"/v1/models/{version}/file").content == data


@pytest.mark.parametrize("rows", [200_000, pytest.param(4_000_000, marks=pytest.mark.slow)])
def test_a_body_past_grpcs_default_limit_crosses_it(api, rows):
    lines = (b"%d,9410,1.2,-50,10\n" % (500 * k) for k in range(rows))
    body = b"toa_us,rf_mhz,pw_us,amplitude_db,aoa_deg\n" + b"".join(lines)
    answer = ok(api.post("/v1/pulses?pulses=true", content=body))
    assert answer["pulse_train"] == [1] * rows

    header = "rf_min_mhz,rf_mean_mhz,rf_max_mhz,pri_min_us,pri_mean_us,pri_max_us,pw_min_us,"
    header += "pw_mean_us,pw_max_us,rf_type,pri_type,pw_type\n"
    table = header + "9408,9410,9412,500,500,500,1.1,1.2,1.3,fixed,fixed,fixed\n" * rows
    assert ok(api.post("/v1/features", content=table))["best_match"] == [KNOWN[0].name] * rows


@pytest.mark.parametrize("mib", [8, pytest.param(256, marks=pytest.mark.slow)])
def test_a_recording_past_grpcs_default_limit_crosses_it(api, mib):
    piece = chirps(0, pulses=1).tobytes()
    count = (mib << 20) // len(piece)
    query = TUNING | {"sample_type": "cf32"}
    (train,) = ok(api.post("/v1/recordings", params=query, content=piece * count))["trains"]
    assert train["pulses"] == count

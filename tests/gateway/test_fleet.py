"""Two gateways and two edges on one Redis."""

from itertools import takewhile

import pytest

from pulseid.wire.rest import RestClient
from tests.gateway.support import client, ok, pulse_csv, refused, scene
from tests.redis_server import RedisServer
from tests.system import System, eventually

BODY = pulse_csv(scene(1, seconds=0.1)[0])


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with RedisServer(folder) as redis, System(folder, redis_url=redis.url) as system:
        system.add_edge("north")
        edges = [system.addresses[name] for name in ("edge", "north")]
        system.configure("gateway", edge=",".join(edges))
        second_url = system.add_gateway("second", edge=",".join(reversed(edges)))
        system.launch(*system.children)
        with client(system.url, system.token) as first, client(second_url, system.token) as second:
            yield system, first, second


def edge_of(api, answer):
    path = f"/v1/trains/{answer['trains'][0]['id']}"
    eventually(lambda: api.get(path).is_success)
    return ok(api.get(path))["train"]["edge"]


def test_a_receiver_and_a_key_have_the_same_edge_at_both_gateways(fleet):
    _, first, second = fleet
    used = set()
    for number in range(24):
        path, key = f"/v1/pulses?receiver=rx{number}", {"Idempotency-Key": str(number)}
        answers = [ok(api.post(path, content=BODY)) for api in (first, second)]
        assert answers[0]["stream"] == answers[1]["stream"]
        used.add(edge_of(first, answers[0]))
        once, again = (
            ok(api.post("/v1/pulses", content=BODY, headers=key)) for api in (first, second)
        )
        assert once == again
    assert used == {"local", "north"}


def test_both_gateways_show_the_same_events_from_redis(fleet):
    system, first, second = fleet
    ok(first.post("/v1/gallery/one?train=largest", content=BODY))
    ok(second.patch("/v1/gallery/one", json={"name": "two"}))

    def until_the_rename(api):
        with RestClient(str(api.base_url), system.token) as gateway:
            return list(takewhile(lambda event: event["kind"] != "rename", gateway.events("0")))

    seen = until_the_rename(first)
    assert {"label", "model", "edge"} <= {event["kind"] for event in seen}
    system.kill("trainer")  # So that these can only come from Redis.
    assert until_the_rename(second) == seen
    assert "trainer" in refused(first.get("/v1/trains"), 503)
    assert "two" in {
        train["label"] for train in ok(first.post("/v1/pulses", content=BODY))["trains"]
    }
    system.launch("trainer")


def test_with_an_edge_away_only_its_receivers_are_refused(fleet):
    system, first, _ = fleet

    def statuses(paths):
        return {first.post(path, content=BODY).status_code for path in paths}

    system.kill("north")
    eventually(lambda: statuses(["/v1/pulses"] * 4) == {200})
    assert statuses(f"/v1/pulses?receiver=rx{number}" for number in range(24)) == {200, 503}
    assert first.get("/readyz").status_code == 200
    system.kill("edge")
    eventually(lambda: first.get("/readyz").status_code == 503)
    assert first.get("/healthz").status_code == 200
    system.launch("north")
    eventually(lambda: statuses(["/v1/pulses"]) == {200})

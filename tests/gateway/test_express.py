"""Small feature requests as bytes on a connection, since they are answered without ASGI."""

import json
import re
import socket
import threading
import time
from contextlib import contextmanager

import httpx
import pytest

from pulseid.formats.write import feature_columns, table_frame
from pulseid.runtime.site import open_site
from pulseid.runtime.tokens import Role
from pulseid.sim.cast import KNOWN
from pulseid.sim.catalogue import simulate_catalogue
from tests.gateway.support import client, ok, refused
from tests.system import eventually

FRAME = table_frame(feature_columns(simulate_catalogue(KNOWN, 2000, 8)[0]))
ROWS = json.loads(FRAME.write_json())
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


def request(token, rows, query="", more=""):
    body = json.dumps({"rows": rows})
    head = f"POST /v1/features{query} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
    return f"{head}{more}Content-Length: {len(body)}\r\n\r\n{body}".encode()


@contextmanager
def connected(url):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=120) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with link.makefile("rb") as replies:
            yield link, replies


def reply(replies):
    status = int(replies.readline().split()[1])
    headers = dict(line.strip().split(b": ", 1) for line in iter(replies.readline, b"\r\n"))
    assert headers.pop(b"date")
    return status, headers, replies.read(int(headers[b"content-length"]))


def best(replies):
    status, _, body = reply(replies)
    assert status == 200, body
    return json.loads(body)["best_match"]


@pytest.fixture(scope="module")
def names(system):
    with client(system.url, system.token) as api:
        return ok(api.post("/v1/features", content=FRAME.write_csv()))["best_match"]


def test_the_reply_is_the_one_that_the_route_gives(system):
    with connected(system.url) as (link, replies):
        link.sendall(asked := request(system.token, ROWS[:3]))
        direct = reply(replies)
        link.sendall(HEALTH)
        assert reply(replies)[0] == 200
        link.sendall(asked)
        assert reply(replies) == direct
    assert direct[1][b"cache-control"] == b"no-store"


@pytest.mark.parametrize("piece", [1, 97, 1000, 1 << 20])
def test_requests_sent_ahead_in_any_pieces_are_answered_in_order(system, names, piece):
    asked = [request(system.token, ROWS[k : k + 2]) for k in range(6)]
    asked[3] = request(system.token, [ROWS[3] | {"pw_min_us": "x"}])
    data = b"".join(asked)
    with connected(system.url) as (link, replies):
        link.sendall(data[: (head := data.index(b"{"))])
        for start in range(head, len(data), piece):
            link.sendall(data[start : start + piece])
        assert [best(replies) for _ in range(3)] == [names[k : k + 2] for k in range(3)]
        assert b"Row 1, column pw_min_us" in reply(replies)[2]
        assert [best(replies) for _ in range(2)] == [names[k : k + 2] for k in (4, 5)]


def test_a_caller_that_reads_late_gets_every_answer(system, names):
    count, asked = 300, request(system.token, FRAME[:1000].to_dict(as_series=False))
    assert len(asked) < 1 << 18
    with connected(system.url) as (link, replies):
        (sender := threading.Thread(target=link.sendall, args=(asked * count,))).start()
        time.sleep(1.5)
        assert all(best(replies) == names[:1000] for _ in range(count))
        sender.join()


def test_each_request_is_stored_once_and_counted(system, api):
    def counted():
        line = r'pulseid_http_requests_total\{route="identify_features",status="200"\} (\S+)'
        return sum(map(float, re.findall(line, api.get("/metrics").text)))

    def stored():
        found = ok(api.get("/v1/trains?site=express&limit=1000"))["trains"]
        return sum(train["sightings"] for train in found)

    before, untidy = counted(), [ROWS[0] | {"rf_type": ROWS[0]["rf_type"].upper()}]
    with connected(system.url) as (link, replies):
        for rows in (ROWS[:2], ROWS[2:5], untidy, ROWS[5:9]):
            link.sendall(request(system.token, rows, "?site=express"))
            assert len(best(replies)) == len(rows)
    assert counted() == before + 4
    assert eventually(lambda: stored() >= 10 and stored()) == 10


def test_a_credential_is_checked_on_every_request(system):
    token = (system.issue(Role.RECEIVER, "quick") / "token").read_text().strip()
    edge = (system.issue(Role.EDGE, "not a receiver") / "token").read_text().strip()
    for given, query, status in [("", "", 401), (edge, "", 403), (token, "?receiver=other", 403)]:
        with connected(system.url) as (link, replies):
            link.sendall(request(token, ROWS[:1]) + request(given, ROWS[:1], query))
            assert [reply(replies)[0] for _ in range(2)] == [200, status]
    with connected(system.url) as (link, replies):

        def status_now():
            link.sendall(request(token, ROWS[:1], "?receiver=quick"))
            return reply(replies)[0]

        assert status_now() == 200
        with open_site(system.data_dir) as site:
            site.revoke("quick")
        eventually(lambda: status_now() == 401)


@pytest.mark.parametrize(
    ("query", "more"),
    [
        ("?sight=a", ""),
        ("?site=%00", ""),
        ("?ppm=1e9", ""),
        ("", "Content-Length: 5\r\n"),
        ("", "Transfer-Encoding: chunked\r\n"),
        ("", "Bad Name: 1\r\n"),
    ],
)
def test_a_malformed_request_is_refused(system, query, more):
    with connected(system.url) as (link, replies):
        link.sendall(request(system.token, ROWS[:1], query, more))
        assert reply(replies)[0] == 400


def test_a_key_counts_once(system):
    with client(system.url, system.token) as api:
        api.headers["Idempotency-Key"] = "express"
        ok(api.post("/v1/features", json={"rows": ROWS[:1]}))
        assert "different request" in refused(
            api.post("/v1/features", json={"rows": ROWS[1:2]}), 409
        )


def test_a_gateway_that_stops_answers_the_request_that_has_begun(system, names):
    url = system.add_gateway("stopping")
    system.launch("stopping")
    asked = request(system.token, ROWS[:1])
    with connected(url) as (link, replies), connected(url) as (idle, _):
        link.sendall(asked + asked[:-9])
        assert best(replies) == names[:1]
        system.children["stopping"].process.terminate()
        assert idle.recv(1) == b""
        link.sendall(asked[-9:])
        assert best(replies) == names[:1]
        assert replies.read() == b""
    assert system.terminate("stopping") == 0
    del system.children["stopping"]

import re
import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import psutil
import pytest
from fastapi.routing import iter_route_contexts

from pulseid.core import limits
from pulseid.core.errors import InputError, UnavailableError
from pulseid.gateway.app import create_app
from pulseid.runtime.site import open_site
from pulseid.runtime.tokens import Role
from pulseid.wire.rest import RestClient
from tests.gateway.support import client, ok, pulse_csv, refused, scene
from tests.system import eventually

PUBLIC = {("GET", "/"), ("GET", "/healthz"), ("GET", "/readyz")}
IDENTIFYING = {("POST", f"/v1/{name}") for name in ("pulses", "features", "recordings", "files")}


def calls():
    """Every method of every route that the application has."""
    app = create_app(SimpleNamespace(credentials=None))
    return {
        (method, re.sub(r"\{.*?\}", "1", route.path))
        for route in iter_route_contexts(app.routes)
        for method in getattr(route, "methods", None) or ["POST"]
        if method != "HEAD"
    }


def token_of(system, role, name):
    return (system.issue(role, name) / "token").read_text().strip()


@contextmanager
def announced(system, size, token=None, path="/v1/pulses"):
    """A request whose headers have been sent, and none of its body. No size means chunked."""
    length = f"Content-Length: {size}" if size else "Transfer-Encoding: chunked"
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token or system.token}\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(system.url).port), timeout=120) as link:
        link.sendall(f"{head}{length}\r\n\r\n".encode())
        yield link


@contextmanager
def memory_cap(system, more_bytes):
    """Fail if the gateway's resident memory grows by more than this during the block."""
    process, done = psutil.Process(system.pid("gateway")), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        yield
    finally:
        done.set()
    assert max(sizes) - sizes[0] < more_bytes


def metric(api, name):
    return float(re.search(rf"^{re.escape(name)} (.*)$", api.get("/metrics").text, re.M)[1])


def test_every_route_but_health_and_the_shell_needs_the_right_credential(system):
    found = calls()
    assert found > PUBLIC | IDENTIFYING | {("GET", "/openapi.json"), ("GET", "/metrics")}
    callers = [
        (None, 401, set()),
        ("wrong", 401, set()),
        (system.token[:-4] + "AAAA", 401, set()),
        (token_of(system, Role.EDGE, "lesser-edge"), 403, set()),
        (token_of(system, Role.RECEIVER, "lesser-receiver"), 403, IDENTIFYING),
    ]
    for token, status, allowed in callers:
        with client(system.url, token) as caller:
            for method, path in found:
                expected = 200 if (method, path) in PUBLIC else status
                expected = 400 if (method, path) in allowed else expected
                assert caller.request(method, path).status_code == expected, (method, path, token)


def test_the_public_folder_holds_only_the_console(system):
    with client(system.url, None) as stranger:
        assert (
            stranger.get("/console/main.js").headers["content-type"].startswith("text/javascript")
        )
        for path in ("%2e%2e/app.py", "%2e%2e/v1/gallery", "a%00b", "x" * 5000):
            assert stranger.get(f"/console/{path}").status_code == 404
        assert stranger.get("/v1/models").headers["www-authenticate"] == "Bearer"
        assert "default-src 'none'" in stranger.get("/").headers["content-security-policy"]


def test_a_receivers_credential_speaks_for_itself_alone_until_it_is_revoked(system):
    body = pulse_csv(scene(1)[0])
    with client(system.url, token_of(system, Role.RECEIVER, "mast")) as mast:
        assert ok(mast.post("/v1/pulses?receiver=mast", content=body))["trains"]
        assert "'mast'" in refused(mast.post("/v1/pulses?receiver=other", content=body), 403)
        with open_site(system.data_dir) as site:
            site.revoke("mast")
        eventually(lambda: mast.post("/v1/pulses").status_code == 401)


def test_revoking_a_credential_ends_its_event_stream(system):
    with (
        client(system.url, token_of(system, Role.OPERATOR, "leaver")) as leaver,
        leaver.stream("GET", "/v1/events") as events,
    ):
        assert events.status_code == 200
        with open_site(system.data_dir) as site:
            site.revoke("leaver")
        events.read()
        assert "revoked" in refused(leaver.get("/v1/events"), 401)


def test_a_body_is_refused_before_it_is_sent(system):
    for size, token, path, status in [
        (limits.BODY_BYTES + 1, None, "/v1/pulses", b"413"),
        (limits.MODEL_BYTES + 1, None, "/v1/models", b"413"),
        (limits.BODY_BYTES, "wrong", "/v1/pulses", b"401"),
    ]:
        with announced(system, size, token, path) as link:
            assert link.recv(100).split()[1] == status


def test_large_bodies_share_a_bounded_memory_while_small_ones_are_answered(system, api):
    piece = b"%x\r\n%s\r\n" % (limits.MIB, bytes(limits.MIB))
    with ExitStack() as stack:
        links = [stack.enter_context(announced(system, None)) for _ in range(2)]
        for link in links:
            for _ in range(limits.BODY_BYTES // limits.MIB):
                link.sendall(piece)
        eventually(lambda: metric(api, "pulseid_http_body_bytes") == 2 * limits.BODY_BYTES)
        with announced(system, 8 * limits.MIB) as third:
            assert third.recv(100).split()[1] == b"429"
        assert ok(api.post("/v1/pulses", content=pulse_csv(scene(1)[0])))["trains"]
        links[0].sendall(piece)
        assert links[0].recv(100).split()[1] == b"413"
    eventually(lambda: metric(api, "pulseid_http_body_bytes") == 0)


def test_too_many_rows_are_refused_without_being_parsed(system, api):
    rows = limits.REQUEST_ROWS + 1
    for body in (
        b"toa_us,rf_mhz,pw_us\n" + b"1,1,1\n" * rows,
        b'{"pulses": [' + b"{}," * (rows + 10_000) + b"{}]}",
        b'{"pulses": {"toa_us": [' + b"1," * 10 * rows + b"1]}}",
    ):
        with memory_cap(system, len(body) + 300 * limits.MIB):
            assert "limit" in refused(api.post("/v1/pulses", content=body), 413)
    assert "small" in refused(api.post("/v1/jobs", content=bytes(100_000)), 413)


def test_a_refused_body_is_not_kept(system, api):
    body = b"," * (64 * limits.MIB)
    with memory_cap(system, 3 * len(body)):
        for _ in range(6):
            refused(api.post("/v1/pulses", content=body), 413)


def test_metrics_count_calls_by_route_and_status(api):
    name = 'pulseid_http_requests_total{route="show_model",status="404"}'
    api.get("/v1/models/9998")
    before = metric(api, name)
    api.get("/v1/models/9999")
    assert metric(api, name) == before + 1
    assert "9999" not in "".join(re.findall(r"\{.*\}", api.get("/metrics").text))


def test_off_loopback_it_speaks_only_tls(system):
    url = system.add_gateway("outer", host="0.0.0.0").replace("http:", "https:")
    system.launch("outer", wait=False)
    authority = system.data_dir / "authority.pem"
    eventually(lambda: "listening" in system.logs("outer"))
    with RestClient(url, system.token, authority) as trusting:
        assert trusting.get("/healthz") == {"status": "ok"}
    for doubting in (RestClient(url, system.token), RestClient(f"http{url[5:]}", system.token)):
        with doubting, pytest.raises(UnavailableError):
            doubting.get("/healthz")
    trust = ssl.create_default_context(cafile=authority)
    with (
        httpx.Client(
            verify=trust, headers={"Authorization": f"Bearer {system.token}"}, trust_env=False
        ) as own,
        own.stream("GET", f"{url}/v1/events") as events,
    ):
        system.children["outer"].process.terminate()
        assert events.read().strip(b":\n") == b""  # A whole, empty stream: it was not cut.
    assert system.terminate("outer") == 0
    assert system.token not in system.logs("outer") + system.logs("gateway")


def test_the_client_never_sends_a_token_in_the_clear():
    with pytest.raises(InputError, match="in the clear"):
        RestClient("http://hub.invalid:8000", "secret")

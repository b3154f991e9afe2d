import json
import logging
import ssl

import httpx
import pytest

from pulseid.core.errors import InputError
from pulseid.runtime.addresses import Address, parse_address
from pulseid.runtime.credentials import credentials_for
from pulseid.runtime.logs import JsonFormatter
from pulseid.runtime.metrics import metrics_server
from pulseid.runtime.processes import free_port
from pulseid.runtime.settings import ServiceSettings, load_settings


def test_an_option_beats_the_environment_and_a_bad_one_is_named(monkeypatch):
    monkeypatch.setenv("PULSEID_REGISTRY", "env:1")
    monkeypatch.setenv("PULSEID_TRAINER", "env:2")
    monkeypatch.setenv("PULSEID_TOKEN", "sesame")
    settings = load_settings(ServiceSettings, registry="option:1", trainer=None)
    assert (settings.registry, settings.trainer) == ("option:1", "env:2")
    assert "sesame" not in repr(settings)
    with pytest.raises(InputError, match=r"--log-level \(PULSEID_LOG_LEVEL\)"):
        load_settings(ServiceSettings, log_level="loud")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("127.0.0.1:1", Address("127.0.0.1", 1, False)),
        ("localhost:1", Address("localhost", 1, False)),
        ("[::1]:1", Address("::1", 1, False)),
        ("tls://127.0.0.1:1", Address("127.0.0.1", 1, True)),
        ("0.0.0.0:1", Address("0.0.0.0", 1, True)),
        ("[::]:1", Address("::", 1, True)),
        ("localhost.test:1", Address("localhost.test", 1, True)),
        ("127.0.0.1.test:1", Address("127.0.0.1.test", 1, True)),
    ],
)
def test_only_loopback_goes_without_tls(text, expected):
    assert parse_address(text) == expected


@pytest.mark.parametrize("text", ["", "hub", ":1", "hub:x", "hub:70000", "http://hub:1", "a@hub:1"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(InputError, match="host:port"):
        parse_address(text)


def test_a_name_cannot_forge_a_log_line():
    name = 'x"\n{"level": "error"}\x1b[0m'
    record = logging.makeLogRecord(
        {"msg": "saw %s", "args": (name,), "levelname": "INFO", "by": name}
    )
    text = JsonFormatter("edge").format(record)
    line = json.loads(text)
    assert text.isprintable()
    assert (line["message"], line["by"], line["level"]) == (f"saw {name}", name, "info")


@pytest.mark.parametrize(("prefix", "scheme"), [("", "http"), ("tls://", "https")])
def test_metrics_are_for_operators(tmp_path, prefix, scheme):
    address = f"127.0.0.1:{free_port()}"
    settings = ServiceSettings(data_dir=tmp_path, metrics_listen=prefix + address)
    own, edge = credentials_for(settings, "registry"), credentials_for(settings, "edge")
    trust = ssl.create_default_context(cafile=own.authority)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    with metrics_server(settings, own), httpx.Client(verify=trust, trust_env=False) as client:
        replies = [
            client.get(
                f"{scheme}://{address}/metrics",
                headers=token and {"Authorization": f"Bearer {token}"},
            )
            for token in (None, "wrong", edge.token, own.token)
        ]
    assert [reply.status_code for reply in replies] == [401, 401, 403, 200]
    assert ["python_info" in reply.text for reply in replies] == [False, False, False, True]

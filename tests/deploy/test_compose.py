"""What the compose files and the Dockerfile promise, as far as it shows without building them."""

import re

import pytest

from pulseid.edge.settings import EdgeSettings
from pulseid.gateway.settings import GatewaySettings
from pulseid.runtime.settings import ServiceSettings
from pulseid.trainer.settings import TrainerSettings
from tests.deploy import files
from tests.deploy.files import DEMO, EDGE, ROOT, SITE, arguments, resolved, written

SERVICES = written(*DEMO)["services"]
EVERY_SERVICE = SERVICES | written(*EDGE)["services"]
SETTINGS = {
    "registry": ServiceSettings,
    "trainer": TrainerSettings,
    "gateway": GatewaySettings,
    "edge": EdgeSettings,
}


@pytest.fixture(scope="module")
def compose():
    if not files.compose_command():
        pytest.skip("Docker Compose is not installed")


def target(name):
    return EVERY_SERVICE[name]["build"]["target"]


def mounts(name):
    """{path: (volume, options)}"""
    parts = (mount.split(":") for mount in EVERY_SERVICE[name]["volumes"])
    return {path: (volume, options) for volume, path, *options in parts}


def environment(name):
    pairs = (pair for line in arguments(target(name), "ENV") for pair in line.split())
    return dict(pair.split("=", 1) for pair in pairs) | EVERY_SERVICE[name].get("environment", {})


def published(project):
    return {
        name: f"{port['host_ip']}:{port['published']}"
        for name, service in project["services"].items()
        for port in service.get("ports", ())
    }


@pytest.mark.parametrize("name", EVERY_SERVICE)
def test_no_service_has_privileges(name):
    assert arguments(target(name), "USER")[-1] == "10001:10001"
    assert EVERY_SERVICE[name]["cap_drop"] == ["ALL"]
    assert not {"user", "privileged", "cap_add"} & set(EVERY_SERVICE[name])


@pytest.mark.parametrize("name", EVERY_SERVICE)
def test_every_mount_point_belongs_to_the_user(name):
    """Or else Docker would make the volume root's, and the first start would fail."""
    runs = " && ".join(arguments(target(name), "RUN"))
    made = " ".join(re.findall(r"install -d -o pulseid -g pulseid -m 700 ([^&]+)", runs)).split()
    assert set(mounts(name)) <= {path if path[0] == "/" else f"/data/{path}" for path in made}


def test_each_service_sees_only_its_own_credentials_and_data():
    issued = {volume: path for path, (volume, _) in mounts("site").items()}
    taken = [volume for volume, path in issued.items() if path == "/data"]
    for name in SERVICES.keys() - {"site"}:
        volume, options = mounts(name)["/credentials"]
        assert options == ["ro"]
        assert issued[volume] == f"/data/credentials/{'demo' if name == 'receiver' else name}"
        taken += [volume for volume, _ in mounts(name).values()]
    assert sorted(taken) == sorted(written(*DEMO)["volumes"])


def test_services_wait_only_for_what_can_be_checked():
    for service in SERVICES.values():
        for other, need in service.get("depends_on", {}).items():
            if need["condition"] == "service_healthy":
                assert arguments(target(other), "HEALTHCHECK")
            else:
                assert SERVICES[other]["restart"] == "no"


@pytest.mark.parametrize("name", [name for name in EVERY_SERVICE if target(name) in SETTINGS])
def test_every_setting_exists(name):
    """A misspelt variable would be ignored without a word."""
    known = {f"PULSEID_{field.upper()}" for field in SETTINGS[target(name)].model_fields}
    assert {key for key in environment(name) if key.startswith("PULSEID_")} <= known


def test_every_address_is_listened_on():
    ports = {name: environment(name).get("PULSEID_LISTEN", "")[-4:] for name in SERVICES}
    ports["gateway"] = environment("gateway")["PULSEID_PORT"]
    text = (ROOT / DEMO[0]).read_text()
    dialled = set(re.findall(r"\b([a-z][\w-]*):(\d{4})\b", text))
    assert {name for name, _ in dialled} == {"registry", "trainer", "gateway", "edge-1", "edge-2"}
    assert dialled <= set(ports.items())


def test_only_the_trainer_installs_tensorflow():
    stages = {name: " ".join(arguments(name, "RUN")) for name in map(target, EVERY_SERVICE)}
    extras = {name: re.findall(r"/src\[(.*?)\]", runs) for name, runs in stages.items()}
    assert {name: found for name, found in extras.items() if found} == {
        "gateway": ["server"],
        "trainer": ["server", "train"],
    }


def test_every_library_is_pinned():
    installs = re.findall(r"pip install (\S+)", (ROOT / "deploy/Dockerfile").read_text())
    assert set(installs) == {"--constraint", "--no-deps"}


def test_a_build_sees_just_what_it_copies():
    everything, *rules = re.findall(r"(?m)^[^#\n].*", (ROOT / ".dockerignore").read_text())
    copies = {line for stage in files.stages() for line in arguments(stage, "COPY")}
    words = {word for line in copies if "--from" not in line for word in line.split()[:-1]}
    sources = {word for word in words if not word.startswith("--")}
    assert everything == "*"
    assert {rule[1:] for rule in rules if rule[0] == "!"} == sources
    assert all((ROOT / source).exists() for source in sources)


def test_the_demo_publishes_the_gateway_and_one_edge_on_loopback():
    ports = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert ports.keys() == {"gateway", "edge-1"}
    assert all(port.startswith("127.0.0.1:") for (port,) in ports.values())


def test_the_demo_needs_no_setting(compose):
    demo = resolved(DEMO)
    assert published(demo) == {"gateway": "127.0.0.1:8000", "edge-1": "127.0.0.1:7403"}
    notice = demo["services"]["receiver"]["environment"]["PULSEID_DEMO_NOTICE"]
    assert "https://localhost:8000" in notice


def test_a_real_site_has_nothing_of_the_demo(compose):
    demo, site = resolved(DEMO), resolved(SITE)
    assert site["services"].keys() == demo["services"].keys() - {"receiver"}
    assert not any("demo" in word for word in site["services"]["site"]["command"])
    volumes = [{volume["name"] for volume in each["volumes"].values()} for each in (demo, site)]
    assert not set.intersection(*volumes)
    trainer = site["services"]["trainer"]["environment"]
    assert trainer["PULSEID_RETRAIN_AFTER"] == trainer["PULSEID_RETAIN_GB"] == ""


def test_a_real_site_leaves_loopback_only_when_told(compose):
    ports = {"registry": 7401, "trainer": 7402, "edge-1": 7403, "gateway": 8000}
    assert published(resolved(SITE)) == {name: f"127.0.0.1:{n}" for name, n in ports.items()}
    site = resolved(SITE, PULSEID_HUB_IP="192.0.2.10")
    assert published(site) == {name: f"192.0.2.10:{n}" for name, n in ports.items()}
    assert "127.0.0.1" not in str(site["services"])
    assert "--host=192.0.2.10" in site["services"]["site"]["command"]


def test_a_remote_edge_dials_the_ports_that_the_site_publishes(compose):
    ports = published(resolved(SITE, PULSEID_HUB_IP="192.0.2.10"))
    edge = resolved(EDGE, PULSEID_HUB="192.0.2.10")
    dials = edge["services"]["edge"]["environment"]
    assert dials == {"PULSEID_REGISTRY": ports["registry"], "PULSEID_TRAINER": ports["trainer"]}
    assert published(edge) == {"edge": "127.0.0.1:7403"}

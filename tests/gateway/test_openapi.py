import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest

from pulseid.gateway.app import create_app
from pulseid.sim.cast import STRANGER
from tests.gateway.support import client, ok, pulse_csv, scene
from tests.system import System, eventually

DESCRIPTION = create_app(SimpleNamespace(credentials=None)).openapi()
OPERATIONS = {
    operation["operationId"]: (method.upper(), path, operation)
    for path, methods in DESCRIPTION["paths"].items()
    for method, operation in methods.items()
}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory, model_file):
    """A system of its own, which these tests leave in any state."""
    with System(tmp_path_factory.mktemp("scratch"), model_file, retrain_after=0) as system:
        system.start()
        yield system


def test_every_example_works_and_its_answer_fits_the_description(scratch):
    with client(scratch.url, scratch.token) as api:
        assert ok(api.get("/openapi.json")) == json.loads(json.dumps(DESCRIPTION))
        # Retraining needs something new to learn.
        ok(api.post("/v1/gallery/new", content=pulse_csv(scene(1, [STRANGER], stray=0)[0])))
        ran = set()
        # Labelling comes while the example's train is still unknown, and renaming after enrolling.
        order = ["identify_pulses", "label_candidate", "label_train", "enroll", "rename_emitter"]
        for name in dict.fromkeys([*order, *OPERATIONS]):
            method, path, operation = OPERATIONS[name]
            for media, content in operation.get("requestBody", {}).get("content", {}).items():
                for example in content.get("examples", {}).values():
                    value = example["value"]
                    reply = api.request(
                        method,
                        filled(api, path, operation),
                        content=value if isinstance(value, str) else json.dumps(value),
                        headers={"Content-Type": media},
                    )
                    answer = ok(reply)
                    described = operation["responses"][str(reply.status_code)]["content"]
                    jsonschema.validate(answer, described["application/json"]["schema"])
                    assert answer.get("trains", True)
                    ran.add(name)
        api.post(f"/v1/jobs/{ok(api.get('/v1/jobs'))['jobs'][0]['id']}/cancel")
    with_body = {name for name, (*_, about) in OPERATIONS.items() if "requestBody" in about}
    assert with_body - ran == {"identify_recording", "publish_model"}  # Their bodies are binary.


def filled(api, path, operation):
    """The path, with each parameter's example, or the first id that the list gives."""
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "path" and "examples" in parameter["schema"]:
            path = path.replace(f"{{{parameter['name']}}}", str(parameter["schema"]["examples"][0]))
    if "{id}" in path:
        kind = path.split("/")[2]
        path = path.replace("{id}", eventually(lambda: ok(api.get(f"/v1/{kind}"))[kind])[0]["id"])
    return path


@pytest.mark.parametrize("examples", [6, pytest.param(150, marks=pytest.mark.slow)])
def test_schemathesis_finds_no_server_error(scratch, tmp_path, examples):
    options = {
        "--header": f"Authorization: Bearer {scratch.token}",
        "--checks": "not_a_server_error,response_schema_conformance,content_type_conformance",
        "--phases": "fuzzing" if examples < 100 else "examples,coverage,fuzzing",
        "--max-examples": examples,
        "--seed": 1,
        "--request-timeout": 300,
        "--suppress-health-check": "all",
        # One never ends, and the other trains a network.
        "--exclude-operation-id-regex": "^(follow|start_job)$",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{scratch.url}/openapi.json"]
    run = subprocess.run(
        [*command, *(f"{name}={value}" for name, value in options.items())],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr + scratch.logs("gateway")[-3000:]
    assert f"Tested: {len(OPERATIONS) - 2}" in run.stdout


def test_the_manual_lists_every_route():
    manual = (Path(__file__).parents[2] / "docs" / "rest.md").read_text()
    listed = set(re.findall(r"^\| `([A-Z]+) (/[^`?]*)", manual, re.M))
    assert listed == {(method, path) for method, path, _ in OPERATIONS.values()}

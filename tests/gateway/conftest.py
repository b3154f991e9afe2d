from dataclasses import replace

import pytest

from pulseid.core.features import Category
from pulseid.core.pulses import Pulses
from pulseid.formats.sources import PulseList
from pulseid.learn.models import train_model
from pulseid.model.file import Model
from pulseid.sim.cast import KNOWN
from tests.gateway.support import client, labels_undone, scene
from tests.system import System


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """RIR-DA, trained on the demo's known emitters."""
    looks = [scene(100 + look, KNOWN, drift=True, start_ns=look * 10**10) for look in range(24)]
    pulses, labels = zip(*looks, strict=True)
    survey = PulseList(Pulses.concatenate(pulses), Category.concatenate(labels))
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    train_model(Model.starter(), [survey]).save(path)
    return path


@pytest.fixture(scope="package")
def system(tmp_path_factory, model_file):
    """One system for all of these tests. Each leaves its model and gallery as it found them."""
    with System(tmp_path_factory.mktemp("system"), model_file, retrain_after=0) as running:
        running.start()
        yield running


@pytest.fixture
def api(system):
    with client(system.url, system.token) as operator:
        yield operator


@pytest.fixture
def undoing(api):
    with labels_undone(api):
        yield


@pytest.fixture
def other_weights(api, model_file):
    """A model file that lacks the first emitter. The weights now live come back afterwards."""
    before = api.get("/v1/status").json()["weights_version"]
    model = Model.load(model_file)
    yield replace(model, classifier=model.classifier.without(KNOWN[0].name)).to_bytes()
    api.post(f"/v1/models/{before}/promote").raise_for_status()
    api.post("/v1/rollout/release").raise_for_status()

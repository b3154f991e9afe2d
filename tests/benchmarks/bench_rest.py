"""REST under wrk, beside MLServer with ONNX Runtime, and beside HDBSCAN.

pulseid's side is the whole system: a token is checked, named columns are parsed and encoded, the
unknown rule is applied, results are synced to disk, and the trainer stores them meanwhile. The peer
takes the same named columns and answers with the same names, but runs only a network of the same
widths. For one row it is timed with and without adaptive batching, and the better figure counts.
A second pair of rows gives the peer an easier job still: a bare tensor in, class numbers out.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from itertools import product
from pathlib import Path

import httpx
import numpy as np
from onnx import TensorProto, helper, numpy_helper, save_model
from sklearn.cluster import HDBSCAN
from sklearn.preprocessing import scale

from pulseid.core.features import STANDARD_CATEGORIES, STANDARD_NUMBERS
from pulseid.formats.sources import FeatureRows
from pulseid.formats.write import pulse_columns, write_csv
from pulseid.learn.models import train_model
from pulseid.model.file import Model
from pulseid.runtime.processes import free_port
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.scene import simulate_scene
from pulseid.wire.channel import open_sync_channel
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.edge_pb2_grpc import EdgeStub
from tests.benchmarks.harness import Row
from tests.system import System, eventually

PEER_HOME = Path(__file__).parents[2] / "build" / "mlserver"
PEER_PACKAGES = [
    "mlserver==1.7.1",
    "onnxruntime",
    "httptools",
    # MLServer needs these from one release, which pip does not always find by itself.
    "opentelemetry-instrumentation-fastapi==0.67b1",
    "opentelemetry-instrumentation-grpc==0.67b1",
    "opentelemetry-exporter-otlp-proto-grpc==1.46.1",
]
SEED = 41
EMITTERS = invent_emitters(96, SEED)
SIZES = (1, 1000)
BODIES = 32
ROUNDS, LOAD_S = 6, 2
SCRIPT = """
local requests, turn = {}, 0
function init(args)
  for body in io.lines(args[1]) do requests[#requests + 1] = wrk.format("POST", nil, nil, body) end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""


def run():
    if shutil.which("wrk") is None:
        raise SystemExit("The REST benchmark needs wrk on PATH.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = train_model(
            Model.starter(), [FeatureRows(*simulate_catalogue(EMITTERS, 20_000, SEED))]
        )
        model.save(folder / "model")
        table = simulate_catalogue(EMITTERS, BODIES * max(SIZES), SEED + 1)[0]
        tables = {size: [table[k * size : (k + 1) * size] for k in range(BODIES)] for size in SIZES}
        scenes = [scene(SEED + 2 + k) for k in range(8)]

        with (
            peer(folder, model) as url,
            System(folder, folder / "model", retrain_after=0) as system,
        ):
            system.start()
            post_s = time_scenes(system, scenes)
            rates = {size: alternate(folder, system, url, tables[size]) for size in SIZES}

    for size, work, unit in [
        (1, "POST /v1/features, 1 row, 8 connections", "requests/s"),
        (1000, "POST /v1/features, 1,000 rows as JSON columns", "rows/s"),
    ]:
        ours, stored, same, bare = (size * rates[size][k] for k in ("ours", "stored", *PEER_BODIES))
        name = "MLServer with ONNX Runtime"
        yield Row(work, ours, unit, "2x", ours >= 2 * same, name, same, True)
        yield Row(work, ours, unit, "", None, "the same, given a bare tensor", bare, True)
        if size > 1:
            yield Row(
                f"{work}, until the trainer has them", stored, unit, "", None, name, same, True
            )
    cluster_s = time_hdbscan(scenes[0])
    work = "POST /v1/pulses, CSV of 60,000 pulses"
    yield Row(
        work, post_s * 1e3, "ms", "100x", cluster_s >= 100 * post_s, "HDBSCAN", cluster_s * 1e3
    )


def scene(seed):
    return simulate_scene(EMITTERS[:40], 2.0, seed)[0][:60_000]


def columns_body(table):
    numbers = {name: values.round(3).tolist() for name, values in table.numbers.items()}
    return {"rows": numbers | {name: column.tolist() for name, column in table.categories.items()}}


def named_inputs_body(table):
    return {
        "inputs": [
            {
                "name": name,
                "datatype": "FP32" if name in table.numbers else "BYTES",
                "shape": [len(values), 1],
                "data": values,
            }
            for name, values in columns_body(table)["rows"].items()
        ]
    }


def tensor_body(table):
    rows = np.concatenate(table.standard_arrays()).T.round(3)
    tensor = {
        "name": "rows",
        "datatype": "FP32",
        "shape": rows.shape,
        "data": rows.ravel().tolist(),
    }
    return {"inputs": [tensor]}


PEER_BODIES = {"Columns": named_inputs_body, "Tensor": tensor_body}


def alternate(folder, system, peer_url, tables):
    """Mean requests a second of each server. They take turns, since the machine's speed drifts.

    The peer waits until the trainer has stored all of pulseid's results; `stored` counts that wait.
    """
    loads = {("ours", ""): (f"{system.url}/v1/features", columns_body, system.token)}
    for runtime, suffix in product(PEER_BODIES, ["", "-batched"] if len(tables[0]) == 1 else [""]):
        loads[runtime, suffix] = f"{peer_url}/{runtime}{suffix}/infer", PEER_BODIES[runtime], "none"
    rates = defaultdict(list)
    with closing(open_sync_channel(system.addresses["edge"], system.token)) as channel:
        for _, (name, (url, body, token)) in product(range(1 + ROUNDS), loads.items()):
            rates[name].append(rate := load(folder, url, map(body, tables), token))
            if name[0] == "ours":
                start = time.perf_counter()
                eventually(lambda: not EdgeStub(channel).Status(Empty()).backlog_records)
                rates["stored", ""].append(rate * LOAD_S / (LOAD_S + time.perf_counter() - start))
    best = defaultdict(float)
    for (name, _), each in rates.items():
        best[name] = max(best[name], np.mean(each[1:]))  # The first round warms up.
    return best


def load(folder, url, bodies, token):
    """Requests a second over 8 connections. All must succeed."""
    lines = (json.dumps(body, separators=(",", ":")) + "\n" for body in bodies)
    (folder / "bodies").write_text("".join(lines))
    (folder / "post.lua").write_text(SCRIPT)
    headers = ["-H", "Content-Type: application/json", "-H", f"Authorization: Bearer {token}"]
    command = ["wrk", "-t1", "-c8", f"-d{LOAD_S}s", "--timeout=30s", "-s", "post.lua", *headers]
    output = subprocess.check_output([*command, url, "--", "bodies"], cwd=folder, text=True)
    assert "Non-2xx" not in output and "Socket errors" not in output, output
    return float(re.search(r"Requests/sec:\s*(\S+)", output)[1])


def time_scenes(system, scenes):
    """The median time from sending a scene to having its answer."""
    seconds = []
    with httpx.Client(headers={"Authorization": f"Bearer {system.token}"}, trust_env=False) as http:
        for pulses in scenes:
            assert len(pulses) == 60_000
            write_csv(pulse_columns(pulses), body := io.BytesIO())
            start = time.perf_counter()
            reply = http.post(
                f"{system.url}/v1/pulses?pulses=true", content=body.getvalue(), timeout=120
            )
            seconds.append(time.perf_counter() - start)
            assert len(reply.json()["pulse_train"]) == len(pulses)
    return float(np.median(seconds[1:]))


def time_hdbscan(pulses):
    columns = [pulses.rf_hz / 1e9, np.log(pulses.pw_ns), pulses.aoa_deg]
    points = scale(np.column_stack(columns))
    start = time.perf_counter()
    HDBSCAN(min_cluster_size=20, n_jobs=-1, copy=False).fit(points)
    return time.perf_counter() - start


def onnx_network(model):
    """Dense layers of RIR-DA's widths. Their weights do not change the time, so they are random."""
    layers, rng = model.classifier.network.layers, np.random.default_rng(SEED)
    constants = {"pads": np.array([0, 0, 0, layers[0].inputs - 12])}
    nodes, last = [helper.make_node("Pad", ["rows", "pads"], ["x"])], "x"
    for k, layer in enumerate(layers):
        constants[f"w{k}"] = rng.normal(0, 0.1, (layer.inputs, layer.outputs)).astype(np.float32)
        constants[f"b{k}"] = np.zeros(layer.outputs, np.float32)
        nodes.append(helper.make_node("Gemm", [last, f"w{k}", f"b{k}"], [last := f"y{k}"]))
        if layer.relu:
            nodes.append(helper.make_node("Relu", [last], [last := f"r{k}"]))
    nodes += [
        helper.make_node("ArgMax", [last], ["best"], axis=1),
        helper.make_node("Softmax", [last], ["shares"]),
        helper.make_node("ReduceMax", ["shares"], ["confidence"], axes=[1]),
    ]
    column = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "rirda",
        [column("rows", TensorProto.FLOAT, [None, 12])],
        [column("best", TensorProto.INT64, None), column("confidence", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@contextmanager
def peer(folder, model):
    """MLServer on loopback, with inference in its own process and no metrics or access log."""
    if not (PEER_HOME / "bin" / "mlserver").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", PEER_HOME], check=True)
        subprocess.run([PEER_HOME / "bin" / "pip", "install", "-q", *PEER_PACKAGES], check=True)
    port = free_port()
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port()}
    settings |= {
        "parallel_workers": 0,
        "debug": False,
        "metrics_endpoint": None,
        "gzip_enabled": False,
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    save_model(onnx_network(model), folder / "network.onnx")
    extra = {"numbers": STANDARD_NUMBERS, "categories": STANDARD_CATEGORIES, "names": model.names}
    parameters = {"uri": str(folder / "network.onnx"), "extra": extra}
    batching = {"": {}, "-batched": {"max_batch_size": 8, "max_batch_time": 0.002}}
    names = []
    for runtime, suffix in product(("Columns", "Tensor"), batching):
        names.append(name := runtime + suffix)
        own = {"name": name, "implementation": f"mlserver_peer.{runtime}", "parameters": parameters}
        (folder / name).mkdir()
        (folder / name / "model-settings.json").write_text(json.dumps(own | batching[suffix]))
    url = f"http://127.0.0.1:{port}/v2/models"
    with (folder / "peer.log").open("wb") as log:
        server = subprocess.Popen(
            [PEER_HOME / "bin" / "mlserver", "start", folder],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
            stdout=log,
            stderr=log,
        )

    def ready():
        assert server.poll() is None, (folder / "peer.log").read_text()
        with suppress(httpx.TransportError):
            replies = (httpx.get(f"{url}/{name}/ready", trust_env=False) for name in names)
            return all(reply.is_success for reply in replies)

    try:
        eventually(ready)
        yield url
    finally:
        server.terminate()
        server.wait()

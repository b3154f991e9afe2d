"""Each kind of input, small and large, through each interface, by one caller that waits.

All four get the same data and one model. The peer of the other three is the Python call, so their
ratio shows what the interface itself costs.
"""

import tempfile
from functools import partial
from pathlib import Path

import httpx

import pulseid
from pulseid.formats.read import read_path
from pulseid.formats.sources import FeatureRows, PulseList
from pulseid.formats.write import feature_columns, write_csv
from pulseid.learn.models import train_model
from pulseid.model.file import Model
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.recording import invent_transmitters, simulate_recording
from pulseid.wire.receiver import RawSamples
from tests.benchmarks.bench_files import python, write_scene
from tests.benchmarks.harness import Row, race
from tests.system import System

SEED = 9301
EMITTERS = invent_emitters(40, SEED)
RATE_HZ, CENTER_HZ = 10e6, 3e9
TUNING = {"sample_type": "cs16", "sample_rate": RATE_HZ, "center_freq": CENTER_HZ}


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        transmitters = invent_transmitters(3, SEED, rate_hz=RATE_HZ)
        survey = FeatureRows(*simulate_catalogue(EMITTERS, 8_000, SEED))
        train_model(Model.starter(), [survey]).save(path := folder / "model")
        model = pulseid.load(path)
        for transmitter in transmitters:
            heard = recording(folder, [transmitter], 500_000, SEED + 1)
            model = model.enroll(transmitter.emitter.name, heard, train="largest")
        model.save(path)
        with System(folder, path, retrain_after=0) as system:
            system.start()
            for work, file in inputs(folder, transmitters):
                yield from compare(work, file, model, path, system)


def recording(folder, transmitters, samples, seed):
    scene = simulate_recording(transmitters, samples / RATE_HZ, seed, rate_hz=RATE_HZ)
    return scene.save(folder / f"{samples}", "cs16", labelled=False).with_suffix(".sigmf-data")


def inputs(folder, transmitters):
    for count in (10, 300_000):
        table = simulate_catalogue(EMITTERS, max(count, 1000), SEED + 2)[0][:count]
        write_csv(feature_columns(table), folder / "rows.csv")
        yield f"{count:,} feature rows", folder / "rows.csv"
    for count in (1_000, 1_000_000):
        yield f"{count:,} pulses", write_scene(folder / "list.csv", EMITTERS[:8], count, SEED + 3)
    for count in (200_000, 20_000_000):
        yield f"{count:,} samples", recording(folder, transmitters, count, SEED + 4)


def compare(work, file, model, model_path, system):
    source, body, query = read_path(file), file.read_bytes(), {}
    if isinstance(source, FeatureRows):
        signal = source.table
    elif isinstance(source, PulseList):
        signal = source.pulses
    else:
        signal, query = RawSamples(body, "cs16", RATE_HZ, CENTER_HZ), TUNING
    headers = {"Authorization": f"Bearer {system.token}"}
    with (
        httpx.Client(headers=headers, timeout=300, trust_env=False) as http,
        system.receiver("") as receiver,
    ):
        post = partial(http.post, f"{system.url}/v1/files", params=query, content=body)
        seconds = race(
            {
                "Python": lambda: model.identify(file).columns,
                "command": python(
                    "-m", "pulseid", "identify", file, "--model", model_path, "--format", "csv"
                ),
                "REST": lambda: post().raise_for_status(),
                "gRPC": lambda: receiver.identify(signal),
            },
            rounds=3,
        )
    direct = seconds.pop("Python") * 1e3
    for interface, ours in seconds.items():
        yield Row(f"{work}, by {interface}", ours * 1e3, "ms", "", None, "by Python", direct)

import asyncio

import numpy as np
import pytest

from pulseid.core.errors import InputError, UnauthenticatedError, UnavailableError
from pulseid.core.pulses import Samples
from pulseid.core.trains import join_reports, train_columns
from pulseid.recognize.pipeline import Pipeline
from pulseid.recognize.recognizer import Recognizer
from pulseid.runtime.processes import free_port
from pulseid.runtime.tokens import Role
from pulseid.wire.receiver import RawSamples, Receiver
from tests.edge.conftest import rig as rig
from tests.edge.rig import model, scene

RATE_HZ, CENTER_HZ = 2.4e6, 433.92e6


def recording():
    """Forty pulses at half of full scale, 100 kHz above the tuning, as 8-bit steps."""
    k = np.arange(96_000)
    tone = 64 * np.exp(2j * np.pi * 1e5 * k / RATE_HZ) * (k % 2_400 // 240 == 5)
    return np.rint(tone.view(float) + np.random.default_rng(0).normal(0, 2, 2 * len(k)))


@pytest.fixture
async def use(rig):
    """Run a function of a receiver in a thread, beside the edge's event loop."""
    await rig.start_alone()

    def run(function, **options):
        with Receiver(rig.addresses["edge"], "rx", **{"token": rig.token} | options) as receiver:
            return function(receiver)

    return lambda *args, **options: asyncio.to_thread(run, *args, **options)


def whole(receiver, signals):
    answers = [*receiver.stream(signals), receiver.flush()]
    return train_columns(join_reports([answer.report for answer in answers]).trains)


async def test_every_sample_type_in_runs_gives_what_the_library_gives_for_the_whole(use):
    parts = recording()
    samples = Samples((parts / 128).astype(np.float32).view(np.complex64), RATE_HZ, CENTER_HZ)
    pipeline = Pipeline(Recognizer(model()))
    expected = train_columns(join_reports([pipeline.push(samples), pipeline.flush()]).trains)
    assert expected["pulses"] == [40]
    assert expected["amplitude_db"] == pytest.approx([-6.0], abs=0.3)

    for name, values in {
        "cu8": (parts + 128).astype(np.uint8),
        "cs16": (parts * 256).astype("<i2"),
        "ci16_be": (parts * 256).astype(">i2"),
        "cf32": (parts / 128).astype("<f4"),
    }.items():
        cuts = (values[at : at + 20_002].tobytes() for at in range(0, len(values), 20_002))
        runs = [RawSamples(cut, name, RATE_HZ, CENTER_HZ) for cut in cuts]
        assert await use(lambda receiver, runs=runs: whole(receiver, runs)) == expected
    assert await use(lambda receiver: whole(receiver, [samples])) == expected
    corrected = await use(lambda receiver: whole(receiver, [samples]), ppm=100)
    assert corrected["rf_mhz"] == pytest.approx([434.02 + 0.043392], abs=1e-3)


@pytest.mark.parametrize(
    ("signal", "cause"),
    [
        (RawSamples(b"123", "cs16", RATE_HZ), "not whole"),
        (RawSamples(b"", "wav", RATE_HZ), "sample_type"),
        (RawSamples(b"", "cu8", 0), "rate_hz"),
        (RawSamples(b"\xff" * 8, "cf32", RATE_HZ), "nan"),
        (RawSamples(b"12", "cu8", RATE_HZ, start_ns=2**63 - 1), "start_ns"),
        ("text", "Give Pulses"),
    ],
)
async def test_a_bad_signal_is_refused_with_its_cause_and_the_stream_goes_on(use, signal, cause):
    def check(receiver):
        before = receiver.identify(scene()[0][:100])
        with pytest.raises(InputError, match=cause):
            receiver.identify(signal)
        with pytest.raises(InputError, match=cause):
            list(receiver.stream([signal]))
        assert receiver.identify(scene()[0][100:]).stream_id == before.stream_id

    await use(check)


async def test_a_receiver_uses_its_issued_folder(rig, use, monkeypatch):
    monkeypatch.delenv("PULSEID_TOKEN", raising=False)
    rig.issue(Role.RECEIVER, "rx")
    folder = rig.folder / "credentials" / "rx"
    answer = await use(lambda each: each.identify(scene()[0]), token=None, credentials=folder)
    assert {row["label"] for row in answer.trains} >= {"a0", "a1"}
    with pytest.raises(UnauthenticatedError):
        await use(Receiver.flush, token=None)


def test_a_receiver_gives_up_on_an_edge_that_is_not_there():
    with (
        Receiver(f"127.0.0.1:{free_port()}", "rx", patience_s=0.2) as receiver,
        pytest.raises(UnavailableError, match="edge does not answer"),
    ):
        receiver.flush()

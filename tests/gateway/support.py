"""Signals and calls that the gateway's tests share."""

import io
from contextlib import contextmanager

import httpx
import numpy as np

from pulseid.formats.write import pulse_columns, write_csv
from pulseid.sim.cast import KNOWN
from pulseid.sim.scene import simulate_scene

RATE_HZ, CENTER_HZ = 2e6, 1.3e9
TUNING = {"sample_rate": RATE_HZ, "center_freq": CENTER_HZ}
HOSTILE = '=<img src=x onerror="alert(1)">/../a?b#c%2F \'é'


def client(url, token):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False)


def ok(response):
    assert response.is_success, response.text
    return response.json()


def refused(response, status):
    """The message of a refusal."""
    assert response.status_code == status, response.text
    return response.json()["detail"]


def scene(seed, emitters=KNOWN[:5], seconds=0.3, drift=False, **options):
    return simulate_scene(emitters, seconds, seed, drift=drift, **options)


def csv_of(columns):
    write_csv(columns, text := io.BytesIO())
    return text.getvalue()


def pulse_csv(pulses, labels=None):
    return csv_of(pulse_columns(pulses, labels))


def chirps(seed, slope=1, pulses=40):
    """A 100 us chirp each millisecond at half of full scale (-6 dB), as complex samples."""
    rng = np.random.default_rng(seed)
    samples = rng.normal(0, 0.01, (pulses, 2000, 2)) @ [1, 1j]
    time_s = (np.arange(200) - 100) / RATE_HZ
    samples[:, 900:1100] += 0.5 * np.exp(2j * np.pi * (2e5 * time_s + slope * 2e9 * time_s**2))
    return samples.ravel().astype(np.complex64)


def raw(samples, sample_type):
    parts = samples.view(np.float32)
    if sample_type == "cu8":
        return np.rint(parts * 127.5 + 127.5).astype(np.uint8).tobytes()
    return (np.rint(parts * 32768).astype("<i2") if sample_type == "cs16" else parts).tobytes()


@contextmanager
def labels_undone(api):
    """Leave a shared system's gallery as it was found."""
    before = {row["id"] for row in ok(api.get("/v1/labels?limit=1000"))["labels"]}
    try:
        yield
    finally:
        for row in ok(api.get("/v1/labels?limit=1000"))["labels"]:
            if row["id"] not in before and not row["undone"]:
                ok(api.delete(f"/v1/labels/{row['id']}"))

"""The whole pipeline on the measurement data: `python -m tests.benchmarks.accuracy_system DIR`."""

import sys
from pathlib import Path

import numpy as np

import pulseid

ISM_RADIO = {"sample_rate_hz": 250e3, "center_hz": 433.92e6}
SURVEYS = {
    "ism/pulses-train.csv": "ism/pulses-test.csv",
    "scenes/survey-16.csv": "scenes/scene-16.csv",
}


def trained_on_pulses(data, survey):
    """The share of pulses that are named rightly: of all, and of the worst emitter's."""
    model = pulseid.train(data / survey, label="emitter")
    score = model.evaluate(data / SURVEYS[survey], label="emitter")
    return score.named, min(each.named for each in score.classes)


def enrolled_devices(data):
    model = pulseid.load()
    for path in sorted(data.glob("ism/*/train1.cu8")):
        model = model.enroll(path.parent.name, path, train="largest", **ISM_RADIO)
    return model


def device_scores(data, model):
    """For each test file: the share of pulses in its best rightly named train, the names given with
    its device left out, and the wrong names given with the tuning 20 ppm off either way.
    """
    for path in sorted(data.glob("ism/*/test*.cu8")):
        device = path.parent.name
        result = model.identify(path, **ISM_RADIO)
        right = max((row["pulses"] for row in result.rows if row["label"] == device), default=0)
        left_out = set(model.remove(device).identify(path, **ISM_RADIO).columns["label"])
        shifted = set()
        for ppm in (-20, 0, 20):
            radio = ISM_RADIO | {"center_hz": 433.92e6 * (1 + ppm / 1e6)}
            shifted |= set(model.identify(path, **radio).columns["label"])
        share = right / len(result.pulses)
        yield f"{device}/{path.name}", share, left_out - {"unknown"}, shifted - {device, "unknown"}


def episodes(folder, count, ways=4, shots=6, queries=5):
    """Shares: best match right, enrolled called unknown, and other classes called unknown."""
    rng = np.random.default_rng(0)
    stacks = {path.stem: np.load(path) for path in sorted(folder.glob("*.npy"))}
    radio = {"sample_rate_hz": 50e6, "center_hz": 3e9}
    right, rejected, caught = [], [], []
    for _ in range(count):
        names = rng.permutation(list(stacks)).tolist()
        drawn = {name: rng.permutation(stacks[name]) for name in names}
        model = pulseid.load()
        for name in names[:ways]:
            model = model.enroll(name, drawn[name][:shots], **radio)
        for name in names:
            for row in model.identify(drawn[name][shots : shots + queries], **radio).rows:
                (rejected if name in names[:ways] else caught).append(row["label"] == "unknown")
                right += [row["best_match"] == name] * (name in names[:ways])
    return np.mean(right), np.mean(rejected), np.mean(caught)


def main(data, count=200):
    for survey in SURVEYS:
        print(
            "{}: {:.2%} named, worst emitter {:.2%}".format(
                survey, *trained_on_pulses(data, survey)
            )
        )
    for line in device_scores(data, enrolled_devices(data)):
        print("{}: {:.1%} in one named train; left out {}; shifted {}".format(*line))
    for snr in ("+4", "+0", "-6", "-10"):
        line = "{} dB: {:.2%} right, {:.1%} of enrolled unknown, {:.1%} of others unknown"
        print(line.format(snr, *episodes(data / "waveforms" / f"snr{snr}", count)), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

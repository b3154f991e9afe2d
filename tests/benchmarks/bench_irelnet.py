"""IRelNet's embedding beside three runtimes, a verdict beside the paper's, and a large gallery."""

from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from pulseid.dsp.wvd import PAPER_KEYS, resize_matrix
from pulseid.learn.irelnet import scale_images
from pulseid.learn.irelnet_network import Network
from pulseid.learn.irelnet_profiles import PROFILES
from pulseid.learn.irelnet_quantize import quantize
from pulseid.model.file import Model
from pulseid.model.fusion import Fusion
from pulseid.model.gallery import Gallery
from pulseid.model.irelnet import padded_channels
from pulseid.recognize.recognizer import Recognizer
from pulseid.recognize.waveforms import WaveformIndex
from pulseid.sim.impairments import Reception
from pulseid.sim.waveforms import PAPER_RATE_HZ, PAPER_SAMPLES, draw_waveform, paper_waveforms
from tests.benchmarks.bench_rirda import peak_products_per_s
from tests.benchmarks.harness import Row, race
from tests.benchmarks.irelnet_peers import embedding_peers, litert
from tests.benchmarks.unseen_waveforms import enrolled


def run():
    rng = np.random.default_rng(7)
    default, paper = (Network(PROFILES[name].shape) for name in ("default", "paper"))
    default.load(Model.starter().training["irelnet"])
    yield from _embedding("default", default)
    # Time does not depend on the weights, so the paper's network is not trained here.
    yield from _embedding("paper", paper)
    yield from _verdict(paper, rng)
    yield _gallery(rng)


def _embedding(profile, network):
    images = scale_images(network.shape, seed=7)[:8]
    net = quantize(network, images, Fusion.network_only())
    calls = {"ours": net.embed, **embedding_peers(network, images[:4])}
    truth = np.array(network.embedding(images[..., None])).ravel()
    for name, call in calls.items():
        agreement = np.corrcoef(np.ravel([call(image).copy() for image in images]), truth)[0, 1]
        assert agreement > (0.9 if "int8" in name else 0.998), f"{name} runs another network"
    seconds = race({name: partial(call, images[1]) for name, call in calls.items()}, seconds=4)
    ours = seconds.pop("ours")
    floats = min((name for name in seconds if "fp32" in name), key=seconds.get)
    shape = network.shape
    # Two convolutions a block, at Winograd's 4 products a pixel for each pair of channels.
    pixels = sum((shape.image >> block) ** 2 for block in range(shape.blocks))
    products, peak = 2 * 4 * pixels * padded_channels(shape) ** 2, peak_products_per_s()
    rivals = {"in fp32": floats, "at any precision": min(seconds, key=seconds.get)}
    for against, peer in rivals.items():
        yield Row(
            f"IRelNet embedding, {profile} profile, against the fastest {against}",
            ours * 1e3,
            "ms",
            "2x",
            seconds[peer] >= 2 * ours,
            peer,
            seconds[peer] * 1e3,
            share_of_limit=products / ours / peak,
        )


def _enrolled(waveforms, reception, rng):
    return enrolled([[reception.receive(each, rng) for _ in range(6)] for each in waveforms])


def _one_at_a_time(model, pulses):
    recognizer, turns = Recognizer(model), cycle(pulses)
    return lambda: recognizer.classify_snippets([next(turns)])


def _verdict(network, rng):
    """One pulse of the paper's size against four classes."""
    reception = Reception(PAPER_SAMPLES, PAPER_RATE_HZ, snr_db=0.0, offset=0.0)
    waveforms = paper_waveforms()[::2]
    pulses = [reception.receive(each, rng) for each in waveforms * 25]
    model, turns = _enrolled(waveforms, reception, rng), cycle(pulses)
    index = WaveformIndex(model.irelnet, [each.template for each in model.gallery.entries.values()])
    calls = {
        "Image and waveform verdict, one pulse": lambda: index.score([next(turns)]).argmax(),
        "The same, with carrier and width measured and weighed": _one_at_a_time(model, pulses),
    }
    try:
        from tftb.processing import WignerVilleDistribution
    except ModuleNotFoundError:
        for work, ours in race(calls).items():
            yield Row(f"{work} (no peer: tftb is not installed)", ours * 1e3, "ms")
        return
    embed, relate = litert(network.embedding), litert(network.relation)
    rows = resize_matrix(PAPER_SAMPLES, 128, PAPER_KEYS, low_pass=False)
    taps = np.argsort(-np.abs(rows))[:, :4]
    weights = np.take_along_axis(rows, taps, axis=1)[..., None]
    classes = rng.random((4, 8, 8, 64), np.float32)

    def paper():
        image = WignerVilleDistribution(pulses[0].samples).run()[0]
        for _ in range(2):
            image = (image[taps] * weights).sum(axis=1).T
        features = embed(((image - image.min()) / np.ptp(image)).astype(np.float32))
        return np.argmax([relate(np.concatenate([each, features], -1)) for each in classes])

    seconds = race(calls | {"paper": paper}, seconds=4)
    peer, peer_name = seconds.pop("paper"), "tftb, then 128/64/4 in LiteRT"
    for work, ours in seconds.items():
        yield Row(work, ours * 1e3, "ms", "50x", peer >= 50 * ours, peer_name, peer * 1e3)


def _gallery(rng):
    reception = Reception(snr_db=0.0)
    waveforms = [draw_waveform(rng) for _ in range(500)]
    large = _enrolled(waveforms, reception, rng)
    small = replace(large, gallery=Gallery(dict(list(large.gallery.entries.items())[:5])))
    pulses = [reception.receive(each, rng) for each in waveforms[:5] * 20]
    seconds = race(
        {5: _one_at_a_time(small, pulses), 500: _one_at_a_time(large, pulses)}, seconds=4
    )
    return Row(
        "Verdict against a gallery of 500",
        seconds[500] * 1e3,
        "ms",
        "at most 5x the time",
        seconds[500] <= 5 * seconds[5],
        "a gallery of 5",
        seconds[5] * 1e3,
    )

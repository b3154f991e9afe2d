import asyncio
import itertools

import pytest

from pulseid.core.errors import UnavailableError
from pulseid.edge import models
from tests.edge.rig import rows, scene, until


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(models, "_RETRY_S", 0.05)


async def live_edge(rig, **settings):
    await rig.start("registry")
    await rig.publish("a")
    await rig.start("edge", **settings)


async def prefix_served(rig):
    return (await rig.edge.classify(rows()[0][:1])).verdicts.best.tolist()[0][0]


async def model_error(rig):
    return (await rig.edge.status()).model_error


async def test_an_edge_is_not_ready_until_it_has_a_model(rig):
    await rig.start("registry")
    await rig.start("edge", wait=False)

    async def refusal():
        with pytest.raises(UnavailableError) as caught:
            await rig.edge.classify(rows()[0])
        return "no model yet" in str(caught.value)

    await until(refusal)
    assert not await rig.is_serving("edge")
    await rig.publish("a")
    await until(lambda: rig.is_serving("edge"))
    assert await prefix_served(rig) == "a"


async def test_an_edge_follows_promotions_pins_and_rollbacks_and_says_so(rig):
    await rig.start("trainer")
    await live_edge(rig)
    await rig.serves(await rig.publish("b"))
    assert await prefix_served(rig) == "b"
    await rig.registry.pin("local", await rig.publish("c", promote=False))
    await rig.serves(3)
    await rig.registry.rollback()
    await rig.registry.pin("local", 0)
    await rig.serves(1)
    assert await prefix_served(rig) == "a"
    await until(lambda: rig.trainer.statuses[-1].model.version == 1)


async def test_an_edge_starts_from_its_cache_with_everything_else_down(rig):
    await live_edge(rig)
    await rig.serves(await rig.publish("b"))
    await rig.stop("edge")
    await rig.stop("registry")
    await rig.start_alone()
    assert ((await rig.edge.status()).model.version, await prefix_served(rig)) == (2, "b")
    assert len(list((rig.folder / "edge").glob("*.safetensors"))) == 1


async def test_a_damaged_cache_is_fetched_again(rig):
    await live_edge(rig)
    await rig.stop("edge")
    (cached,) = (rig.folder / "edge").glob("*.safetensors")
    cached.write_bytes(cached.read_bytes()[:-3])
    await rig.start("edge")
    assert await prefix_served(rig) == "a"


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
async def test_a_cut_or_altered_file_is_refused_and_the_old_model_keeps_serving(rig, damage):
    await live_edge(rig)
    folder = rig.folder / "registry" / "models"
    before = set(folder.iterdir())
    await rig.publish("b", promote=False)
    originals = {path: path.read_bytes() for path in set(folder.iterdir()) - before}
    for path, data in originals.items():
        path.write_bytes(damage(data))
    await rig.registry.promote(2)

    assert "hash" in await until(lambda: model_error(rig))
    assert await prefix_served(rig) == "a"
    for path, data in originals.items():
        path.write_bytes(data)
    await rig.serves(2)
    assert not await model_error(rig)


async def test_after_the_registry_dies_during_a_download_the_edge_catches_up(rig):
    await rig.start("registry")
    await rig.publish("a")
    link = await rig.link_to("registry")
    await rig.start("edge", registry=link.address)
    link.budget = 700  # enough for the assignment, and not for the file
    await rig.publish("b")
    assert "Version 2" in await until(lambda: model_error(rig))
    await rig.stop("registry")
    assert await prefix_served(rig) == "a"

    link.budget = float("inf")
    await rig.start("registry")
    await rig.serves(2)


async def test_a_hundred_swaps_under_load_fail_no_request_and_mix_no_answer(rig):
    await live_edge(rig)
    await rig.publish("b", promote=False)
    pulses, seen, swapping = scene(2, 3.0)[0], set(), True

    async def load(kind):
        for k in itertools.takewhile(lambda _: swapping, itertools.count()):
            if kind == "rows":
                answer = await rig.edge.classify(rows()[0][:50])
                names = answer.verdicts.best.tolist()
            else:
                start = k * 300 % (len(pulses) - 300)
                answer = await rig.edge.identify(pulses[start : start + 300], receiver=kind)
                report = answer.joined
                names = report.trains.verdicts.best.tolist() + report.verdicts.best.tolist()
            seen.update((kind, answer.version, name[0]) for name in names if name)

    async with asyncio.TaskGroup() as tasks:
        for kind in ("rows", "rx"):
            tasks.create_task(load(kind))
        for version in [2, 1] * 50:
            await rig.registry.promote(version)
            await rig.serves(version)
        swapping = False
    assert seen == {(kind, *pair) for kind in ("rows", "rx") for pair in ((1, "a"), (2, "b"))}

import psutil
import pytest

from tests.edge.rig import model, scene
from tests.system import System, all_gone, eventually


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """An edge that has begun to compile, and the child that does it."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    model().save(tmp_path / "model")
    with System(tmp_path) as system:
        system.configure("edge", model=tmp_path / "model")
        system.launch("edge", wait=False)
        yield system, eventually(psutil.Process(system.pid("edge")).children)[0]


@pytest.mark.parametrize("end", [System.terminate, System.kill])
def test_the_compiling_child_ends_with_the_edge(cold, end):
    system, child = cold
    end(system, "edge")
    eventually(lambda: all_gone([child]))
    assert len(list(system.data_dir.parent.rglob("*.nbc"))) < 5  # it did not just finish


@pytest.mark.slow
def test_the_edge_stays_small_on_its_very_first_start(cold):
    system, _ = cold
    system.wait_ready("edge")
    with system.receiver("rx") as receiver:
        assert receiver.identify(scene()[0]).trains
    assert psutil.Process(system.pid("edge")).memory_info().rss < 300e6

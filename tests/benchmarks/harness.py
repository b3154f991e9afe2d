"""What every benchmark shares. A `bench_*` module has a `run()` that yields rows."""

import time
from dataclasses import astuple, dataclass
from importlib import import_module


@dataclass(frozen=True)
class Row:
    """One figure of ours, beside the peer's from the same run, in the same unit."""

    work: str
    ours: float
    unit: str
    target: str = ""
    met: bool | None = None
    peer: str = ""
    peer_figure: float | None = None
    higher_is_better: bool = False
    share_of_limit: float | None = None

    @property
    def speedup(self):
        if self.peer_figure is None:
            return None
        ratio = self.ours / self.peer_figure
        return ratio if self.higher_is_better else 1 / ratio


def measure(name):
    """The rows of `bench_<name>`, as plain Python values."""
    rows = import_module(f"tests.benchmarks.bench_{name}").run()
    return [Row(*(v.item() if hasattr(v, "item") else v for v in astuple(row))) for row in rows]


def race(calls, seconds=2.0, rounds=7):
    """Seconds a call for each named function: the best of several rounds, taken in turn."""
    repeats = {}
    for name, call in calls.items():
        call()
        once = _time(call, 1)
        repeats[name] = max(1, int(seconds / rounds / len(calls) / once))
    times = [
        {name: _time(call, repeats[name]) for name, call in calls.items()} for _ in range(rounds)
    ]
    return {name: min(each[name] for each in times) for name in calls}


def _time(call, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats

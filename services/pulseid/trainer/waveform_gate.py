"""Whether a fine-tuned IRelNet may replace the live one, judged on held-out pulses of I/Q."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pulseid.core.pulses import Snippet
from pulseid.model.irelnet import IRelNet
from pulseid.recognize.gate import MOST_RECALL_LOST, MOST_STRANGERS_LOST
from pulseid.recognize.waveforms import WaveformIndex, make_template

Shots = Mapping[str, Sequence[Snippet]]


def compare(live: IRelNet, tuned: IRelNet, shots: Shots, held: Shots) -> dict[str, Any]:
    """Both networks enrol `shots`. A held-out pulse is a stranger to every emitter but its own."""
    before, after = (_judge(net, shots, held) for net in (live, tuned))
    allowed = {"mean_recall": MOST_RECALL_LOST, "strangers_unknown": MOST_STRANGERS_LOST}
    reasons = [
        f"IRelNet's {name.replace('_', ' ')} fell from {before[name]:.1%} to {after[name]:.1%}."
        for name, most in allowed.items()
        if before[name] - after[name] > most
    ]
    changes = {name: {"live": before[name], "candidate": after[name]} for name in allowed}
    pulses = sum(map(len, held.values()))
    return {"passed": not reasons, "reasons": reasons, "held_out_pulses": pulses, **changes}


def _judge(net: IRelNet, shots: Shots, held: Shots) -> dict[str, float]:
    index = WaveformIndex(net, [make_template(net, each) for each in shots.values()])
    recall, strangers = [], []
    for own, name in enumerate(shots):
        scores = index.score(held[name])
        recall.append(np.mean((scores.argmax(axis=1) == own) & (scores[:, own] > 0)))
        strangers.append(np.mean(np.delete(scores, own, axis=1).max(axis=1) <= 0))
    return {"mean_recall": float(np.mean(recall)), "strangers_unknown": float(np.mean(strangers))}

"""Rebuild the starter model from the simulator: `python -m pulseid.learn.starter`."""

import sys

from pulseid.core.parts import Part
from pulseid.learn.irelnet import train_irelnet
from pulseid.learn.irelnet_profiles import PROFILES
from pulseid.model.file import STARTER_PATH, Model
from pulseid.model.irelnet import IRelNet


def starter_model(net: IRelNet, weights: Part) -> Model:
    metrics = {"profile": "default", "episodes": PROFILES["default"].episodes, "data": "simulated"}
    return Model(irelnet=net, training={"irelnet": weights}, metrics={"irelnet": metrics})


def _show(step: str, done: float) -> None:
    print(f"\r{step}: {done:.0%}", end="\n" if done == 1 else "", file=sys.stderr)


if __name__ == "__main__":
    starter_model(*train_irelnet(on_progress=_show)).save(STARTER_PATH)

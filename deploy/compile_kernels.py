"""Fill Numba's cache while an image is built, by doing a little of what the services do.

RIR-DA's few kernels are left to an edge's first trained model, since training needs TensorFlow.
"""

import tempfile
from pathlib import Path

import numpy as np

from pulseid.api.identifier import Identifier
from pulseid.model.file import Model
from pulseid.recognize.grouping import Groups
from pulseid.recognize.recognizer import Recognizer
from pulseid.sim.recording import invent_transmitters, simulate_recording

_RATE_HZ, _CENTER_HZ = 20e6, 3e9


def main() -> None:
    cast = invent_transmitters(1, 0, _RATE_HZ, _CENTER_HZ, 20.0)
    with tempfile.TemporaryDirectory() as folder:
        scene = simulate_recording(cast, 0.1, 0, _RATE_HZ, _CENTER_HZ)
        path = scene.save(Path(folder, "heard"), "cs16", False)
        identifier = Identifier(Model.starter()).enroll("invented", path, train="largest")
        identifier.identify(path)
    Recognizer(identifier.model).warm()
    Groups.empty().assign(np.empty((0, 6)))


if __name__ == "__main__":
    main()

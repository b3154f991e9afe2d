"""The retraining process: `python -m pulseid.trainer.child DATABASE FOLDER`.

It reads `base` and `plan` in the folder, and writes `trained` there. It reports on standard
output, one JSON object a line, and stops when standard input closes, as at the trainer's death.
"""

import json
import os
import sqlite3
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from pulseid.core.arrays import OnProgress
from pulseid.core.errors import PulseidError
from pulseid.core.features import Category, FeatureTable
from pulseid.core.pulses import Snippet
from pulseid.learn.models import with_classifier
from pulseid.model.file import Model
from pulseid.recognize.enrolment import with_irelnet
from pulseid.recognize.labelled import TrainingRows
from pulseid.trainer import examples, waveform_gate
from pulseid.trainer.plans import Plan, usable_rows

Labelled = Sequence[tuple[sqlite3.Row, str]]


def retrain(
    model: Model, rirda: Labelled, irelnet: Labelled, seed: int, on_progress: OnProgress
) -> tuple[Model, dict[str, Any] | None]:
    """The retrained model, and the report on its IRelNet if that was fine-tuned."""
    split = 0.5 if rirda and irelnet else float(bool(rirda))
    report = None
    if rirda:
        model = _with_rirda(model, rirda, seed, lambda what, done: on_progress(what, done * split))
    if irelnet:
        model, report = _with_irelnet(
            model, irelnet, seed, lambda what, done: on_progress(what, split + done * (1 - split))
        )
    return model, report


def _with_rirda(model: Model, labelled: Labelled, seed: int, on_progress: OnProgress) -> Model:
    tables, names, held, groups = [], [], [], []
    for row, name in labelled:
        if usable := usable_rows(model, examples.decoded(row).features):
            table, whole = usable
            tables.append(table[whole])
            names += [name] * int(whole.sum())
            held.append(examples.held_out(row)[0][whole])
            groups.append((row["id"] << 8) + examples.time_blocks(len(table))[whole])
    rows = TrainingRows(
        FeatureTable.concatenate(tables), Category.of(names), np.concatenate(groups)
    )
    return with_classifier(
        model, rows, held_out=np.concatenate(held), seed=seed, on_progress=on_progress
    )


def _with_irelnet(
    model: Model, labelled: Labelled, seed: int, on_progress: OnProgress
) -> tuple[Model, dict[str, Any]]:
    from pulseid.learn.irelnet import fine_tune  # TensorFlow takes seconds to load.

    assert model.irelnet
    shots: dict[str, list[Snippet]] = {}
    held: dict[str, list[Snippet]] = {}
    for row, name in labelled:
        flags = examples.held_out(row)[1]
        for snippet, is_held in zip(examples.decoded(row).snippets, flags, strict=True):
            (held if is_held else shots).setdefault(name, []).append(snippet)
    net, training = fine_tune(
        model.irelnet, model.training["irelnet"], shots, seed=seed, on_progress=on_progress
    )
    on_progress("Judging IRelNet", 1.0)
    report = waveform_gate.compare(model.irelnet, net, shots, held)
    return with_irelnet(model, net, training) if report["passed"] else model, report


def main(database: Path, folder: Path) -> None:
    # Libraries print too, so the reports get the real standard output to themselves.
    out = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    os.nice(5)  # An edge on the same machine comes first.

    def say(**report: Any) -> None:
        print(json.dumps(report), file=out)

    plan = Plan(**json.loads((folder / "plan").read_bytes()))
    with closing(sqlite3.connect(database, timeout=30)) as db:
        db.row_factory = sqlite3.Row
        query = "SELECT * FROM examples WHERE id = ?"
        rirda, irelnet = (
            [(db.execute(query, (example,)).fetchone(), name) for example, name in wanted]
            for wanted in (plan.rirda, plan.irelnet)
        )
    try:
        model, report = retrain(
            Model.load(folder / "base"),
            rirda,
            irelnet,
            plan.seed,
            lambda stage, done: say(stage=stage, progress=done),
        )
        model.save(folder / "trained")
        say(irelnet=report)
    except PulseidError as error:
        say(error=str(error))
    except ModuleNotFoundError as error:
        say(error=f'Retraining needs {error.name}. In the checkout, run: pip install ".[train]"')


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

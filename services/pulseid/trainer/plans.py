"""What one retraining learns from: operators' labels, and nothing that a model guessed."""

import json
from collections import Counter
from dataclasses import asdict, dataclass

import numpy as np

from pulseid.core.arrays import Bools
from pulseid.core.features import STANDARD_CATEGORIES, STANDARD_NUMBERS, FeatureTable
from pulseid.model.file import Model
from pulseid.trainer import examples
from pulseid.trainer.lineage import ANCESTRY, Lineage
from pulseid.trainer.store import Connection, fact

# An emitter with less than this is left to the gallery.
LEAST_SIGHTINGS = 10
LEAST_SNIPPETS = 6


@dataclass(frozen=True)
class Plan:
    """Each list holds an example's id and its emitter's name."""

    rirda: list[tuple[int, str]]
    irelnet: list[tuple[int, str]]
    sightings: int
    seed: int

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def usable_rows(model: Model, table: FeatureTable) -> tuple[FeatureTable, Bools] | None:
    """The columns that `model`'s RIR-DA reads, if the table has them, and the rows to learn from.

    A cut pulse has no PRI, and an untuned recording no carrier. Such rows are the gallery's.
    """
    numbers, categories = tuple[str, ...](STANDARD_NUMBERS), tuple(STANDARD_CATEGORIES)
    if model.classifier:
        numbers, categories = model.classifier.numbers, model.classifier.categories
    if not (table.numbers.keys() >= {*numbers} and table.categories.keys() >= {*categories}):
        return None
    whole = np.ones(len(table), bool)
    for name in {"rf_mean_mhz", "pri_mean_us"}.intersection(numbers):
        whole &= ~np.isnan(table.numbers[name])
    columns = {k: table.numbers[k] for k in numbers}, {k: table.categories[k] for k in categories}
    return FeatureTable(*columns), whole


def make_plan(db: Connection, model: Model, lineage: Lineage, seed: int) -> Plan:
    """RIR-DA replays what it learnt before, so it gets only what is new. IRelNet gets all I/Q."""
    rows = examples.in_force(db, lineage.root)
    by_rirda, by_irelnet = (_learnt(db, lineage, net) for net in ("by_rirda", "by_irelnet"))
    fresh, sightings = [], Counter[str]()
    for row in rows if not model.classifier or "classifier" in model.training else ():
        usable = row["id"] not in by_rirda and usable_rows(model, examples.decoded(row).features)
        if usable and usable[1].any():
            fresh.append((row["id"], row["name"]))
            sightings[row["name"]] += int(usable[1].sum())
    known = model.classifier.names if model.classifier else ()
    ready = {k: size for k, size in sightings.items() if k in known or size >= LEAST_SIGHTINGS}

    spare, held = Counter[str](), Counter[str]()
    for row in rows if model.irelnet and "irelnet" in model.training else ():
        flags = examples.held_out(row)[1]
        spare[row["name"]] += int((~flags).sum())
        held[row["name"]] += int(flags.sum())
    heard = {name for name, size in spare.items() if size >= LEAST_SNIPPETS and held[name]}
    shots = [(row["id"], row["name"]) for row in rows if row["name"] in heard and row["snippets"]]
    if len(heard) < 2 or all(example in by_irelnet for example, _ in shots):
        shots = []
    return Plan([each for each in fresh if each[1] in ready], shots, sum(ready.values()), seed)


def record(db: Connection, job: int, plan: Plan, lineage: Lineage) -> None:
    """From now on, withdrawing one of these examples rules out what the job makes."""
    rirda, irelnet = dict(plan.rirda), dict(plan.irelnet)
    db.execute(
        "UPDATE jobs SET base_job = ?, base_weights = ? WHERE id = ?",
        (lineage.job, lineage.weights, job),
    )
    db.execute("DELETE FROM learnt WHERE job = ?", (job,))
    db.executemany(
        "INSERT INTO learnt VALUES (?, ?, ?, ?)",
        [(job, each, each in rirda, each in irelnet) for each in rirda | irelnet],
    )


def unlearnt(db: Connection, lineage: Lineage, untried: bool = False) -> int:
    """Sightings that operators have labelled and these weights have not learnt.

    `untried` leaves out those that a job has had, so that a rejection is not repeated for ever.
    """
    learnt = _learnt(db, lineage, "by_rirda OR by_irelnet")
    after = fact(db, "considered_example") if untried else 0
    rows = examples.in_force(db, 0, "valid_examples.id, max(sightings, snippets) AS size")
    return sum(row["size"] for row in rows if row["id"] > after and row["id"] not in learnt)


def _learnt(db: Connection, lineage: Lineage, by: str) -> set[int]:
    query = f"{ANCESTRY} SELECT example FROM learnt WHERE job IN ancestry AND ({by})"
    return {row[0] for row in db.execute(query, {"job": lineage.job})}

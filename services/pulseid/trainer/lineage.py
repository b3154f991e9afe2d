"""Where a version's weights come from, and what the labels want of a model with those weights."""

import hashlib
import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from pulseid.core.errors import InputError
from pulseid.core.examples import Examples
from pulseid.model.file import Model
from pulseid.recognize.enrolment import enrolled, with_enrolled
from pulseid.trainer import examples, labels, names
from pulseid.trainer.store import Connection, fact, set_fact
from pulseid.wire.v1.registry_pb2 import Version

ANCESTRY = """WITH RECURSIVE ancestry (job) AS (
    SELECT :job UNION SELECT base_job FROM jobs JOIN ancestry ON id = job
)"""


@dataclass(frozen=True)
class Lineage:
    """`root` is the published file that it all started from, and `job` the last retraining, or 0.

    `fingerprint` is that of the labels and names which the version was built with.
    """

    weights: int
    root: int
    job: int = 0
    fingerprint: str = ""

    def to_json(self, store: int) -> str:
        """A version that is its own weights has no number yet, and says nothing of them."""
        return json.dumps({k: v for k, v in asdict(self).items() if v} | {"store": store})


def built_here(version: Version, store: int) -> Lineage | None:
    meta = json.loads(version.meta_json or "{}")
    if not isinstance(meta, dict) or meta.get("store") != store:
        return None
    weights = meta.get("weights", version.version)
    return Lineage(weights, meta["root"], meta.get("job", 0), meta["fingerprint"])


def adopted(db: Connection, version: int, model: Model) -> Lineage:
    """The lineage of a published file, whose enrolments become labels the first time."""
    lineage = Lineage(version, version)
    if row := db.execute(
        "SELECT fingerprint FROM adopted WHERE version = ?", (version,)
    ).fetchone():
        return replace(lineage, fingerprint=row[0])
    as_it_is = labels.adopt(db, version, enrolled(model) if "gallery" in model.training else {})
    classes = present_classes(db, model, version)
    as_it_is &= all(old == new for old, new in classes.items())
    as_it_is &= not any(row["standard"] for row in examples.in_force(db, 0, "standard"))
    lineage = replace(lineage, fingerprint=fingerprint(db, lineage, classes) if as_it_is else "")
    db.execute("INSERT INTO adopted VALUES (?, ?)", (version, lineage.fingerprint))
    return lineage


def present_classes(db: Connection, model: Model, version: int) -> dict[str, str | None]:
    trained = model.classifier.names if model.classifier else ()
    return {name: names.present_name(db, name, version) for name in trained}


def fingerprint(db: Connection, lineage: Lineage, classes: Mapping[str, str | None]) -> str:
    rows = examples.in_force(db, lineage.root, "valid_examples.id, standard")
    gallery = [(row["id"], row["name"]) for row in rows if row["standard"]]
    state = (lineage.root, lineage.job, gallery, [name for name in classes.values() if name])
    return hashlib.sha256(json.dumps(state).encode()).hexdigest()[:32]


def rebuilt(model: Model, classes: Mapping[str, str | None], rows: Sequence[sqlite3.Row]) -> Model:
    """`model`'s networks, with its classes under these names, and these examples enrolled."""
    enrolled(model)  # It refuses an edge's copy, whose gallery would be lost.
    if classifier := model.classifier:
        changed = {old: new for old, new in classes.items() if old != new}
        # By way of spare names, because two emitters may have exchanged theirs.
        spare = {old: hashlib.sha256(old.encode()).hexdigest() for old in changed}
        for old, new in changed.items():
            classifier = classifier.renamed(old, spare[old]) if new else classifier.without(old)
        for old, new in changed.items():
            classifier = classifier.renamed(spare[old], new) if new else classifier
    pieces: dict[str, list[Examples]] = {}
    for row in rows:
        if row["standard"]:
            pieces.setdefault(row["name"], []).append(examples.for_gallery(examples.decoded(row)))
    gallery = {name: Examples.concatenate(each) for name, each in pieces.items()}
    return with_enrolled(replace(model, classifier=classifier), gallery)


def untainted_weights(db: Connection, job: int) -> int:
    """If `job` or an earlier one learnt from a label that is now withdrawn, the weights before
    that. Otherwise 0. A removed emitter needs no such step, since its class is never answered."""
    row = db.execute(
        f"""{ANCESTRY} SELECT base_weights FROM jobs WHERE id IN ancestry AND EXISTS (
            SELECT 1 FROM learnt WHERE job = jobs.id
            AND NOT EXISTS (SELECT 1 FROM valid_examples WHERE id = example)
        ) ORDER BY id""",
        {"job": job},
    ).fetchone()
    return int(row[0]) if row else 0


def note_live(db: Connection, lineage: Lineage, back: bool) -> None:
    """With `back`, weights that were live before are returned to, and those since are forgotten."""
    set_fact(db, "root", lineage.root)
    if back:
        db.execute(
            "DELETE FROM served"
            " WHERE position > (SELECT max(position) FROM served WHERE weights = ?)",
            (lineage.weights,),
        )
    if served(db)[:1] != [lineage.weights]:
        db.execute("INSERT INTO served VALUES (NULL, ?)", (lineage.weights,))


def served(db: Connection) -> list[int]:
    """The weights that have been live, newest first."""
    return [row[0] for row in db.execute("SELECT weights FROM served ORDER BY position DESC")]


def check_gate(version: Version) -> None:
    report = json.loads(version.gate_json or "{}")
    if isinstance(report, dict) and report.get("passed") is False:
        raise InputError(
            f"The gate rejected version {version.version}. Read its report; to serve it anyway, "
            "force the promotion."
        )


def store_id(db: Connection) -> int:
    return fact(db, "store")

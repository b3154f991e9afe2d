"""What records become in the store, and what is read back."""

import io
import json
import sqlite3
import time
from contextlib import closing
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulseid.core.errors import InputError, NotFoundError, StorageError
from pulseid.core.features import Category, FeatureTable
from pulseid.core.trains import join_reports
from pulseid.model.file import Model
from pulseid.recognize.grouping import Groups
from pulseid.recognize.pipeline import Pipeline
from pulseid.recognize.recognizer import Recognizer
from pulseid.runtime.sqlite import open_database, transaction
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.scene import simulate_scene
from pulseid.trainer import candidates, examples, labels, queries, retention
from pulseid.trainer.export import export
from pulseid.trainer.ingest import Upload, ingest
from pulseid.trainer.schema import DAY_NS, HOUR_NS, MIGRATIONS
from pulseid.trainer.store import Store, fact
from pulseid.wire.reports import report_to_proto
from pulseid.wire.scalars import timestamp
from pulseid.wire.v1 import trainer_pb2 as pb
from tests.trainer.records import PULSES, batch, record, report, row_record, table

MIDNIGHT_NS = 20_000 * DAY_NS


class Shelf:
    def __init__(self, path=":memory:"):
        self.db, self.groups, self.sequence = open_database(path, MIGRATIONS), Groups.empty(), 1
        self.db.row_factory = sqlite3.Row

    def add(self, *records, edge="e"):
        with transaction(self.db):
            ingest(self.db, self.groups, [Upload(edge, batch(records, self.sequence))])
        self.sequence += len(records)

    def trains(self, **wanted):
        return {t.id: t for t in queries.list_trains(self.db, pb.ResultFilter(**wanted)).trains}

    def heard(self, **wanted):
        found = queries.list_emitters(self.db, pb.ResultFilter(**wanted)).emitters
        return {(each.label, each.site): each.sightings for each in found}

    def candidates(self, **wanted):
        return queries.list_candidates(self.db, pb.ResultFilter(**wanted)).candidates


@pytest.fixture
def shelf(tmp_path):
    shelf = Shelf(tmp_path / "trainer.sqlite")
    with closing(shelf.db):
        yield shelf


async def exported(folder, **fields):
    with closing(Store(folder / "trainer.sqlite")) as store:
        return b"".join([part async for part in export(store, pb.ExportRequest(**fields))])


def test_a_newer_store_is_refused(tmp_path):
    open_database(path := tmp_path / "t.sqlite", (*MIGRATIONS, "CREATE TABLE later (x)")).close()
    with pytest.raises(StorageError, match="newer"):
        Store(path)


def test_a_provisional_answer_is_replaced_by_the_next_record(shelf):
    early = report({1: ("A", 9000, 1, 3), 2: (None, 5000, 1, 1)})
    shelf.add(record(report=report({1: ("A", 9000, 2, 2)}), provisional=early))
    assert shelf.heard() == {("A", "north"): 3, ("unknown", "north"): 1}
    assert all(train.provisional for train in shelf.trains().values())

    shelf.add(record())
    assert shelf.heard() == {("A", "north"): 2}
    assert not shelf.candidates()
    (train,) = shelf.trains().values()
    assert (train.id, train.pulses, train.provisional) == ("s-1", 2 * PULSES, False)


def test_a_merge_moves_everything_and_the_old_id_still_leads_there(shelf):
    shelf.add(record(report=report({1: ("A", 9000, 2, 2), 2: (None, 9001, 3, 3)})))
    shelf.add(record(provisional=report({1: ("A", 9000, 1, 6)}, merges=[(2, 1)])))
    assert sum(train.pulses for train in shelf.trains().values()) == 6 * PULSES

    shelf.add(record(report=report({1: ("A", 9000, 1, 6)}, merges=[(2, 1)])))
    assert shelf.heard() == {("A", "north"): 6}
    assert not shelf.candidates()
    detail = queries.train_detail(shelf.db, "s-2")
    assert (detail.train.id, detail.train.pulses, len(detail.sightings)) == ("s-1", 6 * PULSES, 6)
    assert list(shelf.trains()) == ["s-1"]


def test_a_crowded_stream_with_previews_is_stored_as_the_pipeline_reports_it(shelf):
    pulses, _ = simulate_scene(invent_emitters(20, 3), 0.5, 3)
    pipeline, reports, records = Pipeline(Recognizer(Model())), [], []
    for start in range(0, len(pulses), 777):
        reports.append(pipeline.push(pulses[start : start + 777]))
        both = {"report": reports[-1], "provisional": pipeline.preview()}
        records.append(record(**{key: report_to_proto(each) for key, each in both.items()}))
    reports.append(pipeline.flush())
    records.append(record(report=report_to_proto(reports[-1])))
    for start in range(0, len(records), 3):
        shelf.add(*records[start : start + 3])

    whole = join_reports(reports)
    assert {name: (t.pulses, t.sightings) for name, t in shelf.trains(limit=9_999).items()} == {
        f"s-{number}": (size, (whole.sightings.train == number).sum())
        for number, size in zip(whole.trains.train, whole.trains.pulses, strict=True)
    }
    assert fact(shelf.db, "dropped_records") == 0


def test_a_merge_by_way_of_a_train_that_was_never_reported(shelf):
    shelf.add(record(report=report({1: ("A", 9000, 1, 1), 3: ("A", 9000, 2, 2)})))
    shelf.add(record(report=report({1: ("A", 9000, 0, 3)}, merges=[(3, 2), (2, 1)])))
    assert {name: train.sightings for name, train in shelf.trains().items()} == {"s-1": 3}


STEP = st.tuples(
    st.dictionaries(
        st.integers(1, 5), st.tuples(st.sampled_from(["A", "B", None]), st.integers(0, 3))
    ),
    st.sampled_from(["settled", "provisional", "merge"]),
    st.booleans(),
)


@given(st.lists(STEP, max_size=12))
def test_totals_match_the_sightings_however_records_are_grouped(steps):
    records, cuts, alive, settled, pending = [], [], {1, 2, 3, 4, 5}, 0, 0
    for at, (trains, kind, cut) in enumerate(steps):
        trains = {k: (name, 1000 * k, n, n) for k, (name, n) in trains.items() if k in alive}
        if not trains:
            continue
        merges = [(max(alive), min(trains))] if kind == "merge" and max(alive) not in trains else []
        alive -= {absorbed for absorbed, _ in merges}
        new = sum(each[2] for each in trains.values())
        settled, pending = (settled, new) if kind == "provisional" else (settled + new, 0)
        field = "provisional" if kind == "provisional" else "report"
        made = report(trains, merges, MIDNIGHT_NS + at * HOUR_NS // 3)
        records.append(record(**{field: made}))
        cuts += [len(records)] * cut
    shelf = Shelf()
    for start, end in zip([0, *cuts], [*cuts, len(records)], strict=True):
        shelf.add(*records[start:end])

    by_name = {}
    for train in shelf.trains().values():
        if train.sightings:
            by_name[train.label, "north"] = by_name.get((train.label, "north"), 0) + train.sightings
    assert shelf.heard() == by_name
    assert sum(by_name.values()) == settled + pending
    assert sum(c.sightings for c in shelf.candidates()) <= by_name.get(("unknown", "north"), 0)
    assert fact(shelf.db, "stored_records") == len(records)
    shelf.db.close()


@given(st.data())
def test_a_damaged_record_is_counted_and_spares_its_neighbours(data):
    good = [
        record(report=report({1: ("A", 9000, 2, 2), 2: (None, 5000, 1, 1)})),
        row_record(table([1000.0, 2000.0]), ["A", None]),
    ][data.draw(st.integers(0, 1))]
    damaged = bytearray(good.SerializeToString())
    for _ in range(data.draw(st.integers(1, 4))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    shelf = Shelf()
    shelf.add(good, bytes(damaged[: data.draw(st.integers(len(damaged) - 2, len(damaged)))]), good)
    stored, dropped = fact(shelf.db, "stored_records"), fact(shelf.db, "dropped_records")
    assert stored >= 2
    assert stored + dropped == 3
    for train in shelf.trains():
        queries.train_detail(shelf.db, train)
    shelf.db.close()


def test_columns_of_the_wrong_length_drop_only_their_record(shelf):
    bad = row_record(table([1.0, 2.0]), ["A", "B"])
    bad.verdicts.known = b"\1"
    shelf.add(row_record(table(5.0), ["A"]), bad, b"\xff\xff", row_record(table(6.0), ["B"]))
    assert shelf.heard() == {("A", "north"): 1, ("B", "north"): 1}
    assert fact(shelf.db, "dropped_records") == 2


def test_emitters_by_site_and_time(shelf):
    for hour in range(72):
        for site in ("north", "south")[: 1 + hour % 2]:
            made = report({1: ("A", 9000, 1, 1)}, toa_ns=MIDNIGHT_NS + hour * HOUR_NS + 5)
            shelf.add(record(f"{site}{hour}", site=site, report=made))

    def hours(since, until):
        times = (timestamp(MIDNIGHT_NS + each * HOUR_NS) for each in (since, until))
        return dict(zip(("since", "until"), times, strict=True))

    assert shelf.heard() == {("A", "north"): 72, ("A", "south"): 36}
    for since, until in [(0, 24), (3, 5), (10, 60), (23, 25), (24, 49), (70, 100)]:
        expected = min(until, 72) - since
        assert shelf.heard(site="north", **hours(since, until)) == {("A", "north"): expected}
        assert len(shelf.trains(site="north", **hours(since, until))) == expected
    assert not shelf.heard(label="B")
    days = queries.list_emitters(shelf.db, pb.ResultFilter(interval="day", site="south")).emitters
    assert [(d.sightings, d.rf_mhz, d.train) for d in days] == [
        (12, 9000, f"south{hour}-1") for hour in (71, 47, 23)
    ]
    with pytest.raises(InputError, match="hour or day"):
        shelf.heard(interval="week")


def steps_of(shelf, query):
    """SQLite's own count of the work done, which no other load disturbs."""
    steps = []
    shelf.db.set_progress_handler(lambda: steps.append(1), 10)
    query()
    shelf.db.set_progress_handler(None, 0)
    return len(steps)


def test_queries_cost_no_more_with_ten_times_the_history():
    shelf, costs = Shelf(), []
    trains = {k: (f"E{k}" if k > 2 else None, 1000 * k, 1, 1) for k in range(1, 9)}

    def add(hours, site):
        made = (report(trains, toa_ns=MIDNIGHT_NS + hour * HOUR_NS) for hour in hours)
        shelf.add(
            *(record(f"{site}{h}", site=site, report=r) for h, r in zip(hours, made, strict=True))
        )

    add(range(1), "rare")
    for start, end in [(0, 48), (48, 480)]:
        add(range(start, end), "north")
        today, first_day = (timestamp(MIDNIGHT_NS + h * HOUR_NS) for h in (end - 24, 24))
        asked = [
            partial(shelf.heard, since=today),
            partial(shelf.heard, until=first_day),
            partial(shelf.candidates),
            partial(queries.train_detail, shelf.db, "north3-1"),
            *(
                partial(shelf.trains, limit=20, **wanted)
                for wanted in (
                    {},
                    {"site": "rare"},
                    {"site": "north", "label": "E5"},
                    {"site": "rare", "label": "E5"},
                    {"edge": "e"},
                    {"candidate": "1"},
                    {"label": "nobody", "edge": "e"},
                    {"label": "unknown", "receiver": "none", "candidate": "1", "page": "5.5"},
                    {"until": first_day},
                )
            ),
        ]
        costs.append([steps_of(shelf, each) for each in asked])
    assert (np.array(costs[1]) <= 1.5 * np.array(costs[0]) + 10).all(), costs
    shelf.db.close()


def test_untuned_cut_pulses_group_only_within_a_request(shelf):
    blind = table([np.nan] * 3, np.nan)
    shelf.add(*(row_record(blind, [None] * 3, time_ns=MIDNIGHT_NS + 10**6 * k) for k in range(2)))
    assert [each.sightings for each in shelf.candidates()] == [3, 3]


def test_a_long_train_is_found_at_any_time_within_it(shelf):
    for day in (0, 30):
        shelf.add(record(report=report({1: ("A", 9000, 1, 1)}, toa_ns=MIDNIGHT_NS + day * DAY_NS)))
    since, until = (timestamp(MIDNIGHT_NS + day * DAY_NS) for day in (3, 4))
    assert list(shelf.trains(since=since, until=until)) == ["s-1"]
    assert not shelf.trains(until=timestamp(MIDNIGHT_NS))


def test_pages_of_trains_miss_and_repeat_none(shelf):
    shelf.add(record(report=report(dict.fromkeys(range(1, 26), ("A", 9000, 1, 1)))))
    wanted, seen = pb.ResultFilter(limit=10), []
    while True:
        page = queries.list_trains(shelf.db, wanted)
        seen += [train.id for train in page.trains]
        if not (page.next_page):
            break
        wanted.page = page.next_page
    assert sorted(seen) == sorted(f"s-{k}" for k in range(1, 26))
    with pytest.raises(InputError, match="next_page"):
        shelf.trains(page="1.' OR 1")
    with pytest.raises(NotFoundError):
        queries.train_detail(shelf.db, "s-" + "9" * 30)


def test_a_clock_that_is_not_unix_time_ends_at_the_answer(shelf):
    now_ns = time.time_ns()
    shelf.add(record("own", time_ns=now_ns, report=report({1: ("A", 9000, 1, 1)}, toa_ns=5000)))
    shelf.add(record("unix", report=report({1: ("A", 9000, 1, 1)}, toa_ns=MIDNIGHT_NS)))
    first_ns = {name: t.first_seen.ToNanoseconds() for name, t in shelf.trains().items()}
    assert first_ns == {"own-1": now_ns - 1000, "unix-1": MIDNIGHT_NS}


def test_unknowns_are_grouped_across_sites_time_and_restarts(shelf):
    shelf.add(record("a", report=report({1: (None, 9000, 2, 2), 2: (None, 3000, 1, 1)})))
    shelf.groups = candidates.load_groups(shelf.db)
    shelf.add(record("b", site="south", report=report({1: (None, 9000.1, 3, 3)})), edge="f")
    shelf.add(row_record(table([9000.2, 3000.0, 5000.0]), [None] * 3))
    found = [(round(c.rf_mhz), c.sightings, list(c.sites)) for c in shelf.candidates()]
    assert found == [(9000, 6, ["north", "south"]), (3000, 2, ["north"]), (5000, 1, ["north"])]
    assert len(shelf.candidates(site="south")) == 1
    announced = shelf.db.execute("SELECT count(*) FROM events WHERE kind = 'candidate'")
    assert announced.fetchone()[0] == 2


def test_retention_by_age_spares_labelled_examples(shelf):
    shelf.add(record("old", report=report({1: (None, 9000, 20, 20), 2: ("A", 3000, 0, 0)})))
    labels.label_train(shelf.db, "old-1", "Kept")
    between_ns = time.time_ns()
    shelf.add(record("new", report=report({1: ("A", 3000, 5, 5)})))
    while retention.expire(shelf.db, between_ns, 1 << 40):
        pass
    assert list(shelf.trains()) == ["new-1"]
    assert fact(shelf.db, "expired_sightings") == 20

    while retention.expire(shelf.db, between_ns + 3 * DAY_NS, 1 << 40):
        pass
    assert not shelf.trains()
    assert not shelf.heard()
    (kept,) = examples.in_force(shelf.db, 0)
    assert (kept["name"], len(examples.decoded(kept).features)) == ("Kept", 20)


def test_the_size_limit_keeps_the_file_from_growing(shelf):
    limit = 8_000_000
    for k in range(40):
        shelf.add(record(f"s{k}", report=report({1: ("A", 9000, 5000, 5000)})))
        while retention.expire(shelf.db, 0, limit):
            pass
        assert retention.used_bytes(shelf.db) <= limit
    assert shelf.db.execute("PRAGMA page_count").fetchone()[0] * 4096 < 1.3 * limit
    assert "s39-1" in shelf.trains()
    assert "s0-1" not in shelf.trains()
    assert shelf.heard() == {("A", "north"): 200_000}


async def test_export_has_utc_times_versions_and_safe_text(shelf, tmp_path):
    made = report({1: ("=cmd()", 9000, 2, 2), 2: (None, 3000, 1, 1)}, toa_ns=MIDNIGHT_NS)
    shelf.add(record(version=7, report=made))
    labels.label_train(shelf.db, "s-2", 'Mine, "too"')

    trains = pl.read_csv(io.BytesIO(await exported(tmp_path)))
    assert trains["label"].to_list() == ["'=cmd()", 'Mine, "too"']
    assert trains["first_seen"][0] == "2024-10-04T00:00:00.000000Z"
    assert trains["model_version"].to_list() == [7, 7]
    rows = json.loads(await exported(tmp_path, rows="sightings", format="json"))
    assert [(r["train"], r["label"], r["verdict"], r["rf_mean_mhz"]) for r in rows] == [
        *[("s-1", "=cmd()", "=cmd()", 9000)] * 2,
        ("s-2", 'Mine, "too"', "unknown", 3000),
    ]
    shelf.add(record(report=report({1: ("=cmd()", 9000, 3, 5)}, toa_ns=MIDNIGHT_NS + DAY_NS)))
    for bound, expected in [("since", 3), ("until", 2)]:
        wanted = {bound: timestamp(MIDNIGHT_NS + 10**9), "label": "=cmd()"}
        text = await exported(tmp_path, rows="sightings", format="json", filter=wanted)
        assert len(json.loads(text)) == expected
    nothing = {"filter": {"site": "elsewhere"}, "format": "json"}
    assert json.loads(await exported(tmp_path, **nothing)) == []
    with pytest.raises(InputError, match="csv or json"):
        await exported(tmp_path, format="xml")


async def test_every_row_comes_back_exactly_whatever_its_columns(shelf, tmp_path):
    rng = np.random.default_rng(0)
    rf_mhz, names = rng.uniform(1000, 9000, 25_000), rng.choice(["A", "B", "C"], 25_000)
    sizes = np.r_[0, 1, 2, 3, 500, 25_000]
    shelf.add(*(row_record(table(rf_mhz[a:b]), names[a:b]) for a, b in pairwise(sizes)))
    own = FeatureTable({"gain": np.array([1.5, np.nan])}, {"site": Category.of([None, "x"])})
    shelf.add(row_record(own[:1], ["D"]), row_record(own[1:], [None]))

    rows = pl.read_csv(
        io.BytesIO(await exported(tmp_path, rows="sightings")), infer_schema_length=None
    )
    standard = rows.drop_nulls("rf_mean_mhz").sort("rf_mean_mhz")
    assert standard["rf_mean_mhz"].to_list() == np.sort(rf_mhz).tolist()
    assert standard["label"].to_list() == names[np.argsort(rf_mhz)].tolist()
    others = rows.filter(pl.col("rf_mean_mhz").is_null()).select("label", "gain", "feature_site")
    assert others.sort("label").rows() == [("D", 1.5, None), ("unknown", None, "x")]


def held_by_train(db):
    return {row["train"]: examples.held_out(row)[0].tolist() for row in examples.in_force(db, 0)}


def test_whole_trains_are_held_out_and_for_good(shelf):
    shelf.add(record(report=report({k: (None, 9000 + k / 100, 10, 10) for k in range(1, 11)})))
    labels.label_candidate(shelf.db, "1", "X")
    first = held_by_train(shelf.db)
    assert sorted(map(sum, first.values())) == [0] * 8 + [10] * 2

    labels.undo(shelf.db, "")
    for k in range(10, 0, -1):
        labels.label_train(shelf.db, f"s-{k}", f"Other {k}")
    assert held_by_train(shelf.db) == first


def test_a_lone_train_spares_blocks_of_time(shelf):
    for k in range(20):
        shelf.add(
            record(report=report({1: (None, 9000 + k / 100, 1, k + 1)}, toa_ns=MIDNIGHT_NS + k))
        )
    labels.label_train(shelf.db, "s-1", "X")
    assert np.flatnonzero(held_by_train(shelf.db)[1]).tolist() == [6, 7, 16, 17]


def test_a_correction_overrides_a_label_until_it_is_undone(shelf):
    shelf.add(record(report=report({1: (None, 9000, 4, 4), 2: (None, 9000.1, 6, 6)})))

    def taught():
        return sorted((row["name"], row["sightings"]) for row in examples.in_force(shelf.db, 0))

    first = labels.label_candidate(shelf.db, "1", "X")
    assert not shelf.candidates()
    labels.label_train(shelf.db, "s-2", "Y")
    assert taught() == [("X", 4), ("Y", 6)]
    assert shelf.heard() == {("X", "north"): 4, ("Y", "north"): 6}
    labels.label_train(shelf.db, "s-2", "unknown")
    assert taught() == [("X", 4)]
    assert [c.sightings for c in shelf.candidates()] == [6]

    labels.undo(shelf.db, "")
    labels.undo(shelf.db, "")
    assert taught() == [("X", 4), ("X", 6)]
    labels.undo(shelf.db, first.id)
    assert taught() == []
    assert shelf.heard() == {("unknown", "north"): 10}
    assert [c.sightings for c in shelf.candidates()] == [10]

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from pulseid.core.errors import ConflictError, StorageError
from pulseid.runtime import sqlite
from pulseid.runtime.folders import sole_owner
from pulseid.runtime.sqlite import Database, open_database, transaction

FIRST, SECOND = "CREATE TABLE t (x)", "ALTER TABLE t ADD y DEFAULT 7"


def test_a_database_is_migrated_and_a_newer_one_is_refused(tmp_path):
    with closing(open_database(tmp_path / "d", [FIRST])) as db:
        db.execute("INSERT INTO t VALUES (1)")
        assert db.execute("PRAGMA synchronous").fetchone() == (2,)
    with pytest.raises(sqlite3.OperationalError):
        open_database(tmp_path / "d", [FIRST, f"{SECOND}; not SQL"])
    with closing(open_database(tmp_path / "d", [FIRST, SECOND])) as db:
        assert db.execute("SELECT * FROM t").fetchall() == [(1, 7)]
    with pytest.raises(StorageError, match="newer pulseid"):
        open_database(tmp_path / "d", [FIRST])


def test_a_full_database_says_so_and_keeps_none_of_the_transaction(tmp_path):
    with closing(open_database(tmp_path / "d", [FIRST])) as db:
        db.execute("PRAGMA max_page_count = 8")
        with pytest.raises(StorageError, match="disk is full"), transaction(db):
            db.execute("INSERT INTO t VALUES (1)")
            db.execute("INSERT INTO t VALUES (zeroblob(1000000))")
        with transaction(db):
            db.execute("INSERT INTO t VALUES (2)")
        assert db.execute("SELECT * FROM t").fetchall() == [(2,)]


def test_a_damaged_database_is_named(tmp_path):
    (tmp_path / "d").write_bytes(b"not a database" * 100)
    with pytest.raises(StorageError, match="damaged"):
        open_database(tmp_path / "d", [FIRST])


def test_a_folder_has_one_owner_at_a_time(tmp_path):
    with sole_owner(tmp_path), pytest.raises(ConflictError), sole_owner(tmp_path, 0):
        pass
    with sole_owner(tmp_path, 0):
        pass


async def test_a_small_commit_skips_the_thread_only_on_a_quick_and_idle_disk(tmp_path, monkeypatch):
    def thread_of(_):
        return threading.current_thread()

    with closing(Database(tmp_path / "d", [FIRST])) as db:
        monkeypatch.setattr(sqlite, "_QUICK_S", 1e9)
        assert await db.run_small(thread_of) is threading.current_thread()

        release = threading.Event()
        abandoned = asyncio.create_task(db.run(lambda _: release.wait()))
        await asyncio.sleep(0.1)
        abandoned.cancel()
        asyncio.get_running_loop().call_later(0.1, release.set)
        assert await db.run_small(thread_of) is not threading.current_thread()

        monkeypatch.setattr(sqlite, "_QUICK_S", 0.0)
        assert await db.run_small(thread_of) is not threading.current_thread()

import stat
import tarfile
from contextlib import closing

import pytest

from pulseid.core.errors import InputError
from pulseid.runtime.backup import back_up, restore
from pulseid.runtime.sqlite import open_database

SCHEMA = ["CREATE TABLE t (x)"]


@pytest.fixture
def archive(tmp_path):
    """Taken while one row is only in the log, and another is not yet committed."""
    (folder := tmp_path / "data" / "trainer").mkdir(parents=True)
    (secret := tmp_path / "data" / "token").touch(0o600)
    secret.write_text("secret")
    with closing(open_database(folder / "store.sqlite", SCHEMA)) as db:
        db.executescript("INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2)")
        back_up(tmp_path / "data", tmp_path / "copy.tar.gz")
    return tmp_path / "copy.tar.gz"


def test_a_backup_holds_what_was_committed_and_stays_private(archive, tmp_path):
    restore(archive, back := tmp_path / "back")
    assert sorted(path.name for path in back.rglob("*")) == ["store.sqlite", "token", "trainer"]
    with closing(open_database(back / "trainer" / "store.sqlite", SCHEMA)) as db:
        assert db.execute("SELECT * FROM t").fetchall() == [(1,)]
    assert (back / "token").read_text() == "secret"
    assert {stat.S_IMODE(path.stat().st_mode) for path in (archive, back / "token")} == {0o600}


def test_a_restore_overwrites_nothing(archive, tmp_path):
    with pytest.raises(InputError, match="not empty"):
        restore(archive, tmp_path / "data")
    with pytest.raises(InputError, match="inside the data folder"):
        back_up(tmp_path / "data", tmp_path / "data" / "copy.tar.gz")


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-20], lambda d: d[:-6] + bytes([d[-6] ^ 1]) + d[-5:], lambda d: b"text"]
)
def test_a_damaged_backup_restores_nothing(archive, tmp_path, damage):
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(InputError, match="Cannot read the backup"):
        restore(archive, tmp_path / "back")
    assert not any((tmp_path / "back").iterdir())


@pytest.mark.parametrize("name", ["plain", "../outside"])
def test_another_archive_restores_nothing(tmp_path, name):
    with tarfile.open(tmp_path / "other.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo(name))
    with pytest.raises(InputError):
        restore(tmp_path / "other.tar.gz", tmp_path / "back")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["back", "other.tar.gz"]

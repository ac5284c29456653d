"""The store's copy in a data directory: one SQLite file, which one process uses at a time."""

import fcntl
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from kubedevice.model.problems import InputError

FORMAT = 1
FILE_NAME = "objects.sqlite"

_APPLICATION_ID = int.from_bytes(b"kdev")
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE objects (resource TEXT, namespace TEXT, name TEXT, json BLOB, PRIMARY KEY (resource, namespace, name));
    CREATE TABLE revision (number INTEGER);
    INSERT INTO revision VALUES (0);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class Row(NamedTuple):
    """One object to write."""

    resource: str
    namespace: str
    name: str
    json: bytes | None
    """None removes the object."""


class Disk:
    """An open data directory. Opening and reading raise InputError."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        try:
            with ExitStack() as stack:
                self._open(directory, stack)
                self._resources = stack.pop_all()
        except BlockingIOError:
            raise InputError(f"{directory}: another cluster is running on this data directory") from None
        except OSError as error:
            raise InputError(f"{directory}: cannot use it as a data directory: {error.strerror}") from None
        except sqlite3.Error as error:
            raise self.unreadable(error) from None

    def close(self) -> None:
        self._resources.close()

    def revision(self) -> int:
        """That of the last write, or 0."""
        return next((int(number) for (number,) in self._query("SELECT number FROM revision")), 0)

    def objects(self, resource: str) -> Iterator[bytes]:
        return (json for (json,) in self._query("SELECT json FROM objects WHERE resource = ?", resource))

    def write(self, rows: Iterable[Row], revision: int) -> None:
        """All or nothing, and proof against a power cut once it returns. Raises OSError."""
        try:
            with self._database as database:
                for row in rows:
                    if row.json:
                        database.execute("INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?)", row)
                    else:
                        database.execute("DELETE FROM objects WHERE (resource, namespace, name) = (?, ?, ?)", row[:3])
                database.execute("UPDATE revision SET number = ?", [revision])
        except sqlite3.Error as error:
            raise OSError(f"cannot write to {self.path}: {error}") from None

    def unreadable(self, cause: object) -> InputError:
        return InputError(f"{self.path}: cannot read the cluster's data: {cause}")

    def _query(self, statement: str, *values: str) -> Iterator[tuple[bytes]]:
        try:
            yield from self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise self.unreadable(error) from None

    def _open(self, directory: Path, stack: ExitStack) -> None:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        held = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, held)
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        file = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            os.fchmod(file, 0o600)  # SQLite gives its log the same mode
        finally:
            os.close(file)
        self._database = database = sqlite3.connect(self.path.absolute(), timeout=0)
        stack.callback(database.close)
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        (owner,), (version,) = (database.execute(f"PRAGMA {x}").fetchone() for x in ("application_id", "user_version"))
        is_empty = not database.execute("SELECT 1 FROM sqlite_master").fetchall()
        if not is_empty and owner != _APPLICATION_ID:
            raise self.unreadable("it is some other program's database")
        if not is_empty and version != FORMAT:
            raise self.unreadable(f"it has the format {version}, and this kubedevice knows {FORMAT}; use a newer one")
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")
        if is_empty:
            database.executescript(_SCHEMA)
            os.fsync(held)

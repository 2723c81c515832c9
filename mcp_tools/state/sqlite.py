"""The default store: one SQLite file that any number of local processes share."""

import json
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio.lowlevel
import anyio.to_thread
from filelock import FileLock

from mcp_tools.errors import StoreError
from mcp_tools.state.store import MAX_BLOB_BYTES, MAX_STREAM_ENTRIES, Change, may_sync_later

T = TypeVar("T")

_BUSY_SECONDS = 30
_TRY_SECONDS = 0.25
_SWEEP_SECONDS = 1
_SYNC_SECONDS = 0.2
_QUICK_COMMIT_SECONDS = 0.002

_PUT = """INSERT INTO records VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, value = excluded.value"""
_NUMBERED = "stream = ? AND number IN (SELECT value FROM json_each(?))"
_HELD = "SELECT TOTAL(held) FROM owners"
_DROP_OLDEST_OF_HEAVIEST = """DELETE FROM blobs WHERE rowid = (
    SELECT MIN(rowid) FROM blobs
    WHERE owner = (SELECT owner FROM owners ORDER BY held + (owner = ?) * ? DESC LIMIT 1))"""


FORMAT_VERSION = 1
_TABLES = (
    "CREATE TABLE blobs (key TEXT PRIMARY KEY, owner TEXT, expires REAL, size INTEGER, data BLOB)",
    "CREATE INDEX blobs_by_expiry ON blobs (expires)",
    "CREATE INDEX blobs_by_owner ON blobs (owner)",
    "CREATE TABLE owners (owner TEXT PRIMARY KEY, held INTEGER)",
    """CREATE TRIGGER blob_added AFTER INSERT ON blobs BEGIN
        INSERT INTO owners VALUES (new.owner, new.size)
        ON CONFLICT (owner) DO UPDATE SET held = held + new.size;
    END""",
    """CREATE TRIGGER blob_removed AFTER DELETE ON blobs BEGIN
        UPDATE owners SET held = held - old.size WHERE owner = old.owner;
        DELETE FROM owners WHERE owner = old.owner AND held = 0;
    END""",
    "CREATE TABLE records (key TEXT PRIMARY KEY, expires REAL, value TEXT)",
    "CREATE INDEX records_by_expiry ON records (expires)",
    "CREATE TABLE streams (stream TEXT, number INTEGER, entry TEXT, PRIMARY KEY (stream, number))",
)


class _Write:
    """A change to the file, and then what it returned or raised."""

    def __init__(self, change: Callable[[sqlite3.Connection], Any]) -> None:
        self.change = change
        self.result: Any = None
        self.error: Exception | None = None


class SqliteStore:
    def __init__(self, path: Path, *, max_blob_bytes: int = MAX_BLOB_BYTES) -> None:
        self._path = path
        self._max_blob_bytes = max_blob_bytes
        self._lock = threading.Lock()
        self._turn = anyio.CapacityLimiter(1)  # Waiters queue here, and hold no thread.
        self._committing = anyio.Lock()
        self._waiting: list[_Write] = []
        self._swept_at = 0.0
        self._sync_timer: threading.Timer | None = None
        self._sync_at: float | None = None
        """When the oldest commit that is not on the disk yet must be."""
        self._syncs: bool | None = None
        """Whether the connection is set to sync each commit."""
        self._commit_seconds = 0.0  # A running average.
        self._connection: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None

    async def get(self, key: str) -> Any:
        """Read on the event loop, since one row costs far less than a trip to a thread.

        In WAL mode a read waits for no writer. It has a connection of its own, since under load
        reads that queued behind one write would keep each other queued.
        """
        await anyio.lowlevel.checkpoint()
        if reader := self._reader:
            with suppress(sqlite3.Error):  # The thread waits, or says what is wrong.
                return _get(reader, key)
        return await self._run(lambda db: _get(db, key))

    async def update(self, key: str, change: Change, ttl: float | None = None) -> Any:
        def update(db: sqlite3.Connection) -> Any:
            old = _get(db, key)
            new = change(old)
            if new != old:
                now = time.time()
                if now > self._swept_at + _SWEEP_SECONDS:
                    self._swept_at = now
                    db.execute("DELETE FROM records WHERE expires <= ?", [now])
                if new is None:
                    db.execute("DELETE FROM records WHERE key = ?", [key])
                else:
                    db.execute(_PUT, [key, math.inf if ttl is None else now + ttl, json.dumps(new)])
            return new

        return await self._write(update, is_small=True)

    async def scan(self, prefix: str) -> dict[str, Any]:
        query = "SELECT key, value FROM records WHERE key >= ? AND key < ? AND expires > ?"
        rows = await self._read(query, prefix, prefix + "\U0010ffff", time.time())
        return {key: json.loads(value) for key, value in rows}

    async def put_blob(self, key: str, data: bytes, ttl: float, owner: str = "") -> None:
        if len(data) > self._max_blob_bytes:
            raise StoreError(f"{len(data):,} bytes is past the cap of {self._max_blob_bytes:,}.")

        def put(db: sqlite3.Connection) -> None:
            now = time.time()
            db.execute("DELETE FROM blobs WHERE key = ? OR expires <= ?", [key, now])
            while db.execute(_HELD).fetchone()[0] + len(data) > self._max_blob_bytes:
                if not db.execute(_DROP_OLDEST_OF_HEAVIEST, [owner, len(data)]).rowcount:
                    break
            row = [key, owner, now + ttl, len(data), data]
            db.execute("INSERT INTO blobs VALUES (?, ?, ?, ?, ?)", row)

        await self._write(put)

    async def get_blob(self, key: str) -> bytes | None:
        rows = await self._read(
            "SELECT data FROM blobs WHERE key = ? AND expires > ?", key, time.time()
        )
        return rows[0][0] if rows else None

    async def append(self, stream: str, entries: Sequence[Any]) -> None:
        def append(db: sqlite3.Connection) -> None:
            too_old = _extend(db, stream, entries) - MAX_STREAM_ENTRIES
            db.execute("DELETE FROM streams WHERE stream = ? AND number <= ?", [stream, too_old])

        await self._write(append, is_small=len(entries) < 20)

    async def read(self, stream: str, *, after: int = 0, last: int) -> list[tuple[int, Any]]:
        query = """SELECT number, entry FROM streams WHERE stream = ? AND number > ?
            ORDER BY number DESC LIMIT ?"""
        rows = await self._read(query, stream, after, last)
        return [(number, json.loads(entry)) for number, entry in reversed(rows)]

    async def extend(self, stream: str, entries: Sequence[Any]) -> int:
        last: int = await self._write(
            lambda db: _extend(db, stream, entries), is_small=len(entries) < 20
        )
        return last

    async def pick(self, stream: str, numbers: Sequence[int]) -> dict[int, Any]:
        query = f"SELECT number, entry FROM streams WHERE {_NUMBERED}"
        rows = await self._read(query, stream, json.dumps(numbers))
        return {number: json.loads(entry) for number, entry in rows}

    async def remove(self, stream: str, numbers: Sequence[int]) -> None:
        query = f"DELETE FROM streams WHERE {_NUMBERED}"
        await self._write(lambda db: db.execute(query, [stream, json.dumps(numbers)]).rowcount)

    async def seconds_left(self, key: str) -> float | None:
        """None for a record that does not expire, or is not there."""
        rows = await self._read("SELECT expires FROM records WHERE key = ?", key)
        return rows[0][0] - time.time() if rows and rows[0][0] < math.inf else None

    async def scrub(self) -> None:
        """Leave no replaced or deleted value in the file's free space, or in its log."""

        def scrub(db: sqlite3.Connection) -> None:
            db.execute("VACUUM")
            db.execute("PRAGMA busy_timeout = 1000")  # Writers wait too.
            # SQLite does not wait for another process's checkpoint, only for readers.
            for _ in range(3):
                is_busy = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                if not is_busy:
                    return
                time.sleep(0.5)
            raise StoreError(f"Another program keeps reading {self._path.name}.")

        gives_up_at = time.monotonic() + _BUSY_SECONDS
        while True:
            try:  # In short tries, since the writes that queue behind it cannot be cancelled.
                return await self._run(scrub, busy_seconds=_TRY_SECONDS)
            except StoreError as error:
                if not _is_locked(error) or time.monotonic() > gives_up_at:
                    raise

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._sync_timer:
                self._sync_timer.cancel()
                self._sync_timer = None
            self._sync()
            for db in filter(None, [self._reader, self._connection]):
                db.close()
            self._reader = self._connection = self._syncs = None

    async def _read(self, query: str, *values: object) -> list[sqlite3.Row]:
        return await self._run(lambda db: db.execute(query, values).fetchall())

    async def _write(
        self, change: Callable[[sqlite3.Connection], object], *, is_small: bool = False
    ) -> Any:
        """Commit a change. Those that wait together share a commit, so the queue stays short.

        It is never cancelled half-way, since a caller that leaves must know what it has written.
        It can be cancelled between its tries, while another process has the file locked.
        """
        gives_up_at = time.monotonic() + _BUSY_SECONDS
        while True:
            await anyio.lowlevel.checkpoint_if_cancelled()
            write = _Write(change)
            if not (is_small and self._commit_here(write)):
                await self._commit_in_a_batch(write)
            if write.error is None:
                return write.result
            if not _is_locked(write.error) or time.monotonic() > gives_up_at:
                raise write.error

    def _commit_here(self, write: _Write) -> bool:
        """Commit on the event loop, which on a quick disk beats a thread. False if it must wait."""
        db = self._connection
        is_quick = may_sync_later.get() or self._commit_seconds < _QUICK_COMMIT_SECONDS
        if not (db and is_quick and not self._waiting and self._lock.acquire(blocking=False)):
            return False
        try:
            self._commit([write], db, is_synced=not may_sync_later.get())
            return True
        except sqlite3.Error:  # Another process is writing. If it is worse, the thread will say.
            write.error = None
            return False
        finally:
            self._lock.release()

    def _commit(
        self, writes: Sequence[_Write], db: sqlite3.Connection, *, is_synced: bool = True
    ) -> None:
        """If it is not synced to the disk now, it is in a moment."""
        if is_synced != self._syncs:
            db.execute(f"PRAGMA synchronous = {'FULL' if is_synced else 'NORMAL'}")
            self._syncs = is_synced
        began, changes = time.perf_counter(), db.total_changes
        _commit(writes, db)
        if db.total_changes == changes:
            return  # SQLite has neither written nor synced.
        if is_synced:
            self._commit_seconds += (time.perf_counter() - began - self._commit_seconds) / 8
            if not any(write.error for write in writes):  # Else the changes may have been undone.
                self._sync_at = None  # Syncing the WAL has synced the earlier commits too.
        elif self._sync_at is None:
            self._sync_at = time.monotonic() + _SYNC_SECONDS
            self._set_sync_timer()

    def _set_sync_timer(self) -> None:
        if self._sync_at and not self._sync_timer:
            self._sync_timer = threading.Timer(self._sync_at - time.monotonic(), self._sync_if_due)
            self._sync_timer.start()

    def _sync_if_due(self) -> None:
        with self._lock:
            self._sync_timer = None
            if self._sync_at and self._sync_at <= time.monotonic():
                self._sync()
            self._set_sync_timer()

    def _sync(self) -> None:
        if self._sync_at and self._connection:
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        self._sync_at = None

    async def _commit_in_a_batch(self, write: _Write) -> None:
        batch = self._waiting
        batch.append(write)
        with anyio.CancelScope(shield=True):
            async with self._committing:
                if batch is not self._waiting:  # An earlier writer has committed it.
                    return
                self._waiting = []
                try:
                    await self._run(partial(self._commit, batch), busy_seconds=_TRY_SECONDS)
                except StoreError as error:
                    _fail_all(batch, error)
                except BaseException:
                    _fail_all(batch, StoreError("The write was interrupted."))
                    raise

    async def _run(
        self, work: Callable[[sqlite3.Connection], T], busy_seconds: float = _BUSY_SECONDS
    ) -> T:
        def locked() -> T:
            with self._lock:
                db = self._connection = self._connection or _connect(self._path)
                self._reader = self._reader or _connect_to_read(self._path)
                # Only in a thread may the connection wait for another process.
                db.execute(f"PRAGMA busy_timeout = {busy_seconds * 1_000:.0f}")
                try:
                    return work(db)
                finally:
                    db.execute("PRAGMA busy_timeout = 0")

        try:
            return await anyio.to_thread.run_sync(locked, limiter=self._turn)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot use the state file {self._path.name}: {error}") from error


def _fail_all(writes: Sequence[_Write], error: StoreError) -> None:
    for write in writes:
        write.error = error


def _is_locked(error: Exception) -> bool:
    return getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _get(db: sqlite3.Connection, key: str) -> Any:
    query = "SELECT value FROM records WHERE key = ? AND expires > ?"
    row = db.execute(query, [key, time.time()]).fetchone()
    return json.loads(row[0]) if row else None


def _extend(db: sqlite3.Connection, stream: str, entries: Sequence[Any]) -> int:
    query = "SELECT COALESCE(MAX(number), 0) FROM streams WHERE stream = ?"
    last: int = db.execute(query, [stream]).fetchone()[0]
    rows = [(stream, n, json.dumps(entry)) for n, entry in enumerate(entries, last + 1)]
    db.executemany("INSERT INTO streams VALUES (?, ?, ?)", rows)
    return last + len(rows)


def _commit(writes: Sequence[_Write], db: sqlite3.Connection) -> None:
    """One transaction for all. A change that raises is undone alone, unless SQLite failed."""
    is_batch = len(writes) > 1
    with db:
        db.execute("BEGIN IMMEDIATE")
        for write in writes:
            if is_batch:
                db.execute("SAVEPOINT one")
            try:
                write.result = write.change(db)
            except sqlite3.Error:
                raise
            except Exception as error:
                write.error = error
                db.execute("ROLLBACK TO one" if is_batch else "ROLLBACK")
            if is_batch:
                db.execute("RELEASE one")


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        # SQLite does not wait for a lock when it changes the journal mode.
        with FileLock(path.with_suffix(".lock"), mode=0o600):
            db.execute("PRAGMA journal_mode = WAL")
            _create_tables(db, path)
    except BaseException:
        db.close()
        raise
    return db


def _connect_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)


def _create_tables(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, and this version reads up to {FORMAT_VERSION}. "
            "Upgrade mcp-tools."
        )
    if version == 0:
        tables = ";".join(_TABLES)
        db.executescript(f"BEGIN; {tables}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT")

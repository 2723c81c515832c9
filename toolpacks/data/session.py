"""One call's private DuckDB database, which ends when the call does."""

import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio.to_thread

from mcp_tools import Code, Context, ToolError
from toolpacks._limits import optional
from toolpacks._roots import Roots

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")

LIMITS = {"memory_limit": "1GiB", "max_temp_directory_size": "4GiB"}
_RESTRICTIONS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}


class Session:
    def __init__(
        self, db: "DuckDBPyConnection", ctx: Context, scratch: Path, ended: threading.Event
    ) -> None:
        self.db = db
        self.ctx = ctx
        self.roots = Roots(ctx)
        self.scratch = scratch
        self.ended = ended
        self.reads = ExitStack()
        """The files that count as read by the caller, once the call has succeeded."""
        self.notes: list[str] = []
        """What the reader of the reply must know about how the files were read or written."""

    def one(self, sql: str, *parameters: object) -> tuple[Any, ...]:
        return self.db.execute(sql, parameters).fetchall()[0]

    def columns(self, table: str) -> dict[str, str]:
        relation = self.db.sql(f"FROM {quoted(table)}")
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def count(self, table: str) -> int:
        return int(self.one(f"SELECT count(*) FROM {quoted(table)}")[0])

    def new_name(self) -> str:
        """A name for a table of our own, which cannot clash with one that the caller names."""
        return f"staged_{uuid.uuid4().hex}"

    def seal(self) -> None:
        """From now on, SQL reaches no file outside the scratch folder and changes no setting."""
        self.db.execute("SET allowed_directories = ?", [[str(self.scratch)]])
        self.db.execute("SET enable_external_access = false; SET lock_configuration = true")

    def check(self) -> None:
        if self.ended.is_set():
            raise ToolError(Code.TIMEOUT, "The call was stopped.")

    def watched(self, items: Iterable[T]) -> Iterator[T]:
        """The items, with a check before each that the call has not been stopped."""
        for item in items:
            self.check()
            yield item


async def in_session(ctx: Context, work: Callable[[Session], dict[str, Any]]) -> dict[str, Any]:
    """Do `work` in a thread, and interrupt it if the call times out or is cancelled."""
    ended = threading.Event()
    try:
        return await anyio.to_thread.run_sync(_run, ctx, work, ended, abandon_on_cancel=True)
    finally:
        ended.set()


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def is_numeric(kind: str) -> bool:
    is_decimal = kind.startswith("DECIMAL") and kind.endswith(")")
    return is_decimal or kind.endswith(("INT", "INTEGER", "FLOAT", "DOUBLE"))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _run(
    ctx: Context, work: Callable[[Session], dict[str, Any]], ended: threading.Event
) -> dict[str, Any]:
    try:
        import duckdb
    except ImportError as error:
        fix = "install mcp-tools again"
        if "DLL load failed" in str(error):
            fix = "install or update Microsoft's Visual C++ runtime"
        message = f"DuckDB cannot be loaded: {error}"
        raise ToolError(Code.NOT_CONFIGURED, message, next=f"Ask the user to {fix}.") from None

    with (
        tempfile.TemporaryDirectory(prefix="mcp-tools-data-") as scratch,
        duckdb.connect(config={**LIMITS, **_RESTRICTIONS, "temp_directory": scratch}) as db,
    ):
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        session = Session(db, ctx, Path(scratch), ended)
        finished = threading.Event()
        watcher = threading.Thread(target=_interrupt, args=[db, ended, finished], daemon=True)
        watcher.start()
        try:
            with session.reads:
                return work(session) | optional(ctx, notes=session.notes)
        except duckdb.OutOfMemoryException:
            raise ToolError(
                Code.TOO_LARGE,
                f"The work needs more than {LIMITS['memory_limit']} of memory.",
                next="Filter or aggregate earlier, or use smaller files.",
            ) from None
        finally:
            finished.set()
            ended.set()
            watcher.join()


def _interrupt(db: "DuckDBPyConnection", ended: threading.Event, finished: threading.Event) -> None:
    ended.wait()
    # Again and again, since an interrupt that falls between two statements is lost.
    while not finished.is_set():
        db.interrupt()
        finished.wait(0.01)

"""SQL over the log. DuckDB reads through pyarrow, so S3 needs no DuckDB extension."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from graphwright.audit.listing import retrying
from graphwright.audit.log import AuditLog
from graphwright.audit.reader import ChangeFiles, read_results
from graphwright.audit.rows import storable
from graphwright.audit.schema import CHANGES, RESULTS
from graphwright.audit.scope import WHOLE_LOG, Scope
from graphwright.errors import ConfigError

T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any] | None

_SCAN_FAILED = "reading the stream registered as '_changes' failed"

_CURRENT = """
    CREATE VIEW current AS
    SELECT * FROM results WHERE status = 'published'
    QUALIFY row_number() OVER (
        PARTITION BY repository, model ORDER BY finished_at DESC, result_id DESC) = 1
"""


class Session:
    """One moment of the log, as the views `results` and `current`, and `changes` once opened.

    `log.results` is the whole history, whatever the scope.
    """

    def __init__(self, log: AuditLog, scope: Scope, database: duckdb.DuckDBPyConnection) -> None:
        self._store = log.store
        self._database = database
        self._history = read_results(log)
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; CREATE SCHEMA log")
        self.view("log.results", self._history)
        self.results = scope.select(self._history)
        self.view("results", self.results)
        database.execute(_CURRENT)

    @cached_property
    def change_files(self) -> ChangeFiles:
        return ChangeFiles(self._store, self._history)

    def view(self, name: str, rows: Any) -> None:
        """Give Arrow rows a name for later queries."""
        source = f"_{name.replace('.', '_')}"
        self._database.register(source, rows)
        self._database.execute(f"CREATE OR REPLACE VIEW {name} AS FROM {source}")

    def open_changes(self, results: pa.Table | None = None) -> None:
        """Define `changes` as the rows of some results, or of all, reading only their files."""
        wanted = self.results if results is None else results
        files = self.change_files
        rows = files.everything() if wanted is self._history else files.around(wanted)
        self._database.register("_changes", rows)
        self._database.register("_wanted", wanted.select(["result_id"]))
        # A crash can leave changes with no result.
        self._database.execute(
            "CREATE OR REPLACE VIEW changes AS FROM _changes SEMI JOIN _wanted USING (result_id)"
        )

    def table(self, sql: str, parameters: Parameters = None) -> pa.Table:
        try:
            relation = self._database.sql(sql, params=parameters)
            # A statement such as COPY gives no rows.
            return pa.table({}) if relation is None else relation.to_arrow_table()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if _SCAN_FAILED in str(error):
                raise self.change_files.damage(error) from error
            raise ConfigError(f"{error}\n\n{_columns()}") from error

    def rows(self, sql: str, parameters: Parameters = None) -> list[dict[str, Any]]:
        return list(self.table(sql, parameters).to_pylist())


def ask(log: AuditLog, question: Callable[[Session], T], scope: Scope = WHOLE_LOG) -> T:
    """Answer from one moment of the log. A compaction may cause `question` to be called again."""

    def once() -> T:
        # By default a large sort spills into the working directory.
        with tempfile.TemporaryDirectory(prefix="graphwright-sql-") as spill:
            settings: dict[str, Any] = {
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
                "temp_directory": spill,
            }
            with duckdb.connect(config=settings) as database:
                return question(Session(log, scope, database))

    return retrying(log.store, once)


def query(
    log: AuditLog, sql: str, parameters: Parameters = None, scope: Scope = WHOLE_LOG
) -> pa.Table:
    """Run SQL over `results`, `changes` and `current`. Pass users' text as `parameters`."""
    if not sql.strip(" \t\r\n;"):
        raise ConfigError(f"the query is empty\n\n{_columns()}")

    def run(session: Session) -> pa.Table:
        session.open_changes()
        return session.table(storable(sql), parameters)

    return ask(log, run, scope)


def _columns() -> str:
    return f"results, current: {', '.join(RESULTS)}\n\nchanges: {', '.join(CHANGES)}"

"""Writes audit logs without running a rewrite, and asks them questions as a user would."""

import json
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner

from graphwright.audit.queries import query
from graphwright.audit.rows import Result
from graphwright.cli import main
from graphwright.graph.change import Change

START = datetime(2026, 3, 1, 2, 30, tzinfo=UTC)


def change(node="x", **columns):
    defaults = {"rewrite": "freeze", "rewrite_version": "1", "action": "modified", "reason": "Why."}
    return Change(node=node, **defaults | columns)


def sealed(log, model, changes=(), *, day=0, **columns):
    """A result of the run `run-<day>`, ready to be written."""
    defaults = {
        "run_id": f"run-{day}",
        "repository": "speech",
        "status": "published",
        "finished_at": START + timedelta(days=day),
    }
    result = Result(model=model, change_count=len(changes), **defaults | columns)
    return replace(result, changes_sha256=log.seal(result, changes))


def record(log, model, changes=(), **columns):
    """Write a result and its changes in the order that publishing does."""
    result = sealed(log, model, changes, **columns)
    log.write_changes(result, changes)
    if result.status == "published":
        result = log.commit(result, 1, uuid.uuid4().hex)
    log.write_result(result)
    return result


def answer(log, sql, parameters=None):
    return [tuple(row.values()) for row in query(log, sql, parameters).to_pylist()]


def audit(log, *arguments, status=0):
    """Run `graphwright audit ... --log LOCATION` in this process."""
    done = CliRunner().invoke(
        main, ["audit", *map(str, arguments), "--log", log.location], catch_exceptions=False
    )
    assert done.exit_code == status, done.output
    return done


def audit_json(log, *arguments, status=0):
    return json.loads(audit(log, *arguments, "--json", status=status).stdout)


def files(log, table):
    return sorted(Path(log.location, table).rglob("*.parquet"))


def edit_rows(path, edit):
    """Rewrite a Parquet file with `edit(rows)`, keeping its metadata."""
    file = pq.ParquetFile(path)
    table = file.read()
    edited = pa.Table.from_pylist(edit(table.to_pylist()), table.schema)
    pq.write_table(edited.replace_schema_metadata(file.metadata.metadata), path)


# Text that means something to SQL, HTML, terminals, spreadsheets or templates.
AWKWARD = [
    "'; DROP TABLE results; --",
    '</script><img src=x onerror="document.title=1">',
    "<!--<script>",
    "[bold red]x[/]",
    "\x1b[2J\x07",
    "=HYPERLINK(1)",
    'a,"b"\nc',
    "{{ 7 * 7 }} 100% $name _",
    "é 模型",
]

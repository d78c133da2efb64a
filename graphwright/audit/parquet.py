"""How the tables are encoded as Parquet."""

import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from graphwright.audit.damage import damaged
from graphwright.audit.rows import Columns, Result
from graphwright.audit.schema import (
    FORMAT_VERSION,
    NESTED,
    SHARED,
    TABLES,
    Kind,
    require_known_version,
)

# A row group is the least that a question can read, so it is kept small.
GROUP_ROWS = 16_384
_FILTERED_ROWS = 2_048

_VERSION = b"graphwright.format_version"
_SOURCES = b"graphwright.sources"
_BODY = b"graphwright.body_crc32"

_TYPES = {
    "text": pa.string(),
    "texts": pa.list_(pa.field("element", pa.string())),
    "time": pa.timestamp("us", "UTC"),
    "count": pa.int64(),
    "shape": pa.list_(pa.field("element", pa.int64())),
    "measure": pa.float64(),
    "bytes": pa.binary(),
}

# Row groups are skipped by these. Statistics of the rest would only swell the footer.
_FILTERED = ("result_id", "run_id", "finished_at", "repository", "model", "rewrite", "action")


@cache
def arrow_schema(table: str) -> pa.Schema:
    """The schema of `results` or `changes`."""
    return pa.schema(_fields(TABLES[table]))


def _fields(columns: dict[str, Kind]) -> Iterator[tuple[str, pa.DataType]]:
    for name, kind in columns.items():
        if kind == "rows":
            yield name, pa.list_(pa.field("element", pa.struct(_fields(NESTED[name]))))
        else:
            yield name, _TYPES[kind]


def unknown_columns(table: str, schema: pa.Schema) -> list[str]:
    """What a later release has added to a file, as `cost` or `exports.cost`."""
    # A tool that has rewritten a file may have stored the folder's date in it.
    unknown = set(schema.names) - {*TABLES[table], "date"}
    for name in NESTED.keys() & schema.names:
        fields = schema.field(name).type.value_type
        unknown |= {f"{name}.{each.name}" for each in fields if each.name not in NESTED[name]}
    return sorted(unknown)


def to_table(table: str, column: Columns) -> pa.Table:
    """Python values as an Arrow table."""
    schema = arrow_schema(table)
    return pa.Table.from_arrays([pa.array(column(f.name), f.type) for f in schema], schema=schema)


def results_table(results: Iterable[Result]) -> pa.Table:
    rows = [result.as_row() for result in results]
    return to_table("results", lambda name: [row[name] for row in rows])


def conform(table: str, rows: pa.Table, columns: list[str] | None = None) -> pa.Table:
    """Rows of any release in today's schema, with nulls in the columns that they lack."""
    schema = arrow_schema(table)
    if columns is not None:
        schema = pa.schema(map(schema.field, columns))
    if rows.schema.equals(schema):
        return rows
    present = set(rows.column_names)
    arrays = [
        rows[f.name].cast(f.type) if f.name in present else pa.nulls(len(rows), f.type)
        for f in schema
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def _open_writer(table: str, sink: Any, sources: Iterable[str] = ()) -> pq.ParquetWriter:
    writer = pq.ParquetWriter(
        sink,
        arrow_schema(table),
        compression="zstd",
        store_schema=False,
        write_statistics=list(_FILTERED),
        write_page_checksum=True,
    )
    metadata = {_VERSION: str(FORMAT_VERSION)}
    if names := sorted(sources):
        metadata[_SOURCES] = json.dumps(names)
    writer.add_key_value_metadata(metadata)
    return writer


def encode(table: str, rows: pa.Table) -> bytes:
    """One small file of the log."""
    sink = pa.BufferOutputStream()
    with _open_writer(table, sink) as writer:
        writer.write_table(rows, row_group_size=GROUP_ROWS)
    return bytes(sink.getvalue())


def write_merged(table: str, path: Path, rows: Iterable[pa.Table], sources: Iterable[str]) -> None:
    """A file that replaces the `sources`, with a checksum of all that precedes its footer."""
    with pa.OSFile(str(path), "wb") as sink, _open_writer(table, sink, sources) as writer:
        for batch in rows:
            writer.write_table(batch, row_group_size=GROUP_ROWS)
        writer.add_key_value_metadata({_BODY: _checksum(path, sink.tell())})


def is_as_merged(path: Path, footer: pq.FileMetaData) -> bool:
    """Whether a file is as compaction wrote it. This takes far less than decoding its pages."""
    recorded = (footer.metadata or {}).get(_BODY)
    return recorded is not None and recorded == _checksum(path, int(recorded.split()[0]))


def _checksum(path: Path, size: int) -> bytes:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(min(1 << 20, size - file.tell())):
            crc = zlib.crc32(chunk, crc)
    return f"{size} {crc:08x}".encode()


def open_file(source: Any, footer: pq.FileMetaData | None = None) -> pq.ParquetFile:
    """A reader that holds each page against its checksum."""
    return pq.ParquetFile(source, metadata=footer, page_checksum_verification=True)


def decode(
    table: str, content: bytes, uri: str, columns: list[str] | None = None, where: Any = None
) -> pa.Table:
    """The rows of one file of the log. With the expression `where`, few others are held at once."""
    with reading(uri):
        file = open_file(pa.BufferReader(content))
        read_footer(file.metadata, uri)
        if where is None or not file.num_row_groups:
            return conform(table, file.read(columns, use_threads=False), columns)
        batches = file.iter_batches(_FILTERED_ROWS, columns=columns, use_threads=False)
        return conform(table, pa.Table.from_batches(b.filter(where) for b in batches), columns)


def read_footer(footer: pq.FileMetaData, uri: str) -> frozenset[str]:
    """Check that this release can read a file, and return the names of those it replaces."""
    metadata = footer.metadata or {}
    require_known_version(int(metadata.get(_VERSION, FORMAT_VERSION)), uri)
    if missing := sorted(set(SHARED) - set(footer.schema.names)):
        raise damaged(uri, f"is not part of an audit log: it has no {missing[0]} column")
    return frozenset(json.loads(metadata.get(_SOURCES, "[]")))


@contextmanager
def reading(uri: str) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is decoded."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise damaged(uri, f"is damaged or unreadable: {cause}") from error

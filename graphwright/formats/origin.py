"""The audit rows that say where a graph came from, when the source file is not one itself.

They have no patch. Replay reads them to get the same graph before it applies the rows that follow.
"""

import json
from collections.abc import Iterator, Sequence

from graphwright.formats.keras_file import KerasFile
from graphwright.graph.change import Change

KERAS, ARCHIVE = "keras", "archive"
_VERSION = "1"
_MEMBER = "member/"


def export_row(sha256: str, exporter: str) -> Change:
    return Change(
        rewrite=KERAS,
        rewrite_version=str(KerasFile.version),
        action="modified",
        fields=["format"],
        value_after=json.dumps({"sha256": sha256, "exporter": exporter}),
        reason=f"{exporter} exported the model as a SavedModel, which the next rows change.",
    )


def recorded_export(row: Change) -> tuple[str, str]:
    recorded = json.loads(row.value_after or "")
    return recorded["sha256"], recorded["exporter"]


def member_row(model: str) -> Change:
    return Change(
        rewrite=ARCHIVE,
        rewrite_version=_VERSION,
        action="modified",
        fields=[_MEMBER + model],
        reason=f"The next rows change the model {model!r} in the archive.",
    )


def kept_member_row(path: str, cause: str) -> Change:
    reason = f"The member {path!r} stays as it is: {cause}."
    return Change(rewrite=ARCHIVE, rewrite_version=_VERSION, action="declined", reason=reason)


def by_member(rows: Sequence[Change]) -> Iterator[tuple[str, list[Change]]]:
    """Each model in an archive that has rows, and those rows."""
    starts = [at for at, row in enumerate(rows) if row.rewrite == ARCHIVE and row.fields]
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
        yield (rows[start].fields or [""])[0].removeprefix(_MEMBER), list(rows[start + 1 : end])

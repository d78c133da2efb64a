"""`graphwright diff`: the nodes and values that differ between two models."""

import sys
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from graphwright.inspection.differences import Difference

_MARKS = {
    "added": ("+", "green"),
    "removed": ("-", "red"),
    "changed": ("~", "yellow"),
    "reencoded": ("=", None),
}


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--json", "as_json", is_flag=True, help="Print the differences as JSON.")
def diff(a: str, b: str, as_json: bool) -> None:
    """Show the nodes and values that differ between two models.

    A and B are paths or s3:// URIs. Nodes are paired by name. The exit status is 1 if anything was
    added, removed or changed, and 0 if the models differ at most in how they are encoded.

    \b
    Example:
      graphwright diff model.pb frozen.pb
    """
    from graphwright.cli.terminal import print_json, print_line
    from graphwright.formats.read import read_model
    from graphwright.inspection.differences import differences
    from graphwright.pipeline.opening import fetch_graph
    from graphwright.storage.scratch import scratch_folder

    with scratch_folder() as first, scratch_folder() as second:
        found = differences(read_model(fetch_graph(a, first)), read_model(fetch_graph(b, second)))
    counted = Counter[str](difference.action for difference in found)
    counts = {action: counted[action] for action in _MARKS}
    same = len(found) == counts["reencoded"]
    if as_json:
        listed = [asdict(difference) for difference in found]
        print_json({"a": a, "b": b, "same": same, "counts": counts, "differences": listed})
    else:
        for difference in found:
            _print(difference)
        words = {"reencoded": "with the same value in another encoding"}
        summary = [f"{n} {words.get(action, action)}" for action, n in counts.items() if n]
        print_line(", ".join(summary) or "No differences.", bold=True)
    sys.exit(0 if same else 1)


def _print(difference: "Difference") -> None:
    from graphwright.cli.terminal import print_line

    mark, colour = _MARKS[difference.action]
    words = [
        mark,
        None if difference.kind in ("node", "part", "format") else difference.kind,
        difference.name,
        difference.op and f"({difference.op})",
        difference.function and f"in function {difference.function}",
        difference.graph and f"in graph {difference.graph}",
    ]
    value = f": {difference.value}" if difference.value else ""
    print_line(" ".join(filter(None, words)) + value, colour=colour)
    for change in difference.fields:
        before, after = ("(none)" if v is None else v for v in (change.before, change.after))
        values = before if before == after else f"{before} -> {after}"
        notes = "; ".join(filter(None, ["same value" * change.same_value, change.detail]))
        print_line(f"    {change.field}: {values}" + (f" ({notes})" if notes else ""))

"""What a new output learns from the one that it would replace."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from graphwright.audit.rows import Candidate
from graphwright.errors import GraphwrightError, ModelError, listed
from graphwright.formats.binary import VERSIONS
from graphwright.formats.files import ModelFiles
from graphwright.formats.read import read_model
from graphwright.graph.body import Foreign
from graphwright.graph.interface import default_interface
from graphwright.graph.model import Model
from graphwright.graph.ports import entry_points

MOST_OUTPUTS = 200


@dataclass(frozen=True)
class Live:
    """The output that a new one would replace, and whether the user says to replace it anyway.

    `source_outputs` and `candidates` are its result's. `fetch` gets its graph's files, and
    `changed_nodes` the names in its audit rows.
    """

    source_outputs: Sequence[str] = ()
    fetch: Callable[[], ModelFiles] | None = None
    is_forced: bool = False
    candidates: Sequence[Candidate] = ()
    changed_nodes: Callable[[], Iterable[str | None]] = tuple


def source_outputs(source: Model) -> list[str]:
    """Each signature's outputs as `signature/key`, or else the nodes that nothing reads."""
    names: list[str] = []
    for graph in source.graphs:
        signatures = entry_points(graph).items()
        keys = [f"{name}/{key}" for name, each in signatures for key in each.outputs]
        names += keys or default_interface(graph).outputs
    return sorted(set(names))[:MOST_OUTPUTS]


def lost_outputs(source: Model, now: Sequence[str], live: Live) -> list[str]:
    """Those of the live result that this source lacks. Raises ModelError if it was cut short."""
    graphs = source.graphs
    lost = [n for n in live.source_outputs if n not in now and all(n not in g.main for g in graphs)]
    if lost and not live.is_forced and _is_cut(source, now, live):
        raise ModelError(
            f"its upload was cut short: it ends after {len(graphs[0].main):,} nodes, and lacks "
            f"{listed(lost)}, which the last one had. If that is meant, use --force"
        )
    return lost


def _is_cut(source: Model, outputs: Sequence[str], live: Live) -> bool:
    """A GraphDef that is cut between two nodes is still valid, and so is told by its history.

    It has lost what TensorFlow writes after the nodes, and unlike a retrained graph, it ends in
    nodes that the last one had too.
    """
    order = source.graphs[0].main.order
    if source.container != "graphdef" or isinstance(order[-1], Foreign):
        return False
    try:
        last = read_model(live.fetch()).graphs[0] if live.fetch else None
    except GraphwrightError:  # It has gone or is damaged, so there is no good output to keep.
        last = None
    if last is None:
        return False
    has_versions = any(isinstance(each, Foreign) and each.number == VERSIONS for each in order)
    if last.producer and not has_versions:
        return True
    return {*last.main.nodes, *live.changed_nodes()}.issuperset(outputs)

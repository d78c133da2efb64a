"""What the user of an output should know, as `warning` rows. Those with no node are also shown."""

from collections.abc import Sequence

from graphwright.analysis.ops import with_functions
from graphwright.analysis.training import live_training
from graphwright.graph.change import Change
from graphwright.graph.interface import default_interface, saver_nodes
from graphwright.graph.model import Model
from graphwright.graph.ports import entry_points
from graphwright.graph.traits import Trait
from graphwright.graph.walks import upstream
from graphwright.passes.rewrite import Context
from graphwright.passes.sequence import Rewritten, step

MOST_GROWTH = 0.1
MOST_OUTPUTS = 200


def warn_of_training(rewritten: Rewritten) -> None:
    for context in rewritten.contexts:
        with step(context, "verify"):
            for body, node in live_training(context.graph, context.interface):
                reason = f"The outputs still depend on this {node.op}, which acts as in training."
                context.editor.warn(body, node.name, reason)


def warn_of_initialisers(rewritten: Rewritten) -> None:
    """A SavedModel's loader fills the lookup tables. For a GraphDef, the caller must."""
    context = rewritten.contexts[0]
    if context.target != "graphdef" or not rewritten.changes:
        return
    if names := _table_initialisers(context):
        listed = ", ".join(map(repr, names))
        with step(context, "format"):
            reason = f"A GraphDef has no loader. To fill its lookup tables, first run {listed}."
            context.editor.warn(context.graph.main, None, reason)


def _table_initialisers(context: Context) -> list[str]:
    graph, source = context.graph, context.source.graphs[context.source_index]
    if not any("Table" in node.op for body in graph.bodies() for node in body):
        return []
    others = upstream(graph.main, context.interface.outputs)
    others |= upstream(source.main, saver_nodes(source))
    return [
        node.name
        for node in graph.main
        if node.name not in others
        and any(each.op in Trait.FILL_TABLE for _, each in with_functions(graph, [node]))
    ]


def source_outputs(source: Model) -> list[str]:
    """Each signature's outputs as `signature/key`, or else the nodes that nothing reads."""
    names: list[str] = []
    for graph in source.graphs:
        signatures = entry_points(graph).items()
        keys = [f"{name}/{key}" for name, each in signatures for key in each.outputs]
        names += keys or default_interface(graph).outputs
    return sorted(set(names))[:MOST_OUTPUTS]


def warn_of_lost_outputs(rewritten: Rewritten, now: list[str], last: Sequence[str]) -> None:
    """A file that is cut exactly between two nodes is still a valid graph, only a shorter one."""
    context = rewritten.contexts[0]
    graphs = context.source.graphs
    lost = [name for name in last if name not in now and all(name not in g.main for g in graphs)]
    if lost:
        more = f" and {len(lost) - 5} more" if len(lost) > 5 else ""
        with step(context, "verify"):
            reason = (
                f"The source has lost outputs that the last published one had: "
                f"{', '.join(map(repr, lost[:5]))}{more}. Its upload may have been cut short."
            )
            context.editor.warn(context.graph.main, None, reason)


def growth_warnings(before: int, after: int) -> list[Change]:
    """The sizes are those of the files that users see, packed or not."""
    if after <= before * (1 + MOST_GROWTH):
        return []
    sizes = f"{after:,} bytes against {before:,}"
    reason = f"The output is {after / before - 1:.0%} larger than its source: {sizes}."
    return [Change(rewrite="verify", rewrite_version="1", action="warning", reason=reason)]

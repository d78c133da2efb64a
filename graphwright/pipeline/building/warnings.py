"""What the user of an output should know, as `warning` rows. Those with no node are also shown."""

from collections.abc import Sequence

from graphwright.analysis.ops import with_functions
from graphwright.analysis.training import live_training
from graphwright.errors import listed
from graphwright.graph.change import Change
from graphwright.graph.interface import saver_nodes
from graphwright.graph.traits import Trait
from graphwright.graph.walks import upstream
from graphwright.passes.rewrite import Context
from graphwright.passes.sequence import Rewritten, step

MOST_GROWTH = 0.1


def warn(rewritten: Rewritten, lost_outputs: Sequence[str]) -> None:
    if lost_outputs:
        with step(context := rewritten.contexts[0], "verify"):
            reason = f"The source lacks outputs that the last one had: {listed(lost_outputs)}."
            context.editor.warn(context.graph.main, None, reason)
    _warn_of_training(rewritten)
    _warn_of_initialisers(rewritten)


def _warn_of_training(rewritten: Rewritten) -> None:
    for context in rewritten.contexts:
        with step(context, "verify"):
            for body, node in live_training(context.graph, context.interface):
                reason = f"The outputs still depend on this {node.op}, which acts as in training."
                context.editor.warn(body, node.name, reason)


def _warn_of_initialisers(rewritten: Rewritten) -> None:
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


def growth_warnings(before: int, after: int) -> list[Change]:
    """The sizes are those of the files that users see, packed or not."""
    if after <= before * (1 + MOST_GROWTH):
        return []
    sizes = f"{after:,} bytes against {before:,}"
    reason = f"The output is {after / before - 1:.0%} larger than its source: {sizes}."
    return [Change(rewrite="verify", rewrite_version="1", action="warning", reason=reason)]

"""The op that a SavedModel's loader runs, to fill tables and to initialise variables."""

from graphwright.analysis.ops import writes_variable
from graphwright.graph.body import producer
from graphwright.graph.interface import MAIN_OP_COLLECTIONS, init_ops
from graphwright.graph.ports import INIT_SIGNATURE
from graphwright.graph.walks import upstream
from graphwright.passes.rewrite import Context

_REASON = "It only writes a variable that the outputs never read."


def drop_idle_writes(context: Context) -> None:
    """Stop the main op from writing the variables that neither the outputs nor a table need."""
    editor, graph, main = context.editor, context.graph, context.graph.main
    groups, members = [], []
    for name in (pending := init_ops(graph)):
        if main[name].op != "NoOp":
            members.append(name)
        elif name not in groups:
            groups.append(name)
            pending += map(producer, main[name].inputs)
    idle = {name for name in members if writes_variable(main[name].op) and main[name].inputs}
    while True:
        needed = upstream(main, [*context.interface.outputs, *(set(members) - idle)])
        if not (wanted := {name for name in idle if producer(main[name].inputs[0]) in needed}):
            break
        idle -= wanted
    for name in groups:
        editor.set_inputs(
            main, name, [e for e in main.edges(main[name]) if e.node not in idle], _REASON
        )
    if not idle.isdisjoint(init_ops(graph)):
        editor.set_part(f"signature_def/{INIT_SIGNATURE}", None, _REASON)
        for key in MAIN_OP_COLLECTIONS:
            editor.set_part(f"collection_def/{key}", None, _REASON)

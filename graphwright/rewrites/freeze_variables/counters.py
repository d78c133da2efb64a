"""Removes the updates of a variable that feeds nothing but itself, such as Keras's seed counter."""

from collections.abc import Collection, Mapping

from graphwright.graph.body import Body
from graphwright.graph.node import CONTROL, Edge
from graphwright.graph.traits import Trait
from graphwright.passes.library import Library
from graphwright.passes.sweep import sweep_function
from graphwright.rewrites.freeze_variables.uses import Use


def remove_counters(
    library: Library, uses: Mapping[str, list[Use]], protected: Collection[str]
) -> bool:
    """`uses` has the ops that take each variable. Returns whether anything was removed."""
    closed = {name: _closed_loop(library, each, protected) for name, each in uses.items()}
    # A function may be handed one variable by one caller, and another by the next.
    shared = {use for name, each in uses.items() if not closed[name] for use in each}
    counters = {
        name: each for name, each in closed.items() if each and shared.isdisjoint(uses[name])
    }
    for name, bodies in counters.items():
        reason = f"It only uses the variable {name!r}, which no output depends on."
        for body, names in bodies.items():
            doomed = [node.name for node in body if node.name in names]
            waits = dict.fromkeys(Edge(each, CONTROL) for each in doomed)
            library.editor.rewire(body, waits, reason, skip=names)
            library.count_uses(body, (body[each] for each in doomed), -1)
            library.editor.remove(body, doomed, reason)
            if body.name is not None:
                sweep_function(library, body, reason)
    return bool(counters)


def _closed_loop(
    library: Library, uses: list[Use], protected: Collection[str]
) -> dict[Body, set[str]] | None:
    """The nodes that read or update the variable, if nothing else needs what they compute."""
    ops = {use.node.op for use in uses}
    if not ops & Trait.UPDATE or not ops <= {*Trait.UPDATE, "ReadVariableOp"}:
        return None
    found: dict[Body, set[str]] = {}
    for body in dict.fromkeys(use.body for use in uses):
        own = {use.node.name for use in uses if use.body is body}
        names = found[body] = set(own)
        for name in (pending := sorted(own)):
            fresh = {reader.name for reader in body.readers(name)} - names
            names |= fresh
            pending += fresh
        wanted = protected if body.name is None else {edge.node for edge in body.results()}
        for node in (body[name] for name in names):
            if (
                node.name in wanted
                or node.op in Trait.FLOW
                or (node.name not in own and library.has_effect(body, node))
                or any(edge.node not in names for edge in body.controls(node))
            ):
                return None
    return found

"""Follows a variable's handle to every op that takes it, through branches, loops and calls."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from graphwright.analysis.ops import writes_variable
from graphwright.graph.body import Body
from graphwright.graph.calls import bindings, is_loop_invariant, returned_values
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge, Node
from graphwright.graph.schema import op_definition
from graphwright.graph.traits import Trait
from graphwright.passes.library import (
    Library,
)

# Ops that pass a handle on, and the op that does the same for a value.
PASSING = {
    "Identity": "Identity",
    "Switch": "Switch",
    "Enter": "Enter",
    "RefIdentity": "Identity",
    "RefSwitch": "Switch",
    "RefEnter": "Enter",
}


def only_reads(node: Node) -> bool:
    return node.op in Trait.READ | Trait.TEST_INITIALISED or node.op == "DisableCopyOnRead"


def takes_handle(node: Node, position: int, is_resource: bool) -> bool:
    """Otherwise it takes a reference variable's value, and a Const will do as well."""
    if is_resource:
        return True
    definition = op_definition(node.op)
    arguments = definition.input_arg if definition else []
    return bool(arguments) and bool(arguments[min(position, len(arguments) - 1)].is_ref)


def passed_on(body: Body, node: Node, position: int) -> list[Edge] | None:
    """The node's outputs that are the handle again, or None if it is not such a node."""
    if node.op == "IdentityN" or node.op in Trait.WHILE:
        return [Edge(node.name, position)]
    if node.op in PASSING:
        return [Edge(node.name, port) for port in range(len(body.outputs(node) or ()))]
    return None


class Use(NamedTuple):
    """An op that takes a variable's handle, and does not just pass it on."""

    body: Body
    node: Node


class HandleUses(NamedTuple):
    """`lost` is why the handle could not be followed all the way, if it could not."""

    ops: list[Use]
    lost: str | None = None


def outside_arguments(graph: Graph) -> dict[str, list[tuple[str, Body, int]]]:
    """For each node that the object graph binds: the trace, its function and the position."""
    found: dict[str, list[tuple[str, Body, int]]] = {}
    for trace, call in graph.outside_calls.items():
        function = graph.functions[call.function]
        for at, name in enumerate(call.captures, len(function.arguments) - len(call.captures)):
            found.setdefault(str(name), []).append((trace, function, at))
    return found


def uses_of(
    library: Library, variable: Node, starts: Iterable[tuple[Body, Edge]], live: Collection[str]
) -> HandleUses:
    """`starts` are places where the variable's handle is, and `live` the main graph's nodes."""
    is_resource = variable.op == "VarHandleOp"
    pending, seen, found = list(starts), set(), []
    for body, handle in pending:
        if (body, handle) in seen:
            continue
        seen.add((body, handle))
        for node in body.consumers(handle.node):
            if body.name is None and node.name not in live:
                continue
            for at in (at for at, edge in enumerate(body.data(node)) if edge == handle):
                calls, onward = bindings(body, node), passed_on(body, node, at)
                if not takes_handle(node, at, is_resource):
                    continue
                if calls is None and onward is None:
                    found.append(Use(body, node))
                pending += [(body, edge) for edge in onward or ()]
                for binding in calls or ():
                    function = binding.function
                    inner = Edge(function.arguments[at - binding.first_input])
                    if function.header.signature.attr or function.name in library.recursive:
                        return HandleUses(
                            [], f"it is passed to the generic or recursive {function.name!r}"
                        )
                    if node.op in Trait.WHILE:
                        if not is_loop_invariant(body, node, at):
                            return HandleUses([], f"the loop {node.name!r} replaces its handle")
                    elif inner in returned_values(function):
                        return HandleUses([], f"function {function.name!r} returns it")
                    pending.append((function, inner))
    return HandleUses(found)


def obstacle(uses: HandleUses, where: str) -> str | None:
    """Why the variable cannot be a Const, as the end of a sentence."""
    for _, node in uses.ops:
        if not only_reads(node):
            does = "writes it" if writes_variable(node.op) else "needs a variable"
            return f"the {node.op} {node.name!r} {where} {does}"
    return uses.lost

"""Follows a variable's handle to every op that takes it, through branches, loops and calls."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from graphwright.analysis.ops import writes_variable
from graphwright.graph.body import Body
from graphwright.graph.calls import Use, is_loop_invariant, returned_values, uses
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


class HandleUses(NamedTuple):
    """`ops` do more than pass the handle on. `lost` is why it could not be followed all the way."""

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

    def onward(use: Use) -> list[Edge] | None:
        body, node, at = use
        is_live = body.name is not None or node.name in live
        if is_live and takes_handle(node, at, variable.op == "VarHandleOp"):
            return passed_on(body, node, at) or []
        return None

    found = []
    for use in uses(starts, onward):
        body, node, at = use
        if not (arguments := use.arguments()) and passed_on(body, node, at) is None:
            found.append(use)
        for function, inner in arguments:
            if function.header.signature.attr or function.name in library.recursive:
                return HandleUses([], f"it is passed to the generic or recursive {function.name!r}")
            if node.op in Trait.WHILE:
                if not is_loop_invariant(body, node, at):
                    return HandleUses([], f"the loop {node.name!r} replaces its handle")
            elif inner in returned_values(function):
                return HandleUses([], f"function {function.name!r} returns it")
    return HandleUses(found)


def obstacle(found: HandleUses, where: str) -> str | None:
    """Why the variable cannot be a Const, as the end of a sentence."""
    for _, node, _ in found.ops:
        if not only_reads(node):
            does = "writes it" if writes_variable(node.op) else "needs a variable"
            return f"the {node.op} {node.name!r} {where} {does}"
    return found.lost

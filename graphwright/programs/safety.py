"""Keeps every op that could touch a file, a socket or Python from being imported, let alone run."""

import os
from collections.abc import Collection, Iterable, Iterator

from graphwright.analysis.ops import unsafe_ops
from graphwright.errors import UnverifiedError
from graphwright.graph.body import Body
from graphwright.graph.builder import Builder
from graphwright.graph.calls import CallFrame, reachable_functions
from graphwright.graph.dtypes import STRING
from graphwright.graph.interface import assets
from graphwright.graph.model import Graph, Side
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.objects import shared_name
from graphwright.graph.schema import op_definition
from graphwright.graph.traits import Trait

_INPUT_PIPELINE_MARKS = ("Iterator", "Queue", "Reader", "Dataset")
# By function and name, the nodes that `pin_asset_readers` has made safe.
Pinned = dict[tuple[str | None, str], str]


class UnsafeError(UnverifiedError):
    """The outputs need an op that is never run."""


def functions_for(graph: Graph, nodes: Collection[Node]) -> dict[str, Body]:
    """Gradient functions are needed only where a gradient is taken."""
    called = reachable_functions(graph, nodes, gradients=False)
    inner = (node for body in called.values() for node in body.nodes.values())
    if any(node.op == "SymbolicGradient" for each in (nodes, inner) for node in each):
        return reachable_functions(graph, nodes)
    return called


def unsafe_nodes(
    graph: Graph, nodes: Collection[Node], pinned: Collection[tuple[str | None, str]] = ()
) -> Iterator[tuple[Body, Node, str]]:
    """Among these nodes and the functions that they may call, with the op at fault."""
    groups: list[tuple[Body, Iterable[Node]]] = [(graph.main, nodes)]
    groups += [(body, body) for body in functions_for(graph, nodes).values()]
    for body, members in groups:
        for node in members:
            if (ops := unsafe_ops(body, node)) and (body.name, node.name) not in pinned:
                yield body, node, ops[0]


def refuse_unsafe(role: str, graph: Graph, nodes: Collection[Node], pinned: Pinned) -> None:
    found = next(unsafe_nodes(graph, nodes, pinned), None)
    if found is None:
        return
    body, node, op = found
    where = f"node {node.name!r}" + (f" of function {body.name!r}" if body.name else "")
    if op_definition(op) is None:
        reason = "which TensorFlow does not have. Cut it off with `inputs` or `outputs`"
    elif body.name is None and any(mark in op for mark in _INPUT_PIPELINE_MARKS):
        reason = "which is never run. Name the tensors that callers feed in `inputs`"
    else:
        reason = "which is never run, as it is not known to be free of outside effects. "
        reason += "Cut it off with `inputs` or `outputs`"
    raise UnsafeError(f"The {role} needs the op {op} ({where}), {reason}.")


def pin_asset_readers(side: Side, setup: Iterable[str]) -> Pinned:
    """Give each table that is filled from one of the model's assets that file's path as a constant.

    Whatever the graph would have computed, the node can then read nothing else.
    """
    named, paths = assets(side.graph), dict[tuple[str | None, str], set[str | None]]()
    for scope, node in CallFrame(side.graph.main).walk(setup) if named else ():
        if node.op in Trait.FILE_TABLE and len(edges := scope.body.data(node)) == 2:
            file = side.model.files.get(f"assets/{named.get(source_of(scope, edges[1]))}")
            path = str(file.path.absolute()) if file and file.path else None
            paths.setdefault((scope.body.name, node.name), set()).add(path)
    pinned = {key: path for key, (path, *others) in paths.items() if path and not others}
    for (function, name), path in pinned.items():
        body = side.graph.body(function)
        table, filename = body.data(body[name])
        constant = Builder(body, name).constant(os.fsencode(path), STRING, "asset")
        edges = [table, constant, *body.controls(body[name]), Edge(filename.node, CONTROL)]
        body.store(name, body[name].changed(inputs=body.spell_all(edges)))
    return pinned


def source_of(scope: CallFrame, edge: Edge) -> str:
    """The main graph's node that a path comes from. TF2 passes an asset's through a variable."""
    origin = scope.origin(edge)
    if origin and origin[1].op == "ReadVariableOp":
        origin = origin[0].origin(origin[0].body.data(origin[1])[0])
        if origin is None:
            return ""
        scope, variable, _ = origin
        writers = [user for user in scope.body.readers(variable.name) if user.op not in Trait.READ]
        if (
            len(writers) != 1
            or writers[0].op not in Trait.ASSIGN
            or _has_twin(scope.body, variable)
        ):
            return ""
        origin = scope.origin(scope.body.data(writers[0])[1])
    return origin[1].name if origin and origin[0].caller is None else ""


def _has_twin(body: Body, variable: Node) -> bool:
    """Another node with its shared name could write it."""
    nodes = (node for each in (body, *body.functions.values()) for node in each)
    return [shared_name(node) for node in nodes if node.op == variable.op].count(
        shared_name(variable)
    ) > 1

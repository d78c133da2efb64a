"""Stand-ins for the ops that only a converter has."""

from collections.abc import Mapping

from graphwright.graph.body import Body
from graphwright.graph.calls import called
from graphwright.graph.model import Graph
from graphwright.graph.node import Node
from graphwright.graph.schema import Message
from graphwright.verify.runnable.nodes import put
from graphwright.verify.runnable.svdf import Memory, spell_out


def define_bare_ops(
    graph: Graph, definitions: Mapping[tuple[str | None, str], Message], source: Graph
) -> None:
    """Make each bare op call the function that it stands for."""
    for (function, name), definition in definitions.items():
        body = graph.main if function is None else graph.functions.get(function)
        if body is None or name not in body or _is_bare_svdf(body, body[name]):
            continue
        callee = _add_function(graph, definition)
        put(body, name, str(callee.name), body.edges(body[name]))
        needing = [callee]
        for caller in needing:
            for node in caller:
                for missing in {node.op, *called(caller, node)} - graph.functions.keys():
                    if missing in source.functions:
                        graph.functions[missing] = source.functions[missing].copy(graph.functions)
                        needing.append(graph.functions[missing])


def spell_out_svdf_ops(graph: Graph) -> dict[str, Memory]:
    """Returns the state of each one in the main graph."""
    memories = {}
    for body in graph.bodies():
        for node in [each for each in body.nodes.values() if _is_bare_svdf(body, each)]:
            memory = spell_out(body, node)
            if body is graph.main:
                memories[node.name] = memory
    return memories


def _is_bare_svdf(body: Body, node: Node) -> bool:
    return node.op == "Svdf" and node.op not in body.functions


def _add_function(graph: Graph, definition: Message) -> Body:
    header = type(definition)()
    header.CopyFrom(definition)
    header.ClearField("node_def")
    header.signature.name = unused_function_name(graph, definition.signature.name)
    body = graph.functions[header.signature.name] = Body(graph.functions, header)
    for message in definition.node_def:
        body.store(message.name, Node.of(message))
    return body


def unused_function_name(graph: Graph, wanted: str) -> str:
    name = f"{wanted}_{len(graph.functions)}"
    while name in graph.functions:
        name += "_"
    return name

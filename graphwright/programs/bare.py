"""Stand-ins for the ops that only a converter has."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy

from graphwright.graph.body import Body
from graphwright.graph.calls import called
from graphwright.graph.model import Graph
from graphwright.graph.node import Node
from graphwright.graph.schema import Message
from graphwright.graph.walks import topological
from graphwright.programs.formulas import apply_formula, has_formula
from graphwright.programs.nodes import put
from graphwright.programs.svdf import Memory, spell_out


def define_bare_ops(
    graph: Graph, definitions: Mapping[tuple[str | None, str], Message], source: Graph
) -> dict[tuple[str | None, str], str]:
    """Put back the members of each bare op that has no definition, and return those ops.

    That can show a fault in the wiring around the op, but not that the op means what they compute.
    """
    undefined = {}
    for (function, name), definition in definitions.items():
        body = graph.main if function is None else graph.functions.get(function)
        if body is None or name not in body or _is_defined(body, body[name]):
            continue
        undefined[function, name] = body[name].op
        callee = _add_function(graph, definition)
        with _changing_op(body, name):
            put(body, name, str(callee.name), body.edges(body[name]))
        needing = [callee]
        for caller in needing:
            for node in caller:
                for missing in {node.op, *called(caller, node)} - graph.functions.keys():
                    if missing in source.functions:
                        graph.functions[missing] = source.functions[missing].copy(graph.functions)
                        needing.append(graph.functions[missing])
    return undefined


def spell_out_bare_ops(graph: Graph) -> dict[str, Memory]:
    """Run each op that has a definition as that. Returns the state of the main graph's Svdf ops."""
    memories = {}
    for body in graph.bodies():
        if not any(_is_defined(body, node) for node in body.nodes.values()):
            continue
        # Producers first, because only an op that has been spelt out states its dtype.
        for name in [node.name for node in topological(body) if _is_defined(body, node)]:
            with _changing_op(body, name):
                if has_formula(body, body[name]):
                    apply_formula(body, body[name])
                elif (memory := spell_out(body, body[name])) and body is graph.main:
                    memories[name] = memory
    return memories


@contextmanager
def _changing_op(body: Body, name: str) -> Iterator[None]:
    """In a function, an edge's text names an output of its producer's op, so it changes too."""
    if body.header is None:
        yield
        return
    users, results = [(user, body.edges(user)) for user in body.consumers(name)], body.results()
    yield
    for user, edges in users:
        body.store(user.name, user.changed(inputs=body.spell_all(edges)))
    body.header = deepcopy(body.header)
    for argument, edge in zip(body.header.signature.output_arg, results, strict=True):
        body.header.ret[argument.name] = body.spell(edge)


def _is_defined(body: Body, node: Node) -> bool:
    return _is_bare_svdf(body, node) or has_formula(body, node)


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

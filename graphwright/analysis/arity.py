"""Which of a node's inputs and outputs belong to each argument of its op."""

from collections.abc import Iterable

from graphwright.errors import ModelError
from graphwright.graph.body import Body
from graphwright.graph.node import Node
from graphwright.graph.schema import Message, op_definition


def positions(node: Node, arguments: Iterable[Message]) -> dict[str, range]:
    found, start = {}, 0
    for argument in arguments:
        count = node.get_int(argument.number_attr) if argument.number_attr else 1
        if argument.type_list_attr:
            count = len(node.get_list(argument.type_list_attr, "type"))
        found[argument.name], start = range(start, start + count), start + count
    return found


def check_input_count(body: Body, node: Node) -> None:
    """So that later steps may index a node's inputs."""
    definition = op_definition(node.op)
    # In a function one edge can stand for a list, and an attr for one of the function's own.
    if definition is None or (
        body.header is not None
        and any(each.number_attr or each.type_list_attr for each in definition.input_arg)
    ):
        return
    expected = sum(map(len, positions(node, definition.input_arg).values()))
    if (found := sum(not text.startswith("^") for text in node.inputs)) != expected:
        raise ModelError(f"node {node.name!r} has {found} inputs, and {node.op} takes {expected}")

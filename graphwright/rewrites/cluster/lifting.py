"""Copies a cluster's members into a function of their own."""

from collections.abc import Collection, Mapping, Sequence

from graphwright.graph.body import Body, Output
from graphwright.graph.dtypes import DType
from graphwright.graph.node import Edge, Node
from graphwright.graph.schema import op_definition
from graphwright.rewrites.cluster.fusion import Definition, UnfitError


def lift(
    body: Body,
    op: str,
    attrs: Mapping[str, object],
    members: Mapping[str, Node],
    inputs: Sequence[Edge],
    outputs: Sequence[Edge],
    must_run: Sequence[str],
) -> Definition:
    """`must_run` are the members that others wait for, by a control edge."""
    made = {name: _outputs(body, node) for name, node in members.items()}
    names = [_unused(f"input_{index}", members) for index in range(len(inputs))]
    spelling = dict(zip(inputs, names, strict=True))
    for name, each in made.items():
        spelling |= {Edge(name, port): f"{name}:{out.label}" for port, out in enumerate(each)}
    nodes = [_inside(body, node, spelling, members) for node in members.values()]
    arguments = {name: _dtype(body, edge) for name, edge in zip(names, inputs, strict=True)}
    results = {
        _unused(f"output_{index}", members): (_spelt(edge, spelling), _dtype(body, edge))
        for index, edge in enumerate(outputs)
    }
    definition = Definition.of(op, attrs, arguments, results, nodes)
    signature = definition.header.signature
    signature.is_stateful = any(_is_stateful(body, node) for node in members.values())
    for name in must_run:
        signature.control_output.append(name)
        definition.header.control_ret[name] = name
    return definition


def _outputs(body: Body, node: Node) -> list[Output]:
    outputs = body.outputs(node)
    if outputs is None:
        raise UnfitError(f"TensorFlow does not know the outputs of {node.name!r} ({node.op}).")
    return outputs


def _dtype(body: Body, edge: Edge) -> DType:
    dtype = body.dtype(edge)
    if dtype is None:
        raise UnfitError(f"The dtype of {str(edge)!r} is not known, and a function must state it.")
    return dtype


def _unused(name: str, members: Collection[str]) -> str:
    while name in members:
        name += "_"
    return name


def _spelt(edge: Edge, spelling: Mapping[Edge, str]) -> str:
    if edge not in spelling:
        raise UnfitError(f"The tensor {str(edge)!r} does not exist.")
    return spelling[edge]


def _inside(body: Body, node: Node, spelling: Mapping[Edge, str], members: Collection[str]) -> Node:
    """Control edges from outside go to the fused node. A colocation cannot cross a call."""
    data = [_spelt(edge, spelling) for edge in body.data(node)]
    controls = [str(edge) for edge in body.controls(node) if edge.node in members]
    return node.changed(inputs=[*data, *controls], attrs={"_class": None})


def _is_stateful(body: Body, node: Node) -> bool:
    return bool((op_definition(node.op) or body.functions[node.op].header.signature).is_stateful)

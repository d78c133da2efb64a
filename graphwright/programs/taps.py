"""Makes values fetchable: those inside function calls, and those in branches that may not run."""

from collections.abc import Sequence

from graphwright.analysis.dataflow import FlatEdge
from graphwright.graph.body import Body
from graphwright.graph.calls import CALL_OPS, bindings, calling
from graphwright.graph.dtypes import DType
from graphwright.graph.model import Graph
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.tensor import Tensor
from graphwright.programs.bare import unused_function_name
from graphwright.programs.nodes import add, add_constant


def expose(graph: Graph, body: Body, values: Sequence[FlatEdge]) -> list[Edge]:
    """An edge of the body for each value. Calls on the way get a copy that returns more."""
    edges = {value: Edge(value.site[0], value.port) for value in values}
    inside: dict[str, list[FlatEdge]] = {}
    for value in edges:
        if len(value.site) > 1:
            inside.setdefault(value.site[0], []).append(value)
    for name, wanted in inside.items():
        (binding,) = bindings(body, body[name]) or []
        function = _copy(graph, binding.function)
        inner = expose(graph, function, [FlatEdge(value.site[1:], value.port) for value in wanted])
        first = len(function.header.signature.output_arg)
        types = [_return(function, edge) for edge in inner]
        call = calling(body[name], [(binding, str(function.name))]).message()
        call.ClearField("experimental_type")
        for _ in types if "_output_shapes" in call.attr else ():
            call.attr["_output_shapes"].list.shape.add(unknown_rank=True)
        if call.op in CALL_OPS:
            call.attr["Tout"].list.type.extend(types)
        body.store(name, Node.of(call))
        edges.update((value, Edge(name, first + at)) for at, value in enumerate(wanted))
    return [edges[value] for value in values]


def _copy(graph: Graph, function: Body) -> Body:
    twin = function.copy(graph.functions)
    twin.header = type(function.header)()
    twin.header.CopyFrom(function.header)
    twin.header.signature.name = unused_function_name(graph, str(function.name))
    graph.functions[twin.header.signature.name] = twin
    return twin


def _return(function: Body, edge: Edge) -> int:
    dtype, name = function.dtype(edge), f"graphwright_{len(function.header.ret)}"
    assert dtype is not None
    function.header.signature.output_arg.add(name=name, type=dtype.enum)
    function.header.ret[name] = function.spell(edge)
    return dtype.enum


def survive_deadness(body: Body, edge: Edge, dtype: DType) -> Edge:
    """Fetching a dead value is an error. This Merge gives it, or else 1 as its second output."""
    value = add(body, f"{edge.node}/fetched", "Identity", [edge], T=dtype)
    # ControlTrigger fires once its input has run or is known to be dead.
    settled = add(body, f"{edge.node}/settled", "ControlTrigger", [Edge(value.node, CONTROL)])
    nothing = add_constant(body, f"{edge.node}/nothing", Tensor.of([], dtype), [settled])
    return add(body, f"{edge.node}/or_nothing", "Merge", [value, nothing], T=dtype, N=2)

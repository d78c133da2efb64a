"""The shapes of tensors: those that a graph records, and those that TensorFlow infers."""

from collections.abc import Collection, Iterable

from graphwright.analysis.ops import is_pure, is_safe
from graphwright.analysis.values import MAX_CALL_DEPTH, SMALL
from graphwright.errors import ModelError
from graphwright.graph.attrs import Dims, dims_of
from graphwright.graph.body import Body
from graphwright.graph.calls import bindings, may_call
from graphwright.graph.dtypes import dtype_of
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge, Node
from graphwright.graph.schema import serialise
from graphwright.graph.traits import Trait
from graphwright.graph.walks import topological, upstream
from graphwright.runtime.child import ChildLostError
from graphwright.runtime.sandbox import in_sandbox
from graphwright.runtime.shapes import Outline, OutlinedNode, find_conflicts, infer_shapes


def most_exact(*candidates: Dims) -> Dims:
    """The first that has a rank, with its unknown dims taken from the others of that rank."""
    ranked = [dims for dims in candidates if dims is not None]
    if not ranked:
        return None
    alike = zip(*(dims for dims in ranked if len(dims) == len(ranked[0])), strict=True)
    return tuple(next((size for size in sizes if size >= 0), -1) for sizes in alike)


def recorded_shape(graph: Graph, body: Body, edge: Edge) -> Dims:
    """What the graph's attrs say, with nothing inferred. An `_output_shapes` attr may be stale."""
    node = body.nodes.get(edge.node)
    if node is None:
        return _argument_shape(body, edge.node) if edge.node in body.arguments else None
    if node.op == "Const":
        return tuple(dim.size for dim in node.attr("value").tensor.tensor_shape.dim)
    found = (
        [graph.placeholder_shape(node)]
        if node.op in Trait.PLACEHOLDER and node.has("shape")
        else []
    )
    for key in ("_output_shapes", "output_shapes", "shapes"):
        if node.has(key) and 0 <= edge.port < len(shapes := node.attr(key).list.shape):
            found.append(dims_of(shapes[edge.port]))
    return most_exact(*found)


def _argument_shape(function: Body, name: str) -> Dims:
    """The shape that the function was traced for, which holds for every caller."""
    header, at = function.header, function.arguments.index(name)
    found = []
    if at in header.arg_attr and "_output_shapes" in header.arg_attr[at].attr:
        found += header.arg_attr[at].attr["_output_shapes"].list.shape[:1]
    if "_input_shapes" in header.attr:
        shapes = header.attr["_input_shapes"].list.shape
        found += [shapes[at]] if len(shapes) == len(function.arguments) else []
    return most_exact(*map(dims_of, found))


def inferred_shapes(
    graph: Graph, body: Body, names: Iterable[str], fed: Collection[str] = ()
) -> dict[str, list[Dims]]:
    """By node, the shapes of these nodes and all that they need. It costs one call to the sandbox.

    They hold for any inputs that fit the placeholders. A `fed` node that is no placeholder may be
    given anything.
    """
    outlines = _Outlines(graph)
    outline = outlines.of(body, names, fed)
    try:
        return in_sandbox(infer_shapes, outline, outlines.functions)
    except ChildLostError as error:
        # A shape function crashes on a malformed node every time, so the output still repeats.
        if any(signal in str(error) for signal in ("SIGABRT", "SIGSEGV", "SIGFPE")):
            return {}
        raise ModelError(f"inferring the graph's shapes {error}") from None


def shape_conflicts(graph: Graph, body: Body, names: Iterable[str]) -> dict[str, str]:
    """Why TensorFlow refuses the shapes at any of these nodes, or at one that they need."""
    outlines = _Outlines(graph)
    outline = outlines.of(body, names)
    try:
        return in_sandbox(find_conflicts, outline, outlines.functions)
    except ChildLostError:
        return {}


class _Outlines:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._open: set[str] = set()
        self.functions: dict[str, Outline] = {}

    def of(self, body: Body, names: Iterable[str], fed: Collection[str] = ()) -> Outline:
        needed = upstream(body, names, fed)
        declared = body.header.signature.input_arg if body.header is not None else ()
        arguments = [
            # An argument whose type is left to the caller has no tensor to stand for it.
            OutlinedNode(
                each.name, None, [], [dtype_of(each.type).enum] if each.type else [], [dims]
            )
            for each in declared
            for dims in [_argument_shape(body, each.name)]
        ]
        steps = [self._step(body, node, fed) for node in topological(body) if node.name in needed]
        return Outline(arguments, steps, [(edge.node, edge.port) for edge in body.results()])

    def _step(self, body: Body, node: Node, fed: Collection[str]) -> OutlinedNode:
        dtypes = [output.dtype.enum for output in body.outputs(node) or ()]
        inputs = [(edge.node, edge.port) for edge in body.data(node)]
        unknown = OutlinedNode(node.name, None, inputs, dtypes)
        try:
            if node.op in Trait.PLACEHOLDER:
                return unknown._replace(stated=[self._graph.placeholder_shape(node)])
            if node.name in fed:
                return unknown
            if node.op == "ReadVariableOp" and node.has("_output_shapes"):
                # Inference cannot follow a handle into a function, and no edit reshapes a variable.
                return unknown._replace(stated=[recorded_shape(self._graph, body, Edge(node.name))])
            if node.op == "Const" and (node.payload or node.get_tensor().size > SMALL):
                return unknown._replace(stated=[node.get_tensor().shape])
        except ModelError:
            return unknown
        if node.op in Trait.WHILE:  # Its shape function assumes that no shape changes in the loop.
            shapes = node.attr("output_shapes").list.shape
            return unknown._replace(stated=[dims_of(shape) for shape in shapes])
        if may_call(node.op):
            return unknown._replace(callees=self._callees(body, node))
        if not is_safe(node.op):
            return unknown
        message = node.plain(()).message()
        for field in ("name", "experimental_debug_info"):
            message.ClearField(field)
        # TensorFlow runs what lies behind a shape argument, unless it is marked stateful.
        is_handle = any(
            each.dtype.kind == "opaque" or each.is_ref for each in body.outputs(node) or ()
        )
        is_sealed = not (is_pure(node.op) or is_handle) or node.op in Trait.FLOW
        return unknown._replace(node=serialise(message), is_sealed=is_sealed)

    def _callees(self, body: Body, node: Node) -> tuple[str, ...]:
        functions = [each.function for each in bindings(body, node) or ()]
        names = tuple(str(function.name) for function in functions)
        if self._open.intersection(names) or len(self._open) >= MAX_CALL_DEPTH:
            return ()
        for name, function in zip(names, functions, strict=True):
            if name not in self.functions:
                self._open.add(name)
                self.functions[name] = self.of(function, function.returned())
                self._open.remove(name)
        return names

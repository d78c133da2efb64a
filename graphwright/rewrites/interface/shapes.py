"""Pins the shapes of inputs, and passes on what follows to functions and signatures."""

from collections.abc import Mapping

from graphwright.analysis.facts import Facts
from graphwright.analysis.shapes import most_exact, recorded_shape, shape_conflicts
from graphwright.errors import ModelError
from graphwright.graph.attrs import Dims, Shape, agree, dims_of, write_attrs, write_shape
from graphwright.graph.body import Body
from graphwright.graph.calls import callees_first, callers
from graphwright.graph.dtypes import dtype_of
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.graph.walks import downstream
from graphwright.passes.library import header_of
from graphwright.passes.rewrite import Context
from graphwright.passes.signatures import edited_signatures
from graphwright.rewrites.interface.names import NOT_A_PLACEHOLDER, named
from graphwright.runtime.shapes import common_shape

Sizes = tuple[int, ...]


def pin_shapes(context: Context, shapes: Mapping[str, Sizes]) -> None:
    graph, main = context.graph, context.graph.main
    if not (pins := _pins(context, shapes)):
        return
    reached = downstream(main, pins)
    known = shape_conflicts(graph, main, reached)
    for name, dims in pins.items():
        attrs: dict[str, object] = {"shape": Shape(dims)}
        attrs |= {"_output_shapes": [Shape(dims)]} if main[name].has("_output_shapes") else {}
        reason = f"The recipe pins its shape to {list(dims)}."
        context.editor.replace(main, main[name].changed(attrs=attrs), reason)
        context.intent.shapes[str(context.intent.renames.source_tensor(Edge(name)))] = dims
    for node, cause in shape_conflicts(graph, main, reached).items():
        if node not in known:
            given = ", ".join(f"{name!r} {list(dims)}" for name, dims in shapes.items())
            raise ModelError(f"shapes: {given} does not fit node {node!r}: {cause}")
    facts = Facts(graph, main, context.fed())
    facts.infer_shapes(map(Edge, reached))
    _tell_signatures(context, facts, reached)
    _tell_functions(context, facts, reached)


def _pins(context: Context, shapes: Mapping[str, Sizes]) -> dict[str, Sizes]:
    """The placeholders whose shapes change."""
    graph, main = context.graph, context.graph.main
    pins: dict[str, Sizes] = {}
    for name, wanted in shapes.items():
        for port in named(context, name, ("inputs",)):
            if port.part is not None:
                raise ModelError(f"shapes: {name!r} is sparse or ragged; name each of its nodes")
            if main[port.edge.node].op not in Trait.PLACEHOLDER:
                raise ModelError(f"shapes: {name!r} {NOT_A_PLACEHOLDER}")
            node = main[port.edge.node]
            stated = [pins.get(node.name), recorded_shape(graph, main, port.edge)]
            if node.op == "PlaceholderWithDefault":
                stated.append(recorded_shape(graph, main, main.data(node)[0]))
            stated.append(port.dims or None)  # In a signature, an unset shape looks scalar.
            for dims in (
                list(each) for each in stated if not (each is None or agree(each, wanted))
            ):
                cause = f"has the shape {dims}, so it cannot be {list(wanted)}"
                raise ModelError(f"shapes: {name!r} {cause}")
            pins[node.name] = most_exact(wanted, *stated[:2]) or ()
    return {
        name: dims for name, dims in pins.items() if dims != graph.placeholder_shape(main[name])
    }


def _tell_signatures(context: Context, facts: Facts, reached: Mapping[str, Node]) -> None:
    for signature in edited_signatures(context.editor, "An input's shape is pinned."):
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            if info.name and (edge := Edge.parse(info.name)).node in reached:
                stated = dims_of(info.tensor_shape)
                if (dims := most_exact(facts.shape(edge), stated)) != stated:
                    write_shape(info.tensor_shape, dims)


def _tell_functions(context: Context, facts: Facts, reached: Mapping[str, Node]) -> None:
    """A function's arguments take the shapes that all its callers give, for `fold` to use."""
    graph, calls = context.graph, callers(context.graph)
    told: dict[Body | None, Facts] = {graph.main: facts}
    for function in reversed(callees_first(graph)):
        given = []
        for body, name, _ in calls.get(function, ()):
            is_told = body in told and (body is not graph.main or name in reached)
            if body is None or not is_told or body[name].op not in Trait.CALL:
                break
            edges = body.data(body[name])
            told[body].infer_shapes(edges)
            given.append([told[body].shape(edge) for edge in edges])
        else:
            shared = [common_shape(list(each)) for each in zip(*given, strict=True)]
            if given and _set_arguments(context, function, shared):
                told[function] = Facts(graph, function)


def _set_arguments(context: Context, function: Body, given: list[Dims]) -> bool:
    stated = [recorded_shape(context.graph, function, Edge(name)) for name in function.arguments]
    shapes = [most_exact(*pair) for pair in zip(stated, given, strict=True)]
    header = header_of(function)
    for at, argument in enumerate(header.signature.input_arg):
        if dtype_of(argument.type).kind == "opaque":
            shapes[at] = stated[at]  # TensorFlow records a handle's shape in its own way.
        elif shapes[at] != stated[at]:
            write_attrs(header.arg_attr[at].attr, {"_output_shapes": [Shape(shapes[at])]})
    if shapes == stated:
        return False
    write_attrs(header.attr, {"_input_shapes": list(map(Shape, shapes))})
    context.editor.set_function(header, "Every caller now gives it these shapes.")
    return True

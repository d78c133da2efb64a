"""Finds placeholders by name, and puts constants in their places."""

from collections.abc import Mapping

from graphwright.errors import ModelError
from graphwright.graph.attrs import Shape, dims_of
from graphwright.graph.body import producer
from graphwright.graph.interface import assets
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge, Node
from graphwright.graph.ports import Ports
from graphwright.graph.tensor import Tensor
from graphwright.graph.traits import Trait
from graphwright.passes.renaming import take_over
from graphwright.passes.rewrite import Context
from graphwright.passes.signatures import drop_from_signatures


class MissingPlaceholderError(ModelError):
    def __init__(self, name: str, instead: Node | None) -> None:
        found = f" (the op of node {instead.name!r} is {instead.op})" if instead else ""
        super().__init__(f"no placeholder {name!r}{found}")
        self.is_absent = instead is None


def placeholder_names(graph: Graph) -> list[str]:
    names = [node.name for node in graph.main if node.op in Trait.PLACEHOLDER]
    keys = [p.label for p in Ports(graph) if p.side == "inputs" and p.edge.node in names]
    return list(dict.fromkeys([*keys, *names]))


def named_nodes(graph: Graph, name: str, suffix: str) -> list[Node]:
    """The placeholders that a node name, `name:0` or signature key means, or the Const they became.

    A key means its input in every signature that has it.
    """
    nodes, bare = graph.main.nodes, name.removesuffix(":0")
    own = nodes.get(bare) or nodes.get(bare + suffix)
    ports = Ports(graph)
    found = [port for port in ports.named(name, ["inputs"]) if port.key == name]
    if any(port.part is not None for port in found):
        parts = ", ".join(repr(port.edge.tensor_name) for port in found)
        raise ModelError(f"the input {name!r} is made of several tensors; name each of {parts}")
    keyed = [nodes[n] for n in dict.fromkeys(port.edge.node for port in found) if n in nodes]
    if keyed and all(node.op in Trait.PLACEHOLDER for node in keyed):
        if own and own.op in Trait.PLACEHOLDER:
            ports.refuse_if_ambiguous(name, "inputs")
        return keyed
    if own and (own.op == "Const" or (own.op in Trait.PLACEHOLDER and own.name == bare)):
        return [own]
    others = (node for node in keyed if node.op not in Trait.PLACEHOLDER)
    raise MissingPlaceholderError(name, nodes.get(bare) or next(others, None))


def freeze_placeholders(
    context: Context, tensors: Mapping[str, Tensor], reasons: Mapping[str, str], suffix: str
) -> None:
    if not tensors:
        return
    editor, graph, body = context.editor, context.graph, context.graph.main
    _refuse_those_fed(context, tensors)
    # In the graph's order, so that the order of a request does not show in the journal.
    placeholders = [node for node in body if node.name in tensors]
    reshaped = []
    for node in placeholders:
        tensor = context.intent.frozen[node.name] = tensors[node.name]
        attrs: dict[str, object] = {"shape": None}
        if node.has("_output_shapes"):
            attrs["_output_shapes"] = [Shape(tensor.shape)]
        if _shape_changes(graph, node, tensor):
            reshaped.append(node.name + suffix)
        controls = map(str, body.controls(node))
        constant = node.changed(
            name=node.name + suffix, op="Const", inputs=controls, attrs=attrs, tensor=tensor
        )
        if suffix:
            editor.add(body, constant, reasons[node.name], before=node.name, origins=[node.name])
        else:
            editor.replace(body, constant, reasons[node.name])
    drop_from_signatures(editor, "inputs", tensors, "A frozen input is no longer fed.")
    if suffix:
        renamed = {node.name: node.name + suffix for node in placeholders}
        take_over(editor, renamed, "A frozen input is renamed with the recipe's suffix.")
        context.intent.renames.add_tensors({Edge(old): Edge(new) for old, new in renamed.items()})
    editor.forget_shapes(body, reshaped, "A frozen input may have made its recorded shape stale.")


def _refuse_those_fed(context: Context, tensors: Mapping[str, Tensor]) -> None:
    saver = context.graph.saver
    by_loader = {*assets(context.graph), producer(saver.filename_tensor_name) if saver else ""}
    by_recipe = set(map(producer, context.interface.inputs))
    for name in tensors:
        if name in by_loader:
            raise ModelError(f"{name!r} cannot be frozen: the loader feeds it a file's path")
        if Edge(name) in context.intent.renames.tensors.values() and name not in by_recipe:
            raise ModelError(f"{name!r} cannot be frozen once it is renamed; put freeze first")
        if name in by_recipe:
            raise ModelError(f"{name!r} cannot be frozen: the recipe's `inputs` say that it is fed")


def _shape_changes(graph: Graph, node: Node, tensor: Tensor) -> bool:
    recorded = node.attr("_output_shapes").list.shape if node.has("_output_shapes") else ()
    return any(
        dims != tensor.shape for dims in (graph.placeholder_shape(node), *map(dims_of, recorded))
    )

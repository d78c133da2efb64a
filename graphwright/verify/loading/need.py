"""Whether an output has to be given to the real loaders."""

from graphwright.graph.calls import reachable_functions
from graphwright.graph.interface import signature_tensors
from graphwright.graph.model import Graph, Model, Side
from graphwright.graph.node import Node
from graphwright.graph.schema import op_definition, serialise
from graphwright.graph.walks import upstream
from graphwright.verify.identity import same_node


def needs_loading(source: Side, output: Side, *, force: bool) -> bool:
    """Not if only encodings changed, nor if a signature runs a bare op meant for a converter."""
    if output.model.container != "saved_model" or _serves_an_unknown_op(output.graph):
        return False
    if force or source.model.container != "saved_model":
        return True
    return not (_same_graph(source.graph, output.graph) and _same_files(source.model, output.model))


def _serves_an_unknown_op(graph: Graph) -> bool:
    nodes = list(upstream(graph.main, signature_tensors(graph, "outputs")).values())
    nodes += [node for body in reachable_functions(graph, nodes).values() for node in body]
    return any(op_definition(op) is None for op in {n.op for n in nodes} - graph.functions.keys())


def _same_graph(ours: Graph, theirs: Graph) -> bool:
    def outline(graph: Graph) -> object:
        headers = [serialise(function.header) for function in graph.functions.values()]
        return graph.parts, graph.gradients, graph.producer, headers

    return outline(ours) == outline(theirs) and all(
        len(body) == len(twin)
        and all(
            (other := twin.nodes.get(node.name)) is node
            or (other and same_node(body, node, twin, other) and _same_place(node, other))
            for node in body
        )
        for body, twin in zip(ours.bodies(), theirs.bodies(), strict=True)
    )


def _same_place(node: Node, other: Node) -> bool:
    return (node.device, node.colocations()) == (other.device, other.colocations())


def _same_files(source: Model, output: Model) -> bool:
    """Of those that a loader opens."""
    keys = {
        key for key in (*source.files, *output.files) if key.startswith(("variables/", "assets/"))
    }
    return all(
        key in source.files
        and key in output.files
        and source.files[key].same_bytes(output.files[key])
        for key in keys
    )

"""Makes placeholders of the recipe's `inputs`, so that what computed them is not needed."""

from graphwright.analysis.facts import Facts
from graphwright.analysis.shapes import most_exact, recorded_shape
from graphwright.errors import ModelError
from graphwright.graph.attrs import Dims, Shape, write_shape
from graphwright.graph.body import producer
from graphwright.graph.interface import run_nodes
from graphwright.graph.node import Edge, Node
from graphwright.graph.ports import entry_points, tensor_names
from graphwright.graph.walks import upstream
from graphwright.passes.rewrite import Context

_REASON = "The recipe names it as an input."


def cut_at_inputs(context: Context) -> None:
    main = context.graph.main
    edges = [Edge.parse(name) for name in context.interface.inputs]
    cuts = [edge for edge in edges if main[edge.node].op not in ("Placeholder", "PlaceholderV2")]
    facts = Facts(context.graph, main)
    facts.infer_shapes(cuts)
    shapes = {e: most_exact(facts.shape(e), recorded_shape(context.graph, main, e)) for e in cuts}
    # Port 0 comes last: it can keep the node's name once no other port is read.
    made = {}
    for edge in sorted(cuts, key=lambda edge: -edge.port):
        name = _cut(context, edge, shapes[edge])
        # A tensor from inside a function may have gained a prefix, which its key is spared.
        spelt = Edge.parse(context.declared.spellings.get(str(edge), str(edge)))
        made[name] = spelt.node + name.removeprefix(edge.node)
    for key in entry_points(context.graph) if made else ():
        _mend_signature(context, key, made)


def _cut(context: Context, edge: Edge, dims: Dims) -> str:
    editor, main = context.editor, context.graph.main
    if (dtype := main.dtype(edge)) is None:
        raise ModelError(
            f"input {str(edge)!r} has no known dtype, so the graph cannot be cut there"
        )
    attrs = {"dtype": dtype, "shape": Shape(dims)}
    needed = upstream(main, run_nodes(context.graph, context.interface))
    read = [e for user in main.consumers(edge.node) if user.name in needed for e in main.data(user)]
    read += map(Edge.parse, context.interface.outputs)
    if not edge.port and not any(each.node == edge.node and each.port for each in read):
        editor.replace(main, Node.build(edge.node, "Placeholder", (), attrs), _REASON)
        return edge.node
    name = main.unique_name(f"{edge.node}_{edge.port}")
    placeholder = Node.build(name, "Placeholder", (), attrs)
    editor.add(main, placeholder, _REASON, before=edge.node, origins=[edge.node])
    editor.rewire(main, {edge: Edge(name)}, f"The recipe names {str(edge)!r} as an input.")
    context.intent.renames.add_tensors({edge: Edge(name)})
    return name


def _mend_signature(context: Context, key: str, made: dict[str, str]) -> None:
    """`made` has the key for each new placeholder."""
    graph = context.graph
    part = graph.part(f"signature_def/{key}")
    signature = part.signature_def[key]
    needed = upstream(graph.main, tensor_names(signature.outputs.values()))
    if needed.keys().isdisjoint(made):
        return
    for name, info in sorted(signature.inputs.items()):
        if needed.keys().isdisjoint(map(producer, tensor_names([info]))):
            del signature.inputs[name]
    listed = set(map(producer, tensor_names(signature.inputs.values())))
    for name in made:
        if name in needed and name not in listed:
            info, node = signature.inputs[made[name]], graph.main[name]
            info.name, info.dtype = f"{name}:0", node.get_type("dtype").enum
            write_shape(info.tensor_shape, node.get_shape("shape"))
    context.editor.set_part(
        f"signature_def/{key}", part, "The graph is cut at the recipe's inputs."
    )

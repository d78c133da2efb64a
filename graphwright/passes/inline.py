"""Puts a function's nodes in the place of a call to it."""

from collections.abc import Collection

from graphwright.analysis.ops import has_dataflow_control
from graphwright.errors import ModelError
from graphwright.formats.binary import MAX_NODES
from graphwright.graph.body import Body
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.walks import topological, upstream
from graphwright.passes.library import Library


def can_inline(library: Library, function: Body) -> bool:
    return not (
        function.header.signature.attr
        or function.name in library.recursive
        or has_dataflow_control(function)
        or any(function.outputs(node) is None for node in function)
    )


def inline(
    library: Library,
    body: Body,
    call: Node,
    function: Body,
    inputs: list[Edge],
    protected: Collection[str],
    reason: str,
    prefix: str | None = None,
) -> dict[str, str]:
    """`inputs` are the function's arguments, then the control edges that its nodes wait for.

    The new nodes' names start with `prefix`, or else with the call's name. Returns them, each by
    its name in the function.
    """
    prefix = f"{call.name}/" if prefix is None else prefix
    editor = library.editor
    if len(body) + len(function) > MAX_NODES:
        raise ModelError(f"inlining {function.name!r} passes the limit of {MAX_NODES:,} nodes")
    arguments = dict(zip(function.arguments, inputs, strict=False))
    waits = inputs[len(arguments) :]
    effects = [node.name for node in function if library.has_effect(function, node)]
    needed = upstream(function, [*function.returned(), *effects])
    names: dict[str, str] = {}

    def outside(edge: Edge) -> Edge:
        if edge.node in names:
            return Edge(names[edge.node], edge.port)
        return Edge(arguments[edge.node].node, CONTROL) if edge.is_control else arguments[edge.node]

    for node in (node for node in topological(function) if node.name in needed):
        edges = function.edges(node)
        first = all(edge.node in arguments for edge in edges)
        spelt = body.spell_all([*map(outside, edges), *(waits if first else ())])
        names[node.name] = body.unique_name(prefix + node.name)
        copy = node.changed(name=names[node.name], inputs=spelt, attrs={"_class": None})
        editor.add(body, copy, reason, before=call.name, origins=[call.name])
        library.count_uses(body, [copy])
    library.count_uses(body, [call], -1)

    results = [outside(edge) for edge in function.results()]
    after = [*waits, *(Edge(names[name], CONTROL) for name in effects)]
    if call.name in protected or after:
        types = [output.dtype for output in body.outputs(call) or ()]
        op, attrs = ("IdentityN", {"T": types}) if results else ("NoOp", {})
        editor.replace(
            body, Node.build(call.name, op, body.spell_all(results + after), attrs), reason
        )
        return names
    editor.rewire(body, {Edge(call.name, port): edge for port, edge in enumerate(results)}, reason)
    if body.consumer_count(call.name) or call.name in body.returned():
        # A later write to a variable waits for the call so that it follows the call's reads.
        reads = (names[name] for name in sorted(function.header.control_ret.values()))
        waiting = body.spell_all(Edge(name, CONTROL) for name in reads)
        editor.replace(body, Node.build(call.name, "NoOp", waiting), reason)
    else:
        editor.remove(body, [call.name], reason)
    return names

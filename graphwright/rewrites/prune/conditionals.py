"""Makes an If or a Case with a constant selector its branch."""

from graphwright.analysis.ops import has_dataflow_control
from graphwright.graph.body import Body
from graphwright.graph.calls import Binding
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.passes.bypass import waiting_for
from graphwright.passes.inline import can_inline, inline
from graphwright.passes.library import Library
from graphwright.passes.workspace import Workspace


def resolve_conditionals(library: Library, work: Workspace) -> bool:
    body = work.body
    conditionals = [n for n in body if n.op in Trait.CONDITIONAL and n.name not in work.opaque]
    if not conditionals:
        return False
    values = work.facts.values
    decided = [
        (node.name, known, branch)
        for node in conditionals
        if (branch := values.branch(node)) and (known := values[body.data(node)[0]])
    ]
    in_dataflow = bool(decided) and has_dataflow_control(body)
    for name, known, branch in decided:
        node = body[name]
        selector, *inputs = body.edges(node)
        inputs += [] if known.inert else waiting_for(library.editor, body, selector)
        reason = f"{name!r} always takes its branch {branch.function.name!r}."
        if in_dataflow or not can_inline(library, branch.function):
            library.editor.replace(body, _call(body, node, branch, inputs), reason)
        else:
            inline(library, body, node, branch.function, inputs, work.protected, reason)
    return bool(decided)


def _call(body: Body, node: Node, branch: Binding, inputs: list[Edge]) -> Node:
    function = node.attr(str(branch.attr))
    if branch.position is not None:
        function = type(function)(func=function.list.func[branch.position])
    op = "PartitionedCall" if node.op.startswith("Stateless") else "StatefulPartitionedCall"
    attrs = {"f": function, "Tin": node.attr("Tin"), "Tout": node.attr("Tout")}
    return Node.build(node.name, op, body.spell_all(inputs), attrs, node.device)

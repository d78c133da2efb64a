"""Bypasses Identity nodes, and drops control edges that order nothing."""

from graphwright.graph.body import producer
from graphwright.graph.node import CONTROL, Edge
from graphwright.graph.walks import topological
from graphwright.passes.bypass import Shortcut, take_shortcuts
from graphwright.passes.workspace import Workspace

_REASON = "It only passes its input on."


def remove_identities(work: Workspace) -> None:
    body = work.body
    drop_idle_controls(work)
    _see_through_lists(work)
    results = {edge.node for edge in body.results()}
    shortcuts = {
        node.name: Shortcut(body.data(node)[0], body.controls(node), _REASON)
        for node in topological(body)
        if node.op == "Identity" and node.name not in work.opaque and body.data(node)
    }
    take_shortcuts(work.editor, body, shortcuts, work.protected | results, work.is_inert)


def _see_through_lists(work: Workspace) -> None:
    body = work.body
    if work.has_dataflow_control:
        return  # One dead input makes all of an IdentityN's outputs dead.
    lists = [
        node
        for node in topological(body)
        if node.op == "IdentityN" and node.name not in work.opaque and not body.controls(node)
    ]
    for name in (node.name for node in lists):
        sources = body.data(body[name])
        work.editor.rewire(body, {Edge(name, at): e for at, e in enumerate(sources)}, _REASON)
    work.remove_unused((node.name for node in lists), _REASON)


def drop_idle_controls(work: Workspace) -> None:
    """Waiting for a constant, such as the read of a frozen variable, orders nothing."""
    body = work.body
    if not (waiting := [node for node in body if node.inputs and node.inputs[-1][0] == "^"]):
        return
    idle: set[str] = set()
    for node in topological(body):
        harmless = node.op in ("Const", "NoOp", "Identity") and node.name not in work.opaque
        if harmless and idle.issuperset(map(producer, node.inputs)):
            idle.add(node.name)
    waited_for = [edge for node in waiting for edge in body.controls(node) if edge.node in idle] + [
        Edge(name, CONTROL) for name in sorted(body.returned() & idle)
    ]
    reason = "A control edge from a constant has no effect."
    work.editor.rewire(body, dict.fromkeys(waited_for), reason)
    work.remove_unused((edge.node for edge in waited_for), reason)

"""Takes out nodes that only pass a value on, without losing an ordering or a branch."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from graphwright.errors import ModelError
from graphwright.graph.body import Body
from graphwright.graph.editor import Editor
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.traits import Trait


class Shortcut(NamedTuple):
    """A node's output `port` is `source`, once `controls` have run."""

    source: Edge
    controls: list[Edge]
    reason: str
    port: int = 0


def take_shortcuts(
    editor: Editor,
    body: Body,
    shortcuts: Mapping[str, Shortcut],
    protected: Collection[str],
    is_inert: Callable[[str], bool],
    dead: Mapping[str, str] | None = None,
) -> bool:
    """Bypass each node, or make it an Identity where something of it must stay.

    Producers come first in `shortcuts`. A node is inert if waiting for it means nothing. The
    `dead` nodes go too, each for its reason. Returns whether anything changed.
    """
    moves: dict[Edge, Edge | None] = {}
    removed = dict(dead or {})
    kept: dict[str, list[Edge]] = {}
    for name, shortcut in shortcuts.items():
        source = moves.get(shortcut.source) or shortcut.source
        moved = (moves.get(edge, edge) for edge in shortcut.controls)
        controls = [e for e in moved if e and e.node != source.node and not is_inert(e.node)]
        if controls or name in protected or _is_needed(body, name, source, kept):
            kept[name] = [source, *controls]
            if shortcut.port:
                moves[Edge(name, shortcut.port)] = Edge(name)
            continue
        removed[name] = shortcut.reason
        moves[Edge(name, shortcut.port)] = source
        waits = source.node in body and not is_inert(source.node)
        moves[Edge(name, CONTROL)] = Edge(source.node, CONTROL) if waits else None
    reason = "Its input only passed a value on, and is bypassed."
    editor.rewire(body, moves, reason, skip=removed.keys() | kept.keys())
    changed = bool(removed)
    for name, edges in kept.items():
        if body[name].op == "Identity":
            editor.set_inputs(body, name, edges, reason)
        else:
            editor.replace(body, identity(body, body[name], edges), shortcuts[name].reason)
            changed = True
    editor.remove(body, removed, removed)
    return changed


def _is_needed(body: Body, name: str, source: Edge, kept: Collection[str]) -> bool:
    origin = body.nodes.get(source.node)
    if origin is None or origin.name in kept:
        return False
    if origin.op in Trait.BRANCH:  # `^Switch` fires on both branches, so a pivot must stay.
        return any(f"^{name}" in user.inputs for user in body.consumers(name))
    return _is_ref(body, source) and not body[name].op.startswith("Ref")


def _is_ref(body: Body, edge: Edge) -> bool:
    node = body.nodes.get(edge.node)
    outputs = body.outputs(node) if node and node.op not in ("Const", "Identity") else None
    return bool(outputs and edge.port < len(outputs) and outputs[edge.port].is_ref)


def identity(body: Body, old: Node, edges: list[Edge]) -> Node:
    """An Identity to take a node's place."""
    dtype = body.dtype(Edge(old.name)) or body.dtype(edges[0])
    if dtype is None:
        raise ModelError(f"node {old.name!r} has no known dtype")
    op = "RefIdentity" if old.op.startswith("Ref") and _is_ref(body, edges[0]) else "Identity"
    return Node.build(old.name, op, body.spell_all(edges), {"T": dtype}, old.device)


def waiting_for(editor: Editor, body: Body, edge: Edge) -> list[Edge]:
    """The control inputs that make a node live only where this value is."""
    source = body.nodes.get(edge.node)
    if source is None:
        return []
    if source.op not in Trait.BRANCH:
        return [Edge(edge.node, CONTROL)]
    name = body.unique_name(f"{edge.node}/pivot")
    pivot = Node.build(name, "Identity", [body.spell(edge)], {"T": source.attr("T")})
    editor.add(body, pivot, "It lets a control edge wait for one branch of a Switch.")
    return [Edge(name, CONTROL)]

"""Finds the inputs and outputs that a name in the recipe stands for."""

from typing import NamedTuple

from graphwright.errors import ModelError, did_you_mean
from graphwright.graph.interface import entry_points, fed_nodes, signature_tensors
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge
from graphwright.graph.traits import Trait
from graphwright.passes.rewrite import Context

SIDES = ("inputs", "outputs")
NOT_A_PLACEHOLDER = "is fed but is not a placeholder; name it in `inputs`, and put prune first"


class InterfaceTensor(NamedTuple):
    """An input or an output, in one signature or in none. A sparse or ragged one has no `edge`."""

    side: str
    edge: Edge | None
    signature: str | None = None
    key: str | None = None


def ports(context: Context) -> list[InterfaceTensor]:
    graph, interface = context.graph, context.interface
    found = list(_keyed(graph))
    by_loader = fed_nodes(graph, interface) - {
        Edge.parse(name).node for name in (*interface.inputs, *signature_tensors(graph, "inputs"))
    }
    placeholders = (n.name for n in graph.main if n.op in Trait.PLACEHOLDER)
    found += (
        InterfaceTensor("inputs", Edge(name)) for name in placeholders if name not in by_loader
    )
    return found + [InterfaceTensor("outputs", Edge.parse(name)) for name in interface.outputs]


def _keyed(graph: Graph) -> list[InterfaceTensor]:
    return [
        InterfaceTensor(side, Edge.parse(info.name) if info.name else None, signature, key)
        for signature, each in entry_points(graph).items()
        for side in SIDES
        for key, info in sorted(getattr(each, side).items())
    ]


def _matching(known: list[InterfaceTensor], name: str) -> list[InterfaceTensor]:
    """A key wins over a node of the same name, and `name:0` is always the node."""
    edge = Edge.parse(name)
    return [each for each in known if each.key == name] or [e for e in known if e.edge == edge]


def is_renamed(context: Context, old: str, new: str) -> bool:
    """Whether the model already has the new name in place of the old one."""
    known = ports(context)
    is_gone = not _matching(known, old) and Edge.parse(old).node not in context.graph.main
    return is_gone and bool(_matching(known, new))


def named(context: Context, name: str, sides: tuple[str, ...] = SIDES) -> list[InterfaceTensor]:
    """Empty only where the name is another MetaGraph's."""
    known = [each for each in ports(context) if each.side in sides]
    if found := _matching(known, name):
        return found
    others = (g for at, g in enumerate(context.source.graphs) if at != context.source_index)
    if context.elsewhere(name) or any(port.key == name for g in others for port in _keyed(g)):
        return []
    what = "input or output" if len(sides) > 1 else "input"
    if Edge.parse(name).node in context.graph.main:
        raise ModelError(
            f"{name!r} is no {what}; name it in the recipe's `{'` or `'.join(sides)}`, "
            "and put prune first"
        )
    names = {each.key or str(each.edge) for each in known}
    hint = did_you_mean(name, names) or f"; the model has {', '.join(map(repr, sorted(names)[:8]))}"
    raise ModelError(f"no {what} {name!r}{hint}")


def in_source(context: Context, edge: Edge) -> str:
    """The name that the source has for one of the graph's inputs or outputs."""
    renamed = context.intent.renamed.items()
    return next((old for old, new in renamed if Edge.parse(new) == edge), str(edge))

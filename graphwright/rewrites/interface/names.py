"""Finds the inputs and outputs that a name in the recipe stands for."""

from graphwright.errors import ModelError, did_you_mean
from graphwright.graph.body import producer
from graphwright.graph.interface import fed_nodes
from graphwright.graph.node import Edge
from graphwright.graph.ports import SIDES, Port, Ports, signature_tensors
from graphwright.graph.traits import Trait
from graphwright.passes.rewrite import Context

NOT_A_PLACEHOLDER = "is fed but is not a placeholder; name it in `inputs`, and put prune first"


def ports(context: Context) -> Ports:
    """Those of the signatures, then each placeholder and each of the recipe's outputs."""
    graph, interface = context.graph, context.interface
    by_callers = map(producer, (*interface.inputs, *signature_tensors(graph, "inputs")))
    by_loader = fed_nodes(graph, interface).difference(by_callers)
    fed = (n.name for n in graph.main if n.op in Trait.PLACEHOLDER and n.name not in by_loader)
    inputs = [Port("inputs", Edge(name)) for name in fed]
    return Ports(graph, inputs + [Port("outputs", Edge.parse(name)) for name in interface.outputs])


def is_renamed(context: Context, old: str, new: str) -> bool:
    """Whether the model already has the new name in place of the old one."""
    known = ports(context)
    is_gone = not known.named(old) and Edge.parse(old).node not in context.graph.main
    return is_gone and bool(known.named(new))


def named(context: Context, name: str, sides: tuple[str, ...] = SIDES) -> list[Port]:
    """Empty only where the name is another MetaGraph's."""
    known = ports(context)
    if found := known.named(name, sides):
        return found
    others = (g for at, g in enumerate(context.source.graphs) if at != context.source_index)
    if context.elsewhere(name) or any(port.key == name for g in others for port in Ports(g)):
        return []
    what = "input or output" if len(sides) > 1 else "input"
    if Edge.parse(name).node in context.graph.main:
        raise ModelError(
            f"{name!r} is no {what}; name it in the recipe's `{'` or `'.join(sides)}`, "
            "and put prune first"
        )
    names = {each.key or str(each.edge) for each in known if each.side in sides}
    hint = did_you_mean(name, names) or f"; the model has {', '.join(map(repr, sorted(names)[:8]))}"
    raise ModelError(f"no {what} {name!r}{hint}")

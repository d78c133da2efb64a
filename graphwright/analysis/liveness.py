"""Which nodes never run, because a Switch with a constant predicate never goes their way."""

from graphwright.analysis.values import Values
from graphwright.graph.body import producer
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.graph.walks import topological


class Liveness:
    """TensorFlow's own rules, applied once in order. Make it before asking `values` anything.

    `taken` is the port that each decided Switch takes, and `cause` the Switch that kills a node.
    """

    def __init__(self, values: Values) -> None:
        body = values.body
        self.taken: dict[str, int] = {}
        self.cause: dict[str, str] = {}
        has_switch = any(node.op in Trait.SWITCH for node in body.nodes.values())
        self.order = topological(body) if has_switch else []
        for node in self.order:
            if node.op not in Trait.SWITCH and not self._may_be_dead(node):
                continue
            edges = body.edges(node)
            if node.name in values.fed or len(edges) <= (node.op in Trait.SWITCH):
                continue
            if node.op in Trait.MERGE:
                self._merge(node, values)
            elif node.op != "ControlTrigger" and (
                cause := next(filter(None, map(self.killer, edges)), None)
            ):
                self.cause[node.name] = cause
            elif node.op in Trait.SWITCH and (predicate := values.truth(edges[1])) is not None:
                self.taken[node.name] = int(predicate)

    def killer(self, edge: Edge) -> str | None:
        """The Switch that makes this tensor dead. None for one that may be live."""
        if edge.node in self.taken and edge.port == 1 - self.taken[edge.node]:
            return edge.node
        return self.cause.get(edge.node)

    def _may_be_dead(self, node: Node) -> bool:
        """A quick test, which most nodes fail."""
        if not self.taken:
            return False
        names = list(map(producer, node.inputs))
        return not (self.taken.keys().isdisjoint(names) and self.cause.keys().isdisjoint(names))

    def _merge(self, node: Node, values: Values) -> None:
        body = values.body
        data = body.data(node)
        live = [at for at, edge in enumerate(data) if not self.killer(edge)]
        sources = (body.nodes.get(data[at].node) for at in live)
        if len(live) < len(data) and all(each and each.op in Trait.BACK_EDGE for each in sources):
            self.cause[node.name] = next(filter(None, map(self.killer, data)))
        elif len(live) == 1 < len(data):
            values.merged[node.name] = live[0]

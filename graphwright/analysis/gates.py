"""When each tensor is live, in a body that has Switch nodes or loops.

A fused node runs only when all its inputs are live, so it must not join what runs at other times.
"""

from collections.abc import Iterable
from typing import NamedTuple

from graphwright.graph.body import Body, producer
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.graph.walks import topological


class Gates(NamedTuple):
    """The loops that it is in, and each (loop depth, predicate, port) that it needs taken."""

    frames: tuple[str, ...] = ()
    gates: frozenset[tuple[int, Edge, int]] = frozenset()


_ALWAYS = Gates()


class Flow:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._nodes: dict[str, Gates] = {}
        self._predicates: dict[str, Edge] = {}
        self._forwarded: dict[Edge, Edge] = {}
        for node in topological(body):
            self._visit(node)

    def of(self, edge: Edge) -> Gates:
        gating = self._nodes.get(edge.node, _ALWAYS)
        if edge.is_control or edge.node not in self._predicates:
            return gating
        gate = (len(gating.frames), self._predicates[edge.node], edge.port)
        return Gates(gating.frames, gating.gates | {gate})

    def of_all(self, edges: Iterable[Edge]) -> Gates:
        """Of a node that waits for all these edges."""
        each = {self.of(edge) for edge in edges} - {_ALWAYS}
        if len(each) <= 1:
            return next(iter(each), _ALWAYS)
        gates = frozenset(gate for one in each for gate in one.gates)
        return Gates(max(one.frames for one in each), gates)

    def is_implied(self, control: Edge, by: Edge) -> bool:
        """Whether a control edge only marks a branch that this tensor is in already."""
        node = self._body.nodes.get(control.node)
        sources = self._body.edges(node) if node and node.op == "Identity" else []
        is_pivot = len(sources) == 1 and sources[0].node in self._predicates
        return is_pivot and self.of_all([control, by]) == self.of(by)

    def _visit(self, node: Node) -> None:
        body = self._body
        if node.op not in Trait.FLOW and node.op != "Identity" and self._is_plain(node):
            return
        data = body.data(node)
        frames, gates = self.of_all(body.edges(node))
        if node.op in Trait.MERGE:
            forward = [
                e for e in data if e.node not in body or body[e.node].op not in Trait.BACK_EDGE
            ]
            options = [self.of(edge).gates for edge in forward] or [gates]
            gates = options[0].intersection(*options) | self.of_all(body.controls(node)).gates
        elif node.op in Trait.ENTER:
            frames = (*frames, node.get_string("frame_name"))
        elif node.op in Trait.EXIT:
            frames = frames[:-1]
            gates = frozenset(gate for gate in gates if gate[0] <= len(frames))
        elif node.op in Trait.SWITCH and len(data) == 2:
            self._predicates[node.name] = self._forwarded.get(data[1], data[1])
        elif node.op == "_SwitchN":
            self._predicates[node.name] = Edge(node.name)
        elif node.op == "Identity" and data:
            self._forwarded[Edge(node.name)] = self._forwarded.get(data[0], data[0])
        if frames or gates or node.name in self._predicates:
            self._nodes[node.name] = Gates(frames, gates)

    def _is_plain(self, node: Node) -> bool:
        """Most nodes read nothing from a branch or a loop, and need no entry."""
        return self._nodes.keys().isdisjoint(map(producer, node.inputs))

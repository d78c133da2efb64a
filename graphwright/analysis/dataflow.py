"""The data flow behind some tensors, with plain function calls opened up."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from graphwright.analysis.ops import is_random
from graphwright.graph.body import Body
from graphwright.graph.calls import bindings
from graphwright.graph.dtypes import DType
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.graph.walks import reach

# The calls that lead to a node, outermost first, and then its own name.
NodePath = tuple[str, ...]
ARITHMETIC_OPS = frozenset({"Add", "AddV2", "Sub", "Mul"})
_MAX_DEPTH = 30
_MAX_OPENED_NODES = 500_000


class FlatEdge(NamedTuple):
    site: NodePath
    port: int = 0

    def __str__(self) -> str:
        return str(Edge("/".join(self.site), self.port))


class FlatGraph:
    """`nodes` has producers first, a loop's back edges aside. Control edges are left out.

    With a `branch`, each conditional stands for that branch, and each loop for one round.
    """

    def __init__(self, graph: Graph, roots: Iterable[Edge], branch: int | None = None) -> None:
        self.graph, self.roots, self._branch = graph, list(roots), branch
        self.nodes: dict[NodePath, Node] = {}
        self.inputs: dict[NodePath, list[FlatEdge]] = {}
        self._bodies: dict[NodePath, Body | None] = {(): graph.main}
        self._opened = 0
        pending = [(self.resolve(edge).site, False) for edge in self.roots][::-1]
        while pending:
            site, is_ready = pending.pop()
            body = self.body(site)
            if is_ready:
                self.nodes[site] = body[site[-1]]
            elif site not in self.inputs:
                edges = body.data(body[site[-1]])
                self.inputs[site] = [self.resolve(edge, site[:-1]) for edge in edges]
                pending.append((site, True))
                pending += [(value.site, False) for value in reversed(self.inputs[site])]

    def body(self, site: NodePath) -> Body:
        body = self._bodies[site[:-1]]
        assert body is not None
        return body

    def dtype(self, value: FlatEdge) -> DType | None:
        return self.body(value.site).dtype(Edge(value.site[-1], value.port))

    def resolve(self, edge: Edge, calls: NodePath = ()) -> FlatEdge:
        """The node that makes a value, past any arguments and results."""
        while True:
            site = (*calls, edge.node)
            body = self.body(site)
            if edge.node not in body:
                caller = self.body(calls)
                from_end = body.arguments.index(edge.node) - len(body.arguments)
                edge = caller.data(caller[calls[-1]])[from_end]
                calls = calls[:-1]
            elif (function := self._open(site)) and 0 <= edge.port < len(function.header.ret):
                calls, edge = site, function.results()[edge.port]
            else:
                return FlatEdge(site, edge.port)

    def _open(self, site: NodePath) -> Body | None:
        body = self.body(site)
        node = body[site[-1]]
        is_control = self._branch is not None and node.op in Trait.CONDITIONAL | Trait.WHILE
        if node.op not in Trait.CALL and node.op not in body.functions and not is_control:
            return None
        if site not in self._bodies:
            self._bodies[site] = None
            found = bindings(body, node)
            if found and len(site) < _MAX_DEPTH and self._opened < _MAX_OPENED_NODES:
                function = found[-1 if self._branch or node.op in Trait.WHILE else 0].function
                self._opened += len(function)
                self._bodies[site] = function if _is_plain(function) else None
        return self._bodies[site]

    @cached_property
    def users(self) -> dict[NodePath, list[tuple[NodePath, int]]]:
        """For each node, the nodes that read it, and at which of their inputs."""
        found: dict[NodePath, list[tuple[NodePath, int]]] = {site: [] for site in self.nodes}
        for site in self.nodes:
            for position, value in enumerate(self.inputs[site]):
                found[value.site].append((site, position))
        return found

    @cached_property
    def in_loops(self) -> set[NodePath]:
        """The nodes between an Enter and its Exit, which have no one value to fetch."""
        if not any(node.op in Trait.ENTER for node in self.nodes.values()):
            return set()
        main, depths = self.graph.main, dict[str, int]()
        pending = [(node, 0) for node in main if not node.inputs]
        for node, depth in pending:
            if node.name not in depths:
                depth += (node.op in Trait.ENTER) - (node.op in Trait.EXIT)
                depths[node.name] = depth
                pending += [(user, depth) for user in main.consumers(node.name)]
        return {site for site in self.nodes if depths.get(site[0], 1)}

    def can_fetch(self, value: FlatEdge) -> bool:
        dtype = self.dtype(value) if value.site in self.nodes else None
        return dtype is not None and dtype.kind != "opaque" and value.site not in self.in_loops

    def origin(self, value: FlatEdge) -> Node:
        """The constant, variable or other node behind a chain of reads."""
        while self.nodes[value.site].op in ("Identity", "ReadVariableOp", "Enter"):
            if not self.inputs[value.site]:
                break
            value = self.inputs[value.site][0]
        return self.nodes[value.site]

    def has_random_operand(self, site: NodePath) -> bool:
        """Whether it reads fresh random numbers, scaled or shifted, as a dropout's mask does."""
        arithmetic = Trait.SHIFT | Trait.SCALE
        behind = self.before(
            self.inputs[site], lambda value: self.nodes[value.site].op in arithmetic
        )
        return any(is_random(self.nodes[value.site].op) for value in behind)

    def after(
        self, start: FlatEdge, passes: Callable[[Node, int], bool]
    ) -> Iterator[tuple[NodePath, int]]:
        """Each use of a value, nearest first, going on through the uses that pass."""
        users = self.users.get(start.site, [])
        uses = [(user, at) for user, at in users if self.inputs[user][at] == start]
        seen = {start.site}
        for user, position in uses:
            yield user, position
            if user not in seen and passes(self.nodes[user], position):
                seen.add(user)
                uses += self.users[user]

    def before(
        self, starts: Iterable[FlatEdge], passes: Callable[[FlatEdge], bool]
    ) -> list[FlatEdge]:
        """These values and those behind them, nearest first, going on through those that pass."""
        return reach(starts, lambda value: self.inputs[value.site] if passes(value) else ())


def _is_plain(function: Body) -> bool:
    """Whether its types are fixed, and every node in it has one live value."""
    signature = function.header.signature
    return (
        not signature.attr
        and {each.name for each in signature.output_arg} == set(function.header.ret)
        and not any(node.op in Trait.FLOW for node in function.nodes.values())
    )

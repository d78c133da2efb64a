"""Finds the random ops, batch statistics and variable updates that the outputs depend on."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from graphwright.analysis.deciders import Deciders
from graphwright.analysis.liveness import Liveness
from graphwright.analysis.noise import full_masks, perturbs, uniforms
from graphwright.analysis.ops import (
    draws,
    may_hold_training_op,
    uses_batch_statistics,
    writes_variable,
)
from graphwright.analysis.values import MAX_CALL_DEPTH, CallKey, Values, call_key
from graphwright.graph.body import Body
from graphwright.graph.calls import bindings, called, reachable_functions
from graphwright.graph.dtypes import Array
from graphwright.graph.interface import Interface, fed_nodes, fetched_nodes
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait


class Kind(StrEnum):
    NOISE = "dropout or noise op"
    SAMPLING = "sampling op"
    BATCH_STATISTICS = "training-mode batch norm"
    UPDATE = "variable update"


class Behaviour(NamedTuple):
    body: Body
    node: Node
    kind: Kind


def live_training(graph: Graph, interface: Interface) -> list[tuple[Body, Node]]:
    """The random ops and training-mode batch norms that the graph's constants do not turn off."""
    if not may_hold_training_op(graph):
        return []
    found = Search(graph, interface).run({})
    return [(body, node) for body, node, kind in found if kind is not Kind.UPDATE or draws(node.op)]


class Search:
    """Follows the outputs back through live branches and calls. It edits nothing."""

    def __init__(self, graph: Graph, interface: Interface) -> None:
        self.graph, self.deciders = graph, Deciders(graph)
        self.outputs, self.fed = fetched_nodes(graph, interface), fed_nodes(graph, interface)
        self._calls: dict[CallKey, Counter[Behaviour]] = {}
        # What a random op is for does not depend on the values that are tried.
        self._plain: dict[Body, Values] = {}

    def values(self, assumed: Mapping[str, Array]) -> tuple[Values, Liveness]:
        """Of the main graph, with these values for its placeholders."""
        values = Values(self.graph.main, self.fed - assumed.keys(), assumed)
        return values, Liveness(values)

    def run(self, assumed: Mapping[str, Array]) -> Counter[Behaviour]:
        """Each is counted once for each chain of calls that reaches it."""
        return self.visit(*self.values(assumed), self.outputs)

    def visit(
        self, values: Values, liveness: Liveness, roots: Iterable[str], depth: int = 0
    ) -> Counter[Behaviour]:
        body, found = values.body, Counter[Behaviour]()
        for node in _needed(values, liveness, roots):
            if kind := self._kind(body, node):
                found[Behaviour(body, node, kind)] += 1
            elif called(body, node):
                found.update(self._inside(values, node, depth))
        return found

    def _inside(self, values: Values, call: Node, depth: int) -> Counter[Behaviour]:
        callees = bindings(values.body, call) if depth < MAX_CALL_DEPTH else None
        if callees is None:
            functions = reachable_functions(self.graph, [call], gradients=False).values()
            every = ((function, node) for function in functions for node in function)
            return Counter(Behaviour(*each, kind) for each in every if (kind := self._kind(*each)))
        if call.op in Trait.CONDITIONAL and (taken := values.branch(call)):
            callees = [taken]
        found = Counter[Behaviour]()
        for callee in callees:
            function, given = callee.function, self.deciders.constants(values, call, callee)
            if (key := call_key(function, given)) not in self._calls:
                self._calls[key] = Counter()  # What a function that calls itself finds there.
                writes = [node.name for node in function if writes_variable(node.op)]
                inner, roots = Values(function, (), given), [*sorted(function.returned()), *writes]
                self._calls[key] = self.visit(inner, Liveness(inner), roots, depth + 1)
            found.update(self._calls[key])
        return found

    def _kind(self, body: Body, node: Node) -> Kind | None:
        if writes_variable(node.op):
            return Kind.UPDATE
        if draws(node.op):
            if body not in self._plain:
                self._plain[body] = Values(body)
            return Kind.NOISE if perturbs(self._plain[body], node) else Kind.SAMPLING
        return Kind.BATCH_STATISTICS if uses_batch_statistics(body, node) else None


def _needed(values: Values, liveness: Liveness, roots: Iterable[str]) -> Iterator[Node]:
    """The nodes that can have a bearing on these."""
    body, masks = values.body, full_masks(values, uniforms(values.body))
    pending, seen = list(map(Edge, roots)), set[str]()
    while pending:
        edge = pending.pop()
        name = edge.node
        if name in seen or name in masks or name in values.fed or name not in body:
            continue
        if liveness.killer(edge):
            continue
        seen.add(name)
        yield (node := body[name])
        edges = body.edges(node)
        selects = node.op in Trait.SELECT and len(edges) >= 3
        if selects and (truth := values.truth(edges[0])) is not None:
            del edges[2 if truth else 1]
        pending += edges

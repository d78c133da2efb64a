"""Which values decide a branch or a dropout's rate, at any depth of calls."""

from collections.abc import Iterator

from graphwright.analysis.noise import rate_edges, uniforms
from graphwright.analysis.values import Values, leaves
from graphwright.graph.body import Body
from graphwright.graph.calls import Binding, bindings, callees_first, is_loop_invariant
from graphwright.graph.dtypes import Array
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait


class Deciders:
    def __init__(self, graph: Graph) -> None:
        self._arguments: dict[Body, set[str]] = {}
        for function in callees_first(graph):
            self.add(function)

    def add(self, function: Body) -> None:
        """Tell of a function that is new, or has changed."""
        rates = leaves(function, rate_edges(function, uniforms(function)))
        self._arguments[function] = self.of_branches(function) | rates

    def of_branches(self, body: Body) -> set[str]:
        """The body's arguments and nodes that decide a branch, or anything in a function."""
        return leaves(body, self._edges(body))

    def constants(self, values: Values, call: Node, binding: Binding) -> dict[str, Array]:
        """By argument, the constants that a call passes and that decide something inside."""
        body, function = values.body, binding.function
        data = body.data(call)[binding.first_input :]
        return {
            function.arguments[at]: known.value
            for at in self._positions(function)
            if (known := values[data[at]])
            and (call.op not in Trait.WHILE or is_loop_invariant(body, call, at))
        }

    def _positions(self, function: Body) -> list[int]:
        deciding = self._arguments.get(function, ())
        return [at for at, name in enumerate(function.arguments) if name in deciding]

    def _edges(self, body: Body) -> Iterator[Edge]:
        for node in body:
            if node.op in Trait.SWITCH:
                yield from body.data(node)[1:]
            elif node.op in Trait.SELECT or node.op in Trait.CONDITIONAL:
                yield from body.data(node)[:1]
            for binding in bindings(body, node) or ():
                data = body.data(node)[binding.first_input :]
                yield from (data[at] for at in self._positions(binding.function))

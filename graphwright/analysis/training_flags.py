"""Finds training flags and dropout rates by what their values do, whatever they are called."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from graphwright.analysis.noise import is_idle, rate_edges, uniforms
from graphwright.analysis.training import Behaviour, Kind, Search
from graphwright.analysis.values import SMALL, Values, leaves
from graphwright.graph.describe import value_json
from graphwright.graph.dtypes import Array
from graphwright.graph.interface import Interface
from graphwright.graph.model import Graph
from graphwright.graph.node import Node
from graphwright.graph.tensor import Tensor
from graphwright.graph.traits import Trait

_NO_VALUE = "No value of it turns off dropout, noise, batch statistics or a variable update."
_BOTH = "Each of its values turns off some training behaviour, so the recipe must name one."
_SAMPLING = "It chooses whether the model samples, which is not training behaviour."


class FlagFinding(NamedTuple):
    """`value` is None for a placeholder that must be left. `evidence` is one sentence."""

    name: str
    value: Tensor | None
    evidence: str


def find_training_flags(
    graph: Graph, interface: Interface, known: Mapping[str, Tensor]
) -> list[FlagFinding]:
    """One finding for each scalar placeholder, apart from those whose values are `known`."""
    trials = _Trials(graph, interface, known)
    return [
        trials.finding(node, dims or ())
        for node in graph.main
        if node.op in Trait.PLACEHOLDER and node.name not in known
        if node.get_type("dtype").kind in ("bool", "int", "float")
        if (dims := graph.placeholder_shape(node)) == ()
        or (trials.decides(node.name) and dims in (None, (1,)))
    ]


class _Trials:
    def __init__(self, graph: Graph, interface: Interface, known: Mapping[str, Tensor]) -> None:
        main = graph.main
        self._search = search = Search(graph, interface)
        self._known = {name: each.array() for name, each in known.items() if each.size <= SMALL}
        self._branching = search.deciders.of_branches(main)
        self._draws: dict[str, list[Node]] = {}
        for draw in uniforms(main):
            for name in leaves(main, rate_edges(main, [draw])):
                self._draws.setdefault(name, []).append(draw)
        self._values, liveness = search.values(self._known)
        has_decisions = self._branching or self._draws
        self._before = search.visit(self._values, liveness, search.outputs if has_decisions else ())

    def decides(self, name: str) -> bool:
        return name in self._branching or name in self._draws

    def finding(self, node: Node, shape: tuple[int, ...]) -> FlagFinding:
        helpful, samples = [], False
        for number in (0, 1) if self._before and self.decides(node.name) else ():
            value = Tensor.of(np.full(shape, number), node.get_type("dtype"))
            gone = Counter[Kind]()
            for behaviour, count in self._turned_off(node.name, value.array()):
                gone[behaviour.kind] += count
            stops_sampling = bool(gone.pop(Kind.SAMPLING, 0))
            # A sampler may keep its seed in a variable, so an update proves nothing beside it.
            if gone.keys() - ({Kind.UPDATE} if stops_sampling else set()):
                helpful.append((value, gone))
            samples |= stops_sampling
        if len(helpful) != 1:
            return FlagFinding(
                node.name, None, _BOTH if helpful else _SAMPLING if samples else _NO_VALUE
            )
        value, gone = helpful[0]
        counts = ", ".join(f"{n} {kind}{'s' * (n > 1)}" for kind, n in sorted(gone.items()))
        evidence = f"At {value_json(value)} the outputs no longer need {counts}."
        return FlagFinding(node.name, value, evidence)

    def _turned_off(self, name: str, value: Array) -> Iterator[tuple[Behaviour, int]]:
        search, assumed = self._search, {**self._known, name: value}
        if name in self._branching:
            values, liveness = search.values(assumed)
            if liveness.cause.keys().isdisjoint(search.outputs):
                yield from (self._before - search.visit(values, liveness, search.outputs)).items()
            return
        # A rate reaches only its own masks, so a model with thousands of rates stays cheap.
        main = search.graph.main
        values = Values(main, search.fed, assumed)
        values.merged = self._values.merged
        for draw in self._draws[name]:
            behaviour = Behaviour(main, draw, Kind.NOISE)
            if behaviour in self._before and is_idle(values, draw):
                yield behaviour, 1

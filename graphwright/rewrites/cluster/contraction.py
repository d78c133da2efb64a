"""Orders a body as it would be with each cluster as one node, and finds the cycles that makes."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from graphwright.graph.body import Body, producer
from graphwright.graph.traits import Trait
from graphwright.rewrites.cluster.fusion import Fusion

Unit = Fusion | str
_Links = Mapping[Unit, list[Unit]]


class Contraction(NamedTuple):
    """`order` has producers first. It is whole only if `on_cycles` is empty."""

    order: list[Unit]
    on_cycles: set[Unit]


def contract(body: Body, fusions: Iterable[Fusion]) -> Contraction:
    """One sort for all the clusters together, so that the cost is linear."""
    owner: dict[str, Unit] = {name: name for name in body.nodes}
    owner |= {name: fusion for fusion in fusions for name in fusion.members}
    users: dict[Unit, list[Unit]] = {unit: [] for unit in owner.values()}
    sorter = TopologicalSorter[Unit](dict.fromkeys(users, ()))
    for name, unit in owner.items():
        for source in map(producer, body[name].inputs):
            if owner.get(source, unit) != unit and body[source].op not in Trait.BACK_EDGE:
                users[owner[source]].append(unit)
                sorter.add(unit, owner[source])
    with suppress(CycleError):
        sorter.prepare()
    order: list[Unit] = []
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    for unit in order:
        del users[unit]
    return Contraction(order, _on_cycles(users))


def _on_cycles(users: _Links) -> set[Unit]:
    """Kosaraju's algorithm, as graphlib names only one cycle, and asking again would be quadratic.

    What merely follows a cycle is in a component of its own.
    """
    sources: dict[Unit, list[Unit]] = {unit: [] for unit in users}
    for unit, each in users.items():
        for user in each:
            sources[user].append(unit)
    seen: set[Unit] = set()
    finished = [unit for start in users for unit in _finish_order(start, users, seen)]
    seen.clear()
    components = (_finish_order(start, sources, seen) for start in reversed(finished))
    return {unit for component in components if len(component) > 1 for unit in component}


def _finish_order(start: Unit, links: _Links, seen: set[Unit]) -> list[Unit]:
    """A depth-first walk over what is not yet seen."""
    if start in seen:
        return []
    seen.add(start)
    finished, path = [], [(start, iter(links[start]))]
    while path:
        following = next((unit for unit in path[-1][1] if unit not in seen), None)
        if following is None:
            finished.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, iter(links[following])))
    return finished

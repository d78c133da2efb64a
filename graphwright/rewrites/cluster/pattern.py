"""The simple kind of pattern, which only says what belongs together."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from graphwright.errors import ModelError
from graphwright.graph.bcq import is_bcq_constant
from graphwright.graph.body import Body
from graphwright.graph.dtypes import RESOURCE
from graphwright.graph.node import Edge, Node
from graphwright.graph.outline import Outliner, set_results
from graphwright.graph.schema import op_definition
from graphwright.graph.traits import Trait
from graphwright.rewrites.cluster.fusion import Definition, Fusion, Planner, Refusal, UnfitError
from graphwright.rewrites.cluster.site import Site


@dataclass(frozen=True)
class Match:
    """Nodes, by name, that become the one node `name`.

    By default it reads what the members read, and gives what others use of them, in the members'
    order. `inputs` puts those tensors first. `outputs` lists all that it may give: where another
    value is used outside, the cluster is declined.
    """

    name: str
    op: str
    members: Sequence[str]
    _: KW_ONLY
    attrs: Mapping[str, object] = field(default_factory=dict)
    inputs: Sequence[Edge] = ()
    outputs: Sequence[Edge] | None = None


class Pattern(Planner):
    """Finds clusters. Its fields are its options, and the class variable `name` its recipe name."""

    @abstractmethod
    def find(self, body: Body) -> Iterable[Match | Refusal]:
        """Called for the main graph, and for each function."""

    def plan(self, site: Site) -> Iterator[Fusion | Refusal]:
        for found in self.find(site.body):
            if isinstance(found, Refusal):
                yield found
                continue
            if unknown := [name for name in found.members if name not in site.body]:
                raise ModelError(f"pattern {self.name} matched {unknown[0]!r}, which is not a node")
            try:
                yield _fusion(site, found)
            except UnfitError as error:
                yield Refusal(found.name, str(error))


def _fusion(site: Site, match: Match) -> Fusion:
    members = _members(site, match)
    if not members:
        raise UnfitError("It has only inputs, variables and constants.")
    edges = site.edges_into(members)
    inputs = [*match.inputs, *(edge for edge in edges if edge not in match.inputs)]
    if inside := [edge for edge in match.inputs if edge.node in members]:
        raise UnfitError(f"Its input {str(inside[0])!r} is one of its own members.")
    uses = site.uses_outside(members)
    outputs = _outputs(site, match.name, uses) if match.outputs is None else list(match.outputs)
    if outside := [edge for edge in outputs if edge.node not in members]:
        raise UnfitError(f"Its output {str(outside[0])!r} does not come from one of its members.")
    # tf.saved_model.load refuses a function that is marked `_implements` and takes a resource.
    if not site.bare and (handles := [e for e in inputs if site.body.dtype(e) is RESOURCE]):
        raise UnfitError(f"It reads the resource {str(handles[0])!r}, which no fused op can take.")
    try:
        must_run = [edge.node for edge in uses if edge.is_control]
        data = [edge for edge in inputs if not edge.is_control]
        function = _outlined(site.body, members, data, outputs, must_run)
        definition = Definition.of(match.op, match.attrs, function)
    except ModelError as error:
        if not site.bare:
            raise UnfitError(f"It cannot be a function: {error}.") from None
        definition = None
    return Fusion(match.name, match.op, match.attrs, members, inputs, outputs, definition)


def _outlined(
    body: Body,
    members: Mapping[str, Node],
    inputs: Sequence[Edge],
    outputs: Sequence[Edge],
    must_run: Sequence[str],
) -> Body:
    def unused(name: str) -> str:
        return unused(f"{name}_") if name in members else name

    for node in (node for node in members.values() if body.outputs(node) is None):
        raise ModelError(f"TensorFlow does not know the outputs of {node.name!r} ({node.op})")
    outliner = Outliner(body, {unused(f"input_{at}"): edge for at, edge in enumerate(inputs)})
    outliner.copy(members)
    results = {unused(f"output_{at}"): edge for at, edge in enumerate(outputs)}
    set_results(outliner.function, results, must_run)
    return outliner.function


def _members(site: Site, match: Match) -> dict[str, Node]:
    """What callers feed and what holds state stays outside, as do constants that others need."""
    nodes = (site.body[name] for name in match.members)
    members = {n.name: n for n in nodes if n.name not in site.fed and not _stays_outside(n)}
    shared = {edge.node for edge in site.uses_outside(members)}
    return {
        name: node
        for name, node in members.items()
        if node.op != "Const" or not (site.bare or name in shared)
    }


def _stays_outside(node: Node) -> bool:
    """An input, BCQ data, a variable's value, or a resource, which is found by its name."""
    if node.op in Trait.PLACEHOLDER or node.op == "ReadVariableOp" or is_bcq_constant(node):
        return True
    definition = op_definition(node.op)
    return definition is not None and any(attr.name == "shared_name" for attr in definition.attr)


def _outputs(site: Site, name: str, uses: Iterable[Edge]) -> list[Edge]:
    """A member that has the cluster's name keeps its ports, so that its name still means them."""
    used: dict[str, list[Edge]] = {}
    for edge in uses:
        if not edge.is_control:
            used.setdefault(edge.node, []).append(edge)
    first = [Edge(name, port) for port in site.ports(name)] if name in used else []
    return list(dict.fromkeys([*first, *(edge for each in used.values() for edge in sorted(each))]))

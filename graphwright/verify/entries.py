"""Pairs what callers feed and fetch in the source with the same in the output."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from graphwright.analysis.ops import FUSED_BATCH_NORM_OPS
from graphwright.errors import ModelError
from graphwright.graph.attrs import Dims, dims_of
from graphwright.graph.bcq import gives_bcq_data
from graphwright.graph.body import Body
from graphwright.graph.interface import Claim, Intent
from graphwright.graph.model import Model, Side
from graphwright.graph.node import CONTROL, PLACEHOLDER_OPS, Edge
from graphwright.graph.ports import entry_points, signature_tensors, tensor_names
from graphwright.graph.schema import Message
from graphwright.passes.recipe_tensors import opened
from graphwright.verify.verdict import DifferenceError

# The output's side of an input that it does not have.
NOWHERE = Edge("")
DEFAULT_SIGNATURE = "serving_default"


class Link(NamedTuple):
    """One tensor on both sides. An op that returns nothing is linked by its control edge."""

    label: str
    source: Edge
    output: Edge
    dims: Dims = None


@dataclass(frozen=True)
class EntryPoint:
    """One way to call a model. `inputs` are those declared; other placeholders are fed too.

    Where nodes have stand-ins, `notes` say so, and `inner` names what enters and leaves them.
    """

    signature: str | None
    inputs: tuple[Link, ...]
    outputs: tuple[Link, ...]
    inner: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()


class Call(NamedTuple):
    """`entry` has the outputs to compare, and `entries` all that the graph has.

    `changed` are the source's nodes that are gone, or not the same, in the output.
    """

    source: Side
    output: Side
    intent: Intent
    entry: EntryPoint
    entries: list[EntryPoint]
    changed: list[str] | None = None


def source_side(source: Model, claim: Claim) -> Side:
    return Side(source, opened(source.graphs[claim.source_index], claim.interface))


def pair_entries(source: Side, output: Side, claim: Claim) -> list[EntryPoint]:
    """Raises DifferenceError where the output lacks something that the claim does not excuse."""
    return _Pairing(source, output, claim).entries()


def _edges(names: Iterable[str]) -> list[Edge]:
    return list(map(Edge.parse, names))


def tensors_by_key(infos: Message) -> dict[str, tuple[Edge, Dims]]:
    """A signature's tensors. The parts of a sparse or composite one are numbered."""
    found: dict[str, tuple[Edge, Dims]] = {}
    for key, info in sorted(infos.items()):
        if info.name:
            dims = dims_of(info.tensor_shape) if info.tensor_shape.dim else None
            found[key] = Edge.parse(info.name), dims
        else:
            for index, edge in enumerate(_edges(tensor_names([info]))):
                found[f"{key}.{index}"] = edge, None
    return found


class _Pairing:
    def __init__(self, source: Side, output: Side, claim: Claim) -> None:
        self.source, self.output = source.graph, output.graph
        self.keeps_signatures = output.model.container != "graphdef"
        intent = claim.intent
        self.left_out, self.keys = intent.dropped_signatures, intent.keys
        self.pinned = {Edge.parse(name): dims for name, dims in intent.shapes.items()}
        dropped = set(_edges(intent.dropped))
        self.wanted = dict.fromkeys(e for e in _edges(claim.interface.outputs) if e not in dropped)
        self.renamed = dict(
            zip(_edges(intent.renamed), _edges(intent.renamed.values()), strict=True)
        )
        self.frozen = set(_edges(intent.frozen))
        self.closed = self.frozen | set(_edges(intent.zeroed))
        self.cuts = [edge for edge in _edges(claim.interface.inputs) if edge not in self.closed]

    def entries(self) -> list[EntryPoint]:
        ours, theirs = entry_points(self.source), entry_points(self.output)
        found = [
            self._signature(key, ours[key], theirs.get(key))
            for key in sorted(ours, key=lambda key: (key != DEFAULT_SIGNATURE, key))
            if key not in self.left_out
        ]
        found += [self._new_signature(key, theirs[key]) for key in theirs if key not in ours]
        covered = {link.source for entry in found for link in entry.outputs}
        rest = [edge for edge in self.wanted if edge not in covered]
        links = [link for edge in rest for link in self._every_port(edge)]
        found.append(self._entry(None, [], [link for link in links if not link.source.is_control]))
        # Ops such as `init` and `train` would race if they ran together.
        found += [self._entry(None, [], [link]) for link in links if link.source.is_control]
        distinct = {
            tuple(link[1:3] for link in entry.inputs + entry.outputs): entry
            for entry in reversed(found)
            if entry.outputs
        }
        return list(reversed(distinct.values()))

    def _entry(self, signature: str | None, inputs: list[Link], outputs: list[Link]) -> EntryPoint:
        declared = {link.source for link in inputs}
        # With no signature to declare it, a placeholder is otherwise paired by its name.
        keyed = _edges(signature_tensors(self.source, "inputs")) if signature else []
        for edge in (e for e in (*self.renamed, *self.pinned) if self._is_fed(e)):
            if edge not in declared and edge not in self.cuts and edge not in keyed:
                declared.add(edge)
                inputs.append(self._link(str(edge), edge))
        for link in (self._link(str(edge), edge) for edge in self.cuts if edge not in declared):
            inputs.append(
                link if link.output.node in self.output.main else link._replace(output=NOWHERE)
            )
        inputs = [link._replace(dims=self.pinned.get(link.source, link.dims)) for link in inputs]
        # BCQ data is there for a converter to find, and `bcq` changes it on purpose.
        outputs = [
            each for each in outputs if not gives_bcq_data(self.source.main, each.source.node)
        ]
        for role, links in (("input", inputs), ("output", outputs)):
            for link in links:
                if not _exists(self.source.main, link.source):
                    raise ModelError(f"the source has no tensor for its {role} {link.label!r}")
                if link.output != NOWHERE:
                    self._require(role, link)
        return EntryPoint(signature, tuple(inputs), tuple(outputs))

    def _is_fed(self, edge: Edge) -> bool:
        node = self.source.main.nodes.get(edge.node)
        is_open = node is not None and node.op in PLACEHOLDER_OPS and edge not in self.closed
        return is_open and self.renamed.get(edge, edge).node in self.output.main

    def _require(self, role: str, link: Link) -> None:
        if not _exists(self.output.main, link.output):
            raise DifferenceError(f"The output has no {role} {link.label!r}.")
        ours, theirs = self.source.main.dtype(link.source), self.output.main.dtype(link.output)
        if ours and theirs and ours is not theirs:
            raise DifferenceError(
                f"The {role} {link.label!r} is {ours} in the source and {theirs} in the output."
            )

    def _link(self, label: str, edge: Edge, dims: Dims = None) -> Link:
        return Link(label, edge, self.renamed.get(edge, edge), dims)

    def _every_port(self, edge: Edge) -> Iterator[Link]:
        """A node's name stands for all of its results that the output has too."""
        link = self._link(str(edge), edge)
        node, twin = self.source.main.nodes.get(edge.node), self.output.main.nodes.get(edge.node)
        ours = self.source.main.outputs(node) if node else None
        if node and ours == []:
            control = Edge(edge.node, CONTROL)
            yield Link(edge.node, control, control)
            return
        yield link
        # A batch norm's other outputs are scratch space for its gradient.
        if node and twin and ours and len(ours) > 1 and node.op not in FUSED_BATCH_NORM_OPS:
            count = min(len(ours), len(self.output.main.outputs(twin) or ()))
            for port in range(1, count if edge == link.output == Edge(edge.node) else 0):
                if (other := Edge(edge.node, port)) not in self.wanted:
                    yield self._link(str(other), other)

    def _signature(self, key: str, ours: Message, theirs: Message | None) -> EntryPoint:
        fed, fetched = (
            {
                self.keys.get((side, k), k): at
                for k, at in tensors_by_key(getattr(ours, side)).items()
            }
            for side in ("inputs", "outputs")
        )
        wanted = {name: edge for name, (edge, _) in fetched.items() if edge in self.wanted}
        narrowed = bool(self.cuts) or len(wanted) < len(fetched)
        if theirs is None:
            if self.keeps_signatures and wanted and not narrowed:
                raise DifferenceError(f"The output has no signature {key!r}.")
            inputs = [self._link(name, *at) for name, at in fed.items() if at[0] not in self.closed]
            inputs = [link for link in inputs if link.output.node in self.output.main]
            return self._entry(key, inputs, [self._link(*each) for each in wanted.items()])
        if ours.method_name != theirs.method_name:
            raise DifferenceError(f"Signature {key!r} has another method in the output.")
        their_fed, their_fetched = tensors_by_key(theirs.inputs), tensors_by_key(theirs.outputs)
        lost = [f"output {name!r}" for name in wanted if name not in their_fetched]
        for name, (edge, _) in fed.items():
            if name in their_fed and edge in self.frozen:
                raise DifferenceError(f"Signature {key!r} still takes the frozen input {name!r}.")
            if name not in their_fed and edge not in self.closed and not narrowed:
                lost.append(f"input {name!r}")
        if lost:
            raise DifferenceError(f"Signature {key!r} has lost its {lost[0]}.")
        for name in sorted(their_fed.keys() - fed.keys()):
            if self._in_source(key, name, their_fed[name][0]) not in self.cuts:
                raise DifferenceError(f"Signature {key!r} has gained the input {name!r}.")
        return self._entry(
            key, self._links(key, fed, their_fed), self._links(key, fetched, their_fetched)
        )

    def _new_signature(self, key: str, theirs: Message) -> EntryPoint:
        inputs, outputs = tensors_by_key(theirs.inputs), tensors_by_key(theirs.outputs)
        return self._entry(key, self._links(key, {}, inputs), self._links(key, {}, outputs))

    def _links(
        self, key: str, ours: dict[str, tuple[Edge, Dims]], theirs: dict[str, tuple[Edge, Dims]]
    ) -> list[Link]:
        return [
            Link(name, ours[name][0], edge, ours[name][1])
            if name in ours
            else Link(name, self._in_source(key, name, edge), edge, dims)
            for name, (edge, dims) in theirs.items()
        ]

    def _in_source(self, key: str, name: str, edge: Edge) -> Edge:
        edge = next((old for old, new in self.renamed.items() if new == edge), edge)
        if not _exists(self.source.main, edge):
            raise DifferenceError(f"Signature {key!r} has {name!r}, which the source does not.")
        return edge


def _exists(body: Body, edge: Edge) -> bool:
    if edge.node not in body:
        return False
    outputs = body.outputs(body[edge.node]) if edge.port > 0 else None
    return outputs is None or edge.port < len(outputs)

"""What a pattern is given, and the plan for replacing one cluster that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from graphwright.analysis.facts import Facts
from graphwright.graph.attrs import write_attrs
from graphwright.graph.blob import join, sha256_of
from graphwright.graph.body import Body
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.schema import Message, message_class, serialise
from graphwright.graph.tensor import Tensor

IMPLEMENTS = "_implements"
_ATTR_TYPES = {"s": "string", "i": "int", "f": "float", "b": "bool"}


@dataclass
class Site:
    """`implied` are outputs only because nothing consumes them. A function has none of the sets."""

    facts: Facts
    bare: bool = False
    internal_state: bool = False
    protected: Collection[str] = field(default_factory=set)
    implied: Collection[str] = field(default_factory=set)

    @property
    def body(self) -> Body:
        return self.facts.body

    @property
    def fed(self) -> Collection[str]:
        return self.facts.fed

    @cached_property
    def _readers(self) -> dict[str, list[tuple[str | None, int]]]:
        """Parsed once, because one node may read thousands of clusters. None is a caller."""
        body, readers = self.body, dict[str, list[tuple[str | None, int]]]()
        for node in body:
            for edge in body.edges(node):
                readers.setdefault(edge.node, []).append((node.name, edge.port))
        must_run = sorted(body.header.control_ret.values()) if body.header is not None else []
        for edge in (*body.results(), *(Edge(name, CONTROL) for name in must_run)):
            readers.setdefault(edge.node, []).append((None, edge.port))
        for name in self.protected:
            fetched = [(None, port) for port in self.ports(name) or [CONTROL]]
            readers.setdefault(name, []).extend(fetched)
        return readers

    def ports(self, name: str) -> range:
        outputs = self.body.outputs(self.body[name])
        return range(1 if outputs is None else len(outputs))

    def readers(self, name: str) -> list[Node]:
        """The nodes that read one of this node's values."""
        uses = self._readers.get(name, ())
        return [self.body[user] for user, port in uses if user is not None and port != CONTROL]

    def is_used(self, name: str) -> bool:
        return name in self._readers

    def uses_outside(self, members: Collection[str]) -> dict[Edge, str | None]:
        """The data and control edges that leave these nodes, each with one of its users."""
        return {
            Edge(name, port): user
            for name in members
            for user, port in self._readers.get(name, ())
            if user not in members
        }

    def edges_into(self, members: Collection[str]) -> list[Edge]:
        return list(dict.fromkeys(e for e in self._edges(members) if e.node not in members))

    def _edges(self, names: Iterable[str]) -> Iterator[Edge]:
        return (edge for name in names for edge in self.body.edges(self.body[name]))


@dataclass(frozen=True)
class Refusal:
    """A cluster that is left as it is. `reason` is one sentence, for the audit log."""

    name: str
    reason: str


class UnfitError(Exception):
    """Ends the work on one cluster. The message is the reason for its Refusal."""


@dataclass(frozen=True)
class Weight:
    """A new Const for a fused node to read."""

    name: str
    tensor: Tensor
    origins: tuple[str, ...]
    controls: tuple[Edge, ...] = ()


@dataclass(frozen=True)
class Definition:
    """What a fused op computes. `header` is the FunctionDef less its name and its nodes."""

    header: Message
    nodes: Sequence[Node]

    @classmethod
    def of(cls, op: str, attrs: Mapping[str, object], function: Body) -> "Definition":
        header = function.header
        write_attrs(header.attr, {IMPLEMENTS: op})
        # A node that calls a function by its name may have only the attrs that it declares. With
        # no default, TensorFlow cannot instantiate the function on its own.
        for name, value in sorted(Node.build("", op, attrs=attrs).message().attr.items()):
            if not name.startswith("_"):
                header.signature.attr.add(name=name, type=_attr_type(value), default_value=value)
        return cls(header, list(function))

    @cached_property
    def name(self) -> str:
        """Named for its content, so that equal clusters share a function and others never clash."""
        payloads = (node.payload.sha256().encode() for node in self.nodes if node.payload)
        digest = sha256_of([serialise(self.header), *(node.raw for node in self.nodes), *payloads])
        return f"{self.header.attr[IMPLEMENTS].s.decode()}_{digest[:16]}"

    def named_header(self) -> Message:
        header = message_class("FunctionDef").FromString(serialise(self.header))
        header.signature.name = self.name
        return header

    def function_def(self) -> Message:
        function = self.named_header()
        for node in self.nodes:
            function.node_def.add().ParseFromString(join(node.pieces()))
        return function


def _attr_type(value: Message) -> str:
    kind = value.WhichOneof("value")
    if kind != "list":
        return _ATTR_TYPES.get(kind, str(kind))
    item = next((field.name for field, _ in value.list.ListFields()), "i")
    return f"list({_ATTR_TYPES.get(item, item)})"


@dataclass(frozen=True, eq=False)
class Fusion:
    """`inputs` has the control edges too. `outputs` are members' tensors, by the new node's port.

    `zeroed` and `dropped` are members that callers fed and fetched, and that go with the rest.
    """

    name: str
    op: str
    attrs: Mapping[str, object]
    members: Mapping[str, Node]
    inputs: Sequence[Edge | Weight]
    outputs: Sequence[Edge]
    definition: Definition | None
    zeroed: Sequence[str] = ()
    dropped: Sequence[str] = ()

    def edges(self) -> list[Edge]:
        """What it reads of the graph as that is now."""
        return [each for each in self.inputs if isinstance(each, Edge)]

    def devices(self) -> list[str]:
        return sorted({node.device for node in self.members.values()} - {""})


class Planner(BaseModel, ABC):
    """A pattern that plans its fusions in full. The fields are its options."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]

    @abstractmethod
    def plan(self, site: Site) -> Iterable[Fusion | Refusal]: ...

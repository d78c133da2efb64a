"""The full plan for replacing one cluster, as the resolver takes it from any pattern."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from graphwright.graph.attrs import write_attrs
from graphwright.graph.blob import join, sha256_of
from graphwright.graph.body import Body
from graphwright.graph.node import Edge, Node
from graphwright.graph.schema import Message, message_class, serialise
from graphwright.graph.tensor import Tensor
from graphwright.rewrites.cluster.site import Site

IMPLEMENTS = "_implements"
_ATTR_TYPES = {"s": "string", "i": "int", "f": "float", "b": "bool"}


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

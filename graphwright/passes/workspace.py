"""One body as a rewrite works on it, with the limits that its callers set."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from graphwright.analysis.facts import Facts
from graphwright.analysis.ops import has_dataflow_control, is_pure
from graphwright.analysis.values import LAYER_SIZED
from graphwright.graph.body import Body, producer
from graphwright.graph.editor import Editor
from graphwright.graph.interface import Interface, fed_nodes, protected_nodes
from graphwright.graph.node import Edge, Node
from graphwright.graph.ports import signature_tensors
from graphwright.graph.traits import Trait


@dataclass(frozen=True)
class Workspace:
    """`protected` nodes keep their names and values. The value of an `opaque` one is not used.

    Those and `fetched` are empty for a function.
    """

    editor: Editor
    body: Body
    protected: set[str] = field(default_factory=set)
    opaque: set[str] = field(default_factory=set)
    fetched: tuple[Edge, ...] = ()
    _declined: set[tuple[str, str]] = field(default_factory=set)

    @classmethod
    def of_main(cls, editor: Editor, interface: Interface) -> Self:
        graph = editor.graph
        fetched = map(Edge.parse, [*interface.outputs, *signature_tensors(graph, "outputs")])
        protected, fed = protected_nodes(graph, interface), fed_nodes(graph, interface)
        return cls(editor, graph.main, protected, fed, tuple(fetched))

    @cached_property
    def facts(self) -> Facts:
        """They know of flags, rates, axes and shapes."""
        return Facts(self.editor.graph, self.body, self.opaque)

    @cached_property
    def layer_facts(self) -> Facts:
        """They also know of constants as large as a layer's bias or scale."""
        return Facts(self.editor.graph, self.body, self.opaque, LAYER_SIZED)

    @cached_property
    def has_dataflow_control(self) -> bool:
        """Whether the body has Switch nodes or loops, as of the last `look_again`."""
        return has_dataflow_control(self.body)

    def look_again(self) -> None:
        vars(self).pop("has_dataflow_control", None)

    def constant(self, name: str) -> Node | None:
        node = self.body.nodes.get(name)
        return node if node and node.op == "Const" and name not in self.opaque else None

    def is_inert(self, name: str) -> bool:
        """Whether waiting for the node means nothing."""
        node = self.body.nodes.get(name)
        return node is not None and node.op in ("Const", "NoOp") and not node.inputs

    def other_ports_are_used(self, name: str) -> bool:
        """Whether anything reads an output of the node other than its first."""
        body = self.body
        if len(body.outputs(body[name]) or ()) == 1:
            return False
        read = [edge for user in body.readers(name) for edge in body.data(user)]
        return any(e.node == name and e.port > 0 for e in (*read, *body.results(), *self.fetched))

    def decline(self, name: str, reason: str) -> None:
        """Once, however many rounds come to the same answer."""
        if (name, reason) not in self._declined:
            self._declined.add((name, reason))
            self.editor.decline(self.body, name, reason)

    def remove_unused(self, names: Iterable[str], reason: str, pure: Collection[str] = ()) -> None:
        """Remove those of these nodes that nothing uses, and in turn their inputs.

        One that may have an effect stays, unless it is among those known to be `pure`.
        """
        body, pending = self.body, list(names)
        kept = self.body.returned()
        while pending:
            node = body.nodes.get(name := pending.pop())
            if node is None or body.consumer_count(name) or name in self.protected or name in kept:
                continue
            if name in pure or (is_pure(node.op) and node.op not in Trait.PLACEHOLDER):
                self.editor.remove(body, [name], reason)
                pending += map(producer, node.inputs)

"""Writes the nodes that take one node's place."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from graphwright.analysis.ops import ENTER_OPS, has_dataflow_control
from graphwright.graph.body import Body
from graphwright.graph.builder import Builder
from graphwright.graph.dtypes import FLOAT32, INT32
from graphwright.graph.editor import Editor
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.schema import op_definition

REASON = "The target lacks the op."


class Work(NamedTuple):
    """What a lowering is given.

    `measure` runs the graph and gives the shapes of these tensors of its main body. It gives none
    where the inputs' shapes are too open for the answer to hold.
    """

    editor: Editor
    measure: Callable[[Sequence[Edge]], dict[Edge, tuple[int, ...]]]


class Spelling(Builder):
    """`inputs` are the node's data edges, and `dtype` is the type of the first."""

    editor: Editor

    def __init__(self, editor: Editor, body: Body, node: Node) -> None:
        super().__init__(body, node.name, editor, REASON, before=node.name)
        self.node, self.inputs = node, body.data(node)
        self.dtype = (body.dtype(self.inputs[0]) if self.inputs else None) or FLOAT32
        if has_dataflow_control(body):
            self.waits = lambda: [Edge(self._anchor.node, CONTROL)]

    def __call__(self, op: str, /, *operands: object, **attrs: object) -> Edge:
        """A type attr that no input settles, such as a Cast's `DstT`, is int32 by default."""
        definition = op_definition(op)
        assert definition is not None
        settled = {argument.type_attr for argument in definition.input_arg}
        types = {
            a.name: INT32 for a in definition.attr if a.type == "type" and a.name not in settled
        }
        return super().__call__(op, *operands, **{**types, **attrs})

    def finish(self, result: Edge) -> None:
        self.put(self.node.name, "Identity", result, *self.body.controls(self.node))

    @cached_property
    def _anchor(self) -> Edge:
        """A loop's invariant inputs are alive one round longer than the node is."""
        body = self.body
        varying = (
            e for e in reversed(self.inputs) if body[e.node].op not in (*ENTER_OPS, "TensorArrayV3")
        )
        return self("Identity", next(varying, self.inputs[0]))


def spellings(editor: Editor, ops: Collection[str]) -> Iterator[Spelling]:
    """One for each node of these ops, in the main graph and in functions."""
    for body in editor.graph.bodies():
        for name in [node.name for node in body if node.op in ops]:
            yield Spelling(editor, body, body[name])

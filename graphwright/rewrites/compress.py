"""Stores weights in fewer bits, in a graph that stock TensorFlow still runs."""

from dataclasses import replace
from typing import ClassVar

from pydantic import PositiveInt

from graphwright.analysis.layers import channel_axes, users_of_weights
from graphwright.graph.bcq import bcq_tensors
from graphwright.graph.body import Body
from graphwright.graph.builder import Builder
from graphwright.graph.dtypes import FLOAT32
from graphwright.graph.editor import Editor
from graphwright.graph.interface import run_nodes
from graphwright.graph.narrowing import MIN_ELEMENTS, Narrow, Narrowed, narrowed, obstacle
from graphwright.graph.node import Edge, Node
from graphwright.graph.schema import op_definition
from graphwright.graph.tensor import Tensor
from graphwright.graph.traits import Trait
from graphwright.graph.walks import upstream
from graphwright.passes.rewrite import Context, Rewrite


class Compress(Rewrite):
    """Store float32 weights as float16, or as int8 with a scale for each output channel.

        Const w  =>  Const w/float16 -> Cast w
        Const w  =>  Const w/int8 -> Cast w/widened -> Mul w <- Const w/scale

    The arithmetic stays in float32. The recipe must have a `verify.budget`.

    Declined:
    1. Weights with BCQ data, and that data, which a compiler matches by exact value.
    2. Constants that callers feed or fetch, or that an op unknown to TensorFlow reads.
    3. Values that the narrow type cannot hold, and in int8 a vector such as a bias.
    4. Variables, which `freeze_variables` must make into constants first.
    """

    name: ClassVar[str] = "compress"
    version: ClassVar[str] = "1"
    is_lossy: ClassVar[bool] = True

    weights: Narrow = "float16"
    min_elements: PositiveInt = MIN_ELEMENTS

    def apply(self, context: Context) -> None:
        editor, main = context.editor, context.graph.main
        needed = upstream(main, run_nodes(context.graph, context.interface))
        if variable := next((n for n in needed.values() if n.op in Trait.VARIABLE), None):
            reason = "Variables are not compressed. Put `freeze_variables` before `compress`."
            editor.decline(main, variable.name, reason)
        for body in context.graph.bodies():
            exact = dict.fromkeys(
                context.protected() if body is main else (), "Callers feed or fetch it."
            )
            exact |= dict.fromkeys(bcq_tensors(body), "BCQ data is matched by its exact value.")
            for node in body:
                if self._is_large(node):
                    context.intent.is_lossy |= self._compress(
                        editor, body, node, exact.get(node.name)
                    )

    def _is_large(self, node: Node) -> bool:
        """By what is stored, since one value that repeats can stand for millions."""
        stored = node.stored_bytes
        if node.op != "Const" or stored < 4 * self.min_elements or not node.attr("dtype").type:
            return False
        tensor = node.get_tensor()
        return tensor.dtype is FLOAT32 and self.min_elements <= tensor.size <= stored // 4

    def _compress(self, editor: Editor, body: Body, node: Node, refusal: str | None) -> bool:
        weights, users = node.get_tensor().array(), users_of_weights(body, Edge(node.name))
        if foreign := next((use.node for use in users if op_definition(use.node.op) is None), None):
            refusal = refusal or f"The op {foreign.op} may need it to be a constant."
        if refusal := refusal or obstacle(weights, self.weights):
            editor.decline(body, node.name, refusal)
            return False
        axes = channel_axes(users, weights.shape)
        _store(editor, body, node, narrowed(weights, self.weights, axes))
        return True


def _store(editor: Editor, body: Body, node: Node, narrow: Narrowed) -> None:
    """The node that gives the float32 values keeps the constant's name."""
    values = Tensor.of(narrow.values)
    reason = f"The weights {node.name!r} are stored as {values.dtype}."
    op = Builder.at(editor, body, node.name, reason)
    op.device, op.waits = node.device, lambda: body.controls(node)
    stored, last = op.constant(values, name=values.dtype.name), replace(op, origins=())
    if narrow.scale is None:
        last.put(node.name, "Cast", stored, DstT=FLOAT32)
    else:
        widened = op.named("widened", "Cast", stored, DstT=FLOAT32)
        last.put(node.name, "Mul", widened, op.constant(narrow.scale, name="scale"))

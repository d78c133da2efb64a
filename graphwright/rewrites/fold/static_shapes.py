"""Makes Consts of the shapes that are the same on every run."""

import math
from functools import cached_property

import numpy as np

from graphwright.analysis.facts import Facts
from graphwright.analysis.gates import Flow, Gates
from graphwright.graph.dtypes import Array
from graphwright.graph.node import Edge, Node
from graphwright.graph.tensor import Tensor
from graphwright.graph.traits import Trait
from graphwright.graph.walks import downstream
from graphwright.passes.bypass import waiting_for
from graphwright.passes.library import Library
from graphwright.passes.workspace import Workspace

_REASON = "The shape that it reads is the same on every run."


def fold_static_shapes(work: Workspace, facts: Facts) -> bool:
    """1. Shape, Size and Rank of a tensor of which enough is known.
    2. The known dims that a slice takes from a Shape whose other dims are not known.
    3. A Reshape's computed target that has at most one unknown dim, which becomes -1.
    """
    body, editor = work.body, work.editor
    nodes = [node for node in body if node.name not in work.opaque and node.inputs]
    measures = [node for node in nodes if node.op in Trait.MEASURE]
    reshapes = [n for n in nodes if n.op == "Reshape" and not work.constant(body.data(n)[-1].node)]
    if not measures:
        return False
    # With every Reshape, so that those that do nothing need no inference of their own.
    every = [*measures, *(node for node in nodes if node.op == "Reshape")]
    facts.infer_shapes(Edge(node.name) for node in every)
    users = (user for node in measures for user in body.readers(node.name))
    picks = [user for user in users if user.op == "StridedSlice" or user.op in Trait.GATHER]
    found = [
        (node, *known)
        for node in dict.fromkeys([*measures, *picks])
        if node.name not in work.opaque and (known := _measure(facts, node))
    ]
    targets = {node: facts.shape(Edge(node.name)) for node in reshapes}
    anchors, inputs = _Anchors(work), list[str]()
    for node, value, waits in [(n, v, anchors.of(n, e)) for n, v, e in found]:
        tensor = Tensor.of(value, body.dtype(Edge(node.name)))
        inputs += [edge.node for edge in body.data(node)]
        editor.replace(body, Node.constant(node.name, tensor, waits, node.device), _REASON)
    for node, dims in targets.items():
        x, target = body.data(node)
        if dims is None or dims.count(-1) > 1 or 0 in dims or work.constant(target.node):
            continue
        name = body.unique_name(f"{node.name}/shape")
        constant = Node.constant(
            name, Tensor.of(dims, body.dtype(target)), anchors.of(None, target)
        )
        editor.add(body, constant, _REASON, before=node.name, origins=[target.node])
        editor.set_inputs(body, node.name, [x, Edge(name), *body.controls(node)], _REASON)
        inputs.append(target.node)
    work.remove_unused(inputs, "It only computed a shape that is now a constant.")
    return bool(inputs)


def _measure(facts: Facts, node: Node) -> tuple[Array, Edge] | None:
    """The node's value, and the tensor whose shape gives it."""
    body = facts.body
    source, *arguments = body.data(node)
    shape = node if node.op in Trait.MEASURE else body.nodes.get(source.node)
    if shape is None or (shape is not node and shape.op != "Shape"):
        return None
    if (dims := facts.shape(measured := body.data(shape)[0])) is None:
        return None
    value: Array | None = np.array(len(dims) if node.op == "Rank" else dims, np.int64)
    if node.op == "Size":
        value = np.array(-1 if -1 in dims else math.prod(dims))
    elif shape is not node:
        value = _pick(node, np.array(dims, np.int64), [facts.value(edge) for edge in arguments])
    if value is None or (value < 0).any() or (value >= 2**31).any():
        return None
    return value, measured if shape is node or not body.controls(shape) else source


def _pick(node: Node, dims: Array, given: list[Array | None]) -> Array | None:
    arguments = [each for each in given if each is not None]
    if len(arguments) < len(given):
        return None
    try:
        if node.op != "StridedSlice":
            return None if (arguments[0] < 0).any() else np.asarray(dims[arguments[0]])
        begin, end, stride = (each.item() for each in arguments)
        if node.get_int("ellipsis_mask") or node.get_int("new_axis_mask"):
            return None
        if node.get_int("shrink_axis_mask") & 1:
            return None if node.get_int("begin_mask") & 1 else np.asarray(dims[begin])
        has_begin, has_end = (not node.get_int(f"{side}_mask") & 1 for side in ("begin", "end"))
        return dims[begin if has_begin else None : end if has_end else None : stride]
    except (ValueError, IndexError):
        return None


class _Anchors:
    """What a Const must still wait for, once it no longer reads a tensor."""

    def __init__(self, work: Workspace) -> None:
        self._work, self._body = work, work.body
        self._flow = Flow(work.body) if work.has_dataflow_control else None

    def of(self, node: Node | None, read: Edge) -> list[str]:
        waits = self._body.controls(node) if node else []
        if read.node in self._after_effects or (self._flow and self._flow.of(read) != Gates()):
            waits += waiting_for(self._work.editor, self._body, read)
        return self._body.spell_all(waits)

    @cached_property
    def _after_effects(self) -> dict[str, Node]:
        library = Library(self._work.editor)
        effects = (node for node in self._body if library.has_effect(self._body, node))
        return downstream(self._body, [n.name for n in effects if n.op not in Trait.VARIABLE])

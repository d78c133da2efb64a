"""The TensorArrays of TF1's dynamic_rnn and map_fn, as plain tensors.

Beside its handle, such an array has a `flow`: a dummy float that passes from each op to the next,
and through the loop, to put them in order. Here the flow carries the array's values instead.
"""

from graphwright.export.lowering.spelling import REASON, Spelling, Work
from graphwright.graph.body import Body
from graphwright.graph.editor import Editor
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.graph.walks import reach

_CARRYING_OPS = Trait.FLOW | {"Identity"}
_SCATTER, _READ = "TensorArrayScatterV3", "TensorArrayReadV3"
_WRITE, _GATHER, _SIZE = "TensorArrayWriteV3", "TensorArrayGatherV3", "TensorArraySizeV3"


def lower_tensor_arrays(work: Work) -> None:
    """Takes it that a scatter fills the whole array in order, as TensorFlow's own loops do.

    Verification rejects the export of a graph in which one does not.
    """
    body = work.editor.graph.main
    plans: list[tuple[str, list[Node], tuple[int, ...] | None]] = []
    for array in [node for node in body if node.op == "TensorArrayV3"]:
        users = [n for n in _reached(body, Edge(array.name), ()) if n.op not in _CARRYING_OPS]
        ops = {user.op for user in users}
        if _SCATTER in ops and ops <= {_SCATTER, _READ, _GATHER, _SIZE}:
            plans.append((array.name, users, None))
        elif _WRITE in ops and ops <= {_WRITE, _READ, _GATHER, _SIZE}:
            element = _element_shape(work, array, users)
            plans += [] if element is None else [(array.name, users, element)]
    for plan in plans:
        _lower(work.editor, *plan)


def _reached(body: Body, start: Edge, through: tuple[str, ...]) -> list[Node]:
    """The nodes that read this value, also by way of control flow and of the ops `through`."""
    passing = {*_CARRYING_OPS, *through}
    first = (user for user in body.readers(start.node) if start in body.data(user))
    return reach(first, lambda node: body.readers(node.name) if node.op in passing else ())


def _element_shape(work: Work, array: Node, users: list[Node]) -> tuple[int, ...] | None:
    """As a read after the loop finds it. An array that grows has no size to start with."""
    body = work.editor.graph.main
    reads = [each for each in users if each.op in (_READ, _GATHER)]
    after = (each for each in reads if body.data(each)[0] == Edge(array.name))
    if array.get_bool("dynamic_size") or (read := next(after, None)) is None:
        return None
    shape = work.measure([Edge(read.name)]).get(Edge(read.name))
    return shape[1:] if shape and read.op == _GATHER else shape


def _lower(editor: Editor, name: str, users: list[Node], element: tuple[int, ...] | None) -> None:
    """An array that is read is the scattered tensor. One that is written starts as zeros."""
    body = editor.graph.main
    start, flow = Spelling(editor, body, body[name]), Edge(name, 1)
    size, dtype = start.inputs[0], body[name].get_type("dtype")
    for node in _reached(body, flow, (_SCATTER, _WRITE)):
        if node.op in _CARRYING_OPS:
            editor.replace(body, node.changed(attrs={"T": dtype}), REASON)
    shape = start("ConcatV2", start("Reshape", size, [1]), list(element or ()), 0, N=2)
    editor.rewire(body, {flow: start("Fill", shape, start.constant(0, dtype), T=dtype)}, REASON)
    for user in users:
        op = Spelling(editor, body, body[user.name])
        values = op.inputs[-1]
        if user.op == _SCATTER:
            op.finish(op.inputs[2])
        elif user.op == _WRITE:
            count = op("Reshape", op("Slice", op("Shape", values), [0], [1]), [])
            places = op("Reshape", op("Range", 0, count, 1), [-1, *[1] * len(element or ())])
            is_here = op("Equal", places, op.inputs[1])
            op.finish(op("SelectV2", is_here, op.inputs[2], values, T=dtype))
        elif user.op == _SIZE:
            op.finish(size)
        else:
            op.finish(op("GatherV2", values, op.inputs[1], 0, Tparams=dtype))

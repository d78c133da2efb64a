"""Fixes the shapes in the loop of a Keras RNN, which LiteRT's converter needs to know.

A loop that was traced for any batch size leaves them open, even once the inputs are fixed.
"""

from graphwright.export.lowering.spelling import REASON, Spelling, Work, spellings
from graphwright.graph.attrs import Shape
from graphwright.graph.node import Edge
from graphwright.graph.traits import Trait


def fix_list_shapes(work: Work) -> None:
    main = work.editor.graph.main
    for loop in [each for each in spellings(work.editor, Trait.WHILE) if each.body is main]:
        ends = [Edge(loop.node.name, port) for port in range(len(loop.inputs))]
        lists = {
            start.node: loop("TensorListGetItem", end, 0, -1, element_dtype=dtype)
            for start, end in zip(loop.inputs, ends, strict=True)
            if main[start.node].op == "TensorListReserve"
            for dtype in [main[start.node].get_type("element_dtype")]
        }
        shapes = work.measure([*lists.values(), *loop.inputs, *ends]) if lists else {}
        if not shapes:
            continue
        for name, item in lists.items():
            op = Spelling(work.editor, main, main[name])
            shape = op.constant(shapes[item], op.node.get_type("shape_type"))
            work.editor.set_inputs(main, name, [shape, *op.inputs[1:]], REASON)
        for start, end in zip(loop.inputs, ends, strict=True):
            for user in main.readers(end.node) if start.node in lists else ():
                if user.op == "TensorListStack" and main.data(user)[0] == end:
                    shape = Spelling(work.editor, main, user).constant(shapes[lists[start.node]])
                    work.editor.set_inputs(main, user.name, [end, shape], REASON)
        stated = loop.node.get_list("output_shapes", "shape")
        if len(stated) == len(ends):
            steady = [
                Shape(shapes[end] if shapes[start] == shapes[end] else None)
                for start, end in zip(loop.inputs, ends, strict=True)
            ]
            work.editor.replace(main, loop.node.changed(attrs={"output_shapes": steady}), REASON)

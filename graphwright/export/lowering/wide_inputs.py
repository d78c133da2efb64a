"""Keeps int64 inputs right, where it can, in a runtime that has only 32 bits for them.

OpenVINO drops the upper bits of such an input, unless it is cast at once. Masks, lengths and ids
mostly go to ops for which a float will do, or the nearest int32.
"""

from graphwright.export.lowering.forms import data_edges
from graphwright.export.lowering.needs import Spans
from graphwright.export.lowering.spelling import Spelling, Work
from graphwright.graph.builder import Builder
from graphwright.graph.dtypes import DTYPES, FLOAT32, INT32
from graphwright.graph.node import Edge
from graphwright.graph.traits import Trait
from graphwright.graph.walks import topological

_INT64 = DTYPES["int64"]
_REASON = "The target has no 64-bit integers."
# The greatest float32 below 2**31.
_MOST = 2**31 - 128


def narrow_wide_inputs(work: Work) -> None:
    main = work.editor.graph.main
    if not any(n.op == "Placeholder" and n.get_type("dtype") is _INT64 for n in main):
        return
    spans = Spans(main, work.ranges)
    # For each tensor of a wide input's values: the same as floats, and as the nearest int32.
    floats: dict[Edge, Edge] = {}
    nearest: dict[Edge, Edge] = {}
    for node in topological(main):
        edge = Edge(node.name)
        if node.op == "Placeholder" and main.dtype(edge) is _INT64 and spans[edge].bits == 64:
            floats[edge], nearest[edge] = _narrowed(
                Builder(main, node.name, work.editor, _REASON), edge
            )
        if not (wide := [each for each in main.data(node) if each in nearest]):
            continue
        op, data = Spelling(work.editor, main, node), data_edges(main, node)
        others = [each for each in data if each not in wide]
        is_beside_small = len(wide) == 1 and all(spans[each].reach < _MOST for each in others)
        is_move = (
            node.op in Trait.COPY_ELEMENTS - Trait.SELECT and not others and "Unique" not in node.op
        )
        if is_move or (is_beside_small and node.op in Trait.CLIP):
            for copies in (floats, nearest)[not is_move :]:
                if all(each in copies for each in data if each in wide):
                    results = op.again(*(copies.get(e, e) if e in data else e for e in op.inputs))
                    copies.update({Edge(node.name, at): each for at, each in enumerate(results)})
            if not is_move and spans[edge].reach < _MOST:
                op.finish(nearest[edge])
        elif node.op == "Cast" and wide[0] in floats and node.get_type("DstT").kind != "int":
            op.finish(op.cast(floats[wide[0]], node.get_type("DstT")))
        elif node.op in (*Trait.COMPARE, *Trait.EQUAL, "OneHot") and is_beside_small:
            op.finish(*op.again(*(nearest.get(each, each) for each in op.inputs)))
        elif node.op in Trait.MEASURE or node.op in ("ZerosLike", "OnesLike"):
            op.finish(*op.again(nearest[wide[0]]))


def _narrowed(op: Builder, x: Edge) -> tuple[Edge, Edge]:
    as_float = op("Cast", x, DstT=FLOAT32)
    end = op("SelectV2", op("Less", as_float, 0), -_MOST, _MOST)
    fitting = op("SelectV2", op("Less", op("Abs", as_float), _MOST), op("Cast", x, DstT=INT32), end)
    return as_float, op("Cast", fitting, DstT=_INT64)

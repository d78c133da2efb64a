"""What a graph asks of each node: how large its integers get, and whether rounding shows."""

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from graphwright.analysis.facts import Facts
from graphwright.analysis.values import SMALL
from graphwright.export.lowering.forms import (
    SQUASHING_OPS,
    Need,
    data_edges,
    form_of,
    has_form,
    is_data_result,
)
from graphwright.export.lowering.remedies import Occurrence
from graphwright.export.lowering.spelling import Ranges
from graphwright.graph.body import Body
from graphwright.graph.calls import may_call, past_identities
from graphwright.graph.dtypes import DTYPES, FLOAT32, DType
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.graph.walks import topological

_POSITION_TYPES = DTYPES["int32"], DTYPES["int64"]
_TERMS = 1 << 20


class Span(NamedTuple):
    """A `count` follows from sizes and positions alone, and so is taken to stay small."""

    least: float
    greatest: float
    is_count: bool = False

    @property
    def reach(self) -> float:
        return max(-self.least, self.greatest)

    @property
    def bits(self) -> int:
        fits_int32 = self.least >= -(2**31) and self.greatest < 2**31
        return 24 if self.reach < 2**24 else 32 if fits_int32 else 64


_COUNT = Span(-(2**22), 2**22, is_count=True)
_ANYTHING = Span(-math.inf, math.inf)


def uses_in(graph: Graph, ranges: Ranges) -> list[Occurrence]:
    """Each node that can be tried alone, with its form."""
    uses, main = [], Spans(graph.main, ranges)
    for body in graph.bodies():
        spans = main if body is graph.main else Spans(body, {}, main.passes_wide_values)
        facts, magnified = Facts(graph, body), _magnified(body, spans)
        for node in (node for node in body if has_form(body, node)):
            is_fine = _is_rounded(body, node) if node.op == "RealDiv" else node.name in magnified
            if node.op == "Rsqrt":
                is_fine = not _is_kept_from_zero(body, body.data(node)[0], spans)
            need = Need(spans.bits(node), is_fine)
            uses.append(Occurrence(body.name, node.name, form_of(facts, node, need), need))
    return uses


class Spans:
    """Bounds on the tensors of one body, in any run that TensorFlow completes."""

    def __init__(self, body: Body, ranges: Ranges, carries_wide: bool = False) -> None:
        self._body, self._ranges, self._carries_wide = body, ranges, carries_wide
        self._spans: dict[Edge, Span] = {}
        self._indexes: set[Edge] = set()
        self._follow()
        self._indexes = self._used_as_indexes()
        self._follow()
        if self.passes_wide_values:
            self._carries_wide = True
            self._follow()

    def __getitem__(self, edge: Edge) -> Span:
        return self._spans.get(edge) or self._carried(edge)

    @property
    def passes_wide_values(self) -> bool:
        """Whether an integer beyond 32 bits may enter a loop or a branch."""
        body = self._body
        entries = (node for node in body if node.op in Trait.ENTER or may_call(node.op))
        return any(self._bits([edge]) == 64 for node in entries for edge in body.data(node))

    def bits(self, node: Node) -> int:
        results = _results(self._body, node)
        return self._bits(
            results + data_edges(self._body, node) * (node.op not in Trait.COPY_ELEMENTS)
        )

    def _bits(self, edges: Iterable[Edge]) -> int:
        dtypes = ((edge, self._body.dtype(edge)) for edge in edges)
        return max(
            (self[e].bits for e, dtype in dtypes if dtype and dtype.kind == "int"), default=24
        )

    def _follow(self) -> None:
        body, self._spans = self._body, {}
        for node in topological(body):
            for edge in _results(body, node):
                span = _within(self._span(node, edge), body.dtype(edge))
                if edge in self._indexes and span.reach > _COUNT.reach:
                    span = _COUNT._replace(is_count=False)
                self._spans[edge] = span

    def _carried(self, edge: Edge) -> Span:
        """For what a loop or a list holds. Such an int64 mostly counts the rounds."""
        dtype = self._body.dtype(edge)
        is_counter = dtype is not None and dtype.name == "int64" and not self._carries_wide
        return Span(-(2**25), 2**25) if is_counter else _within(_ANYTHING, dtype)

    def _span(self, node: Node, edge: Edge) -> Span:
        body, op = self._body, node.op
        if op == "Const":
            return _of_constant(node)
        if op in Trait.PLACEHOLDER:
            return Span(*self._ranges.get(node.name, _ANYTHING[:2]))
        if op == "IdentityN":
            return self[body.data(node)[edge.port]]
        if not _is_bounded(op) and not has_form(body, node):
            return self._carried(edge)
        if not is_data_result(node, edge.port):
            return _COUNT if body.dtype(edge) in _POSITION_TYPES else _ANYTHING
        operands = [self[each] for each in data_edges(body, node)]
        if op == "OneHot":
            return _hull(operands[1:])
        if op in Trait.UNIT:
            return Span(-1, 1)
        if op == "Cast":
            return operands[0]
        is_count = [each.is_count or each.reach <= 1 << 12 for each in operands]
        if _is_bounded(op):
            found = _hull([*operands, Span(0, 0)])
        elif op in Trait.SUM:
            reach = _hull(operands).reach
            return _COUNT if reach <= 1 or operands[0].is_count else _about(reach * _TERMS)
        else:
            found = _RULES[op](*operands) if op in _RULES else _ANYTHING
        if all(is_count) and any(each.is_count for each in operands) and op not in Trait.GROW:
            return found._replace(is_count=True) if found.reach <= _COUNT.reach else _COUNT
        return found._replace(is_count=False)

    def _used_as_indexes(self) -> set[Edge]:
        """TensorFlow refuses an index or a size that is out of range, which bounds its sources."""
        body, found = self._body, set[Edge]()
        for node in reversed(topological(body)):
            if not (node.op == "Identity" or has_form(body, node)):
                continue
            data = data_edges(body, node)
            found.update(edge for edge in body.data(node) if edge not in data)
            if Edge(node.name) not in found:
                continue
            if node.op in Trait.KEEP_ELEMENTS or node.op == "Cast":
                found.update(data)
            elif node.op in ("Add", "AddV2", "Sub"):
                found.add(self._unshifted(Edge(node.name)))
            elif node.op in Trait.SELECT:  # As where a negative index counts from the end.
                one, other = map(self._unshifted, data)
                found.update(data * (one == other) + [one] * (one == other))
        return {edge for edge in found if (dtype := body.dtype(edge)) and dtype.kind == "int"}

    def _unshifted(self, edge: Edge) -> Edge:
        """What it is a small distance from."""
        node = self._body.nodes.get(edge.node)
        if node is None or node.op not in ("Add", "AddV2", "Sub"):
            return edge
        large, small = sorted(self._body.data(node), key=lambda each: -self[each].reach)
        return large if self[small].reach <= _COUNT.reach else edge


def _is_bounded(op: str) -> bool:
    return op in Trait.BOUNDED or op in Trait.COPY_ELEMENTS or op in Trait.FLOW


def _results(body: Body, node: Node) -> list[Edge]:
    return [Edge(node.name, port) for port in range(len(body.outputs(node) or ()))]


def _of_constant(node: Node) -> Span:
    tensor = node.get_tensor()
    if tensor.dtype.kind != "int" and (tensor.dtype.kind != "float" or tensor.size > SMALL):
        return _ANYTHING
    values = tensor.array()
    if not values.size:
        return Span(0, 0)
    return _ANYTHING if np.isnan(values).any() else Span(values.min().item(), values.max().item())


def _within(span: Span, dtype: DType | None) -> Span:
    """An integer that overflows may come out as any other."""
    if dtype is None or dtype.kind not in ("int", "bool") or dtype.code is None:
        return span
    if dtype.kind == "bool":
        return Span(0, 1)
    limits = np.iinfo(dtype.numpy)
    fits = limits.min <= span.least and span.greatest <= limits.max
    return span if fits else Span(limits.min, limits.max)


def _hull(spans: Iterable[Span]) -> Span:
    least, greatest, _ = zip(*spans, strict=True)
    return Span(min(least), max(greatest))


def _about(reach: float) -> Span:
    return Span(-reach, reach)


def _product(x: Span, y: Span) -> Span:
    corners = [a * b if a and b else 0 for a, b in product(x[:2], y[:2])]
    return Span(min(corners), max(corners))


def _quotient(x: Span, y: Span) -> Span:
    return _about(x.reach / y.least + 1) if 0 < y.least < math.inf else _ANYTHING


def _common_bits(x: Span, y: Span) -> Span:
    masks = [each.greatest for each in (x, y) if each.least >= 0]
    return Span(0, min(masks)) if masks else _about(2 * max(x.reach, y.reach))


def _each(ops: str, rule: Callable[..., Span]) -> dict[str, Callable[..., Span]]:
    return dict.fromkeys(ops.split(), rule)


_RULES: dict[str, Callable[..., Span]] = {
    **_each("Add AddV2 AddN", lambda *x: Span(sum(e[0] for e in x), sum(e[1] for e in x))),
    "Sub": lambda x, y: Span(x.least - y.greatest, x.greatest - y.least),
    "Mul": _product,
    "Square": lambda x: _product(x, x),
    "RealDiv": _quotient,
    **_each(
        "FloorDiv TruncateDiv", lambda x, y: _about(x.reach) if y.least <= 0 else _quotient(x, y)
    ),
    **_each("FloorMod Mod TruncateMod", lambda _, y: _about(y.reach)),
    **_each("Neg Abs RightShift", lambda x, *_: _about(x.reach)),
    **_each("Floor Ceil Round Rint Sqrt Invert", lambda x: _about(x.reach + 1)),
    "Maximum": lambda x, y: Span(max(x.least, y.least), max(x.greatest, y.greatest)),
    "Minimum": lambda x, y: Span(min(x.least, y.least), min(x.greatest, y.greatest)),
    "ClipByValue": lambda _, least, most: _hull([least, most]),
    "Relu6": lambda _: Span(0, 6),
    "BitwiseAnd": _common_bits,
    **_each("BitwiseOr BitwiseXor", lambda x, y: _about(2 * max(x.reach, y.reach))),
}


def _magnified(body: Body, spans: Spans) -> set[str]:
    """The nodes whose results reach an output, a logarithm or the like, changed only in scale."""
    found = {node.name for node in body if body.name is None and not body.consumer_count(node.name)}
    for node in reversed(topological(body)):
        sources = body.data(node)
        if node.op in Trait.MAGNIFY or "NonMaxSuppression" in node.op:
            found.update(edge.node for edge in sources)
        elif node.name in found:
            ops = {_op_behind(body, edge) for edge in sources}
            is_scaled = node.op == "Mul" and ("Const" in ops or ops <= SQUASHING_OPS)
            is_nudged = node.op in ("Add", "AddV2") and any(spans[e].reach < 1e-3 for e in sources)
            is_rescaled = _is_bounded(node.op) or node.op in Trait.RESCALE
            if is_scaled or is_nudged or is_rescaled:
                found.update(edge.node for edge in sources)
    return found


def _is_rounded(body: Body, node: Node) -> bool:
    """Whether a float32 result goes straight to be made a whole number."""
    readers = body.readers(node.name) if body.dtype(Edge(node.name)) is FLOAT32 else []
    for each in readers:
        readers += body.readers(each.name) if each.op in Trait.RESHAPE else ()
    is_cast = (each.op == "Cast" and each.get_type("DstT").kind == "int" for each in readers)
    return any(is_cast) or any(each.op in Trait.ROUND for each in readers)


def _is_kept_from_zero(body: Body, edge: Edge, spans: Spans) -> bool:
    """As a variance is, by its epsilon."""
    node = body.nodes.get(past_identities(body, edge).node)
    is_guard = node is not None and node.op in (*Trait.ADD, "Maximum")
    return any(spans[each].least > 0 for each in (body.data(node) if node and is_guard else [edge]))


def _op_behind(body: Body, edge: Edge) -> str:
    node = body.nodes.get(past_identities(body, edge).node)
    return node.op if node else ""

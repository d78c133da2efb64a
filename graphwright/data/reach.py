"""What a graph does with an input: the ops that take its values, and those that lie further on."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from graphwright.analysis.dataflow import FlatEdge, FlatGraph, NodePath
from graphwright.graph.dtypes import Array, DType
from graphwright.graph.node import Node
from graphwright.graph.traits import Trait

_MAX_CONSTANT = 1 << 16
_MAX_USES = 2000
_MAX_WITNESSES = 16
# What a sum, and a product with another input, are taken to multiply a value by.
_SUM_GAIN, _PRODUCT_GAIN = 64, 1 << 25
_HIDE_NAN = Trait.RANK | Trait.COMPARE | Trait.CLIP | Trait.PICK | {"Cast", "Relu", "MaxPool"}
_SATURATED, _UNDEFINED = "saturation of ", "definition of "


class View(NamedTuple):
    """A tensor as `scale * input + shift`, or the sigmoid of that, with its elements moved about.

    Unless it `is_known`, it has met other values, and `scale` only bounds how much it has grown.
    It `is_exact` if nothing on the way rounds.
    """

    scale: float = 1
    shift: float = 0
    is_known: bool = True
    is_exact: bool = True
    is_sigmoid: bool = False

    def input_for(self, value: float) -> float:
        """NaN if there is none."""
        if self.is_sigmoid:
            value = math.log(value / (1 - value)) if 0 < value < 1 else math.nan
        if not self.is_known or not self.scale:
            return math.nan
        return value if self[:2] == (1, 0) else (value - self.shift) / self.scale

    def blurred(self, gain: float = 1) -> "View":
        return View(self.scale * gain, 0, False, False)


class InputUse(NamedTuple):
    """A node that takes a view of the input, at `position`."""

    flat: FlatGraph
    site: NodePath
    position: int
    view: View

    @property
    def node(self) -> Node:
        return self.flat.nodes[self.site]

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def operands(self) -> list[FlatEdge]:
        return self.flat.inputs[self.site]

    @property
    def dtype(self) -> DType | None:
        return self.flat.dtype(self.operands[self.position])

    def constant(self, position: int | None = None) -> Array | None:
        """By default, the other operand of two."""
        at = 1 - self.position if position is None else position
        return constant(self.flat, self.operands[at]) if 0 <= at < len(self.operands) else None

    def passed_on(self) -> View | None:
        """The node's result, if that is still a view."""
        op, view = self.op, self.view
        if op in Trait.SHIFT | Trait.SCALE:
            return self._after_arithmetic()
        if op in Trait.JOIN | Trait.CLIP or (op in Trait.SELECT and self.position):
            return view
        if self.position:
            return None
        if op == "Neg" and not view.is_sigmoid:
            return view._replace(scale=-view.scale, shift=-view.shift)
        if op == "Sigmoid" and not view.is_sigmoid:
            return view._replace(is_sigmoid=True, is_exact=False)
        if op in ("Sum", "Cumsum"):
            return view.blurred(_SUM_GAIN)
        if op == "Mean":
            return view._replace(is_exact=False)
        return view if op in Trait.MOVE | Trait.GATHER | Trait.WATCH | Trait.PICK else None

    def _after_arithmetic(self) -> View | None:
        op, view, other = self.op, self.view, self.constant()
        if op in Trait.DIVIDE and self.position:
            return None
        if other is None or other.dtype.kind not in "iuf" or not other.size:
            return view.blurred(2 if op in Trait.SHIFT else _PRODUCT_GAIN)
        number = float(np.abs(other).max())
        if op in Trait.DIVIDE:
            number = 1 / number if number else math.inf
        if view.is_sigmoid or not math.isfinite(number) or other.min() != other.max():
            return view.blurred(1 if op in Trait.SHIFT else number)
        number = math.copysign(number, other.flat[0])
        # Whole numbers, halves and the like are added and multiplied with no rounding.
        if op in Trait.SCALE:
            is_exact = other.dtype.kind != "f" or abs(math.frexp(number)[0]) == 0.5
            scale, shift = view.scale * number, view.shift * number
        else:
            is_exact = (number * 16).is_integer()
            sign = -1 if op == "Sub" and self.position else 1
            scale, shift = sign * view.scale, sign * view.shift
            shift += -number if op == "Sub" and not self.position else number
        return view._replace(scale=scale, shift=shift, is_exact=view.is_exact and is_exact)


class Reach(NamedTuple):
    """`far` are all the ops that an input's values affect, and `near` those before any layer."""

    uses: list[InputUse]
    near: set[str]
    far: set[str]
    is_returned: bool

    def taken_by(
        self, ops: frozenset[str] | set[str], position: int | None = None
    ) -> list[InputUse]:
        return [use for use in self.uses if use.op in ops and position in (None, use.position)]


class Reaches:
    """For the inputs of one graph. Branches and the bodies of loops are looked into."""

    def __init__(self, flat: FlatGraph) -> None:
        self.flat, self._bits = flat, dict[str, int]()
        has_control = any(n.op in Trait.CONDITIONAL | Trait.WHILE for n in flat.nodes.values())
        opened = (FlatGraph(flat.graph, flat.roots, branch) for branch in (0, 1))
        self._flats = [flat, *(opened if has_control else ())]

    def of(self, value: FlatEdge) -> Reach:
        uses = [use for flat in self._flats for use in _uses(flat, value)]
        results = {self.flat.resolve(edge) for edge in self.flat.roots}
        is_returned = any(FlatEdge(use.site) in results and use.passed_on() for use in uses)
        return Reach(uses, *self._after(value.site), is_returned)

    @cached_property
    def _later(self) -> list[dict[NodePath, tuple[int, int]]]:
        """The ops near and far after each node, as bits."""
        found = []
        for flat in self._flats:
            later: dict[NodePath, tuple[int, int]] = {}
            for site, node in reversed(flat.nodes.items()):
                if node.op in Trait.MEASURE:
                    continue
                bit = self._bits.setdefault(node.op, 1 << len(self._bits))
                near, far = later.get(site, (0, 0))
                near = 0 if node.op in Trait.LAYER else near
                for value in flat.inputs[site]:
                    others = later.get(value.site, (0, 0))
                    later[value.site] = others[0] | near | bit, others[1] | far | bit
            found.append(later)
        return found

    def _after(self, site: NodePath) -> tuple[set[str], set[str]]:
        found = [later[site] for later in self._later if site in later]
        near, far = (
            {op for op, bit in self._bits.items() if any(each[at] & bit for each in found)}
            for at in (0, 1)
        )
        return near, far

    def witnesses(self) -> dict[str, FlatEdge]:
        """Tensors to fetch from the source, by label, for `proves_nothing`."""
        flat, saturated, undefined = self.flat, [], []
        for site, node in flat.nodes.items():
            if node.op in Trait.SQUASH:
                near = self._after(site)[0]
                # However sure a softmax is, one class is the largest.
                ranks = near & Trait.RANK - ({"ArgMax"} if node.op == "Softmax" else set())
                saturated += [FlatEdge(site)] if ranks else []
        results = (flat.resolve(edge) for edge in flat.roots)
        for value in flat.before(results, lambda at: flat.nodes[at.site].op not in Trait.SELECT):
            node = flat.nodes[value.site]
            if node.op in Trait.PARTIAL and constant(flat, flat.inputs[value.site][-1]) is None:
                undefined += [value] if self._after(value.site)[1] & _HIDE_NAN else []
        return {
            f"{start}{flat.nodes[value.site].op} {value}": value
            for start, values in ((_SATURATED, saturated), (_UNDEFINED, undefined[::-1]))
            for value in list(filter(flat.can_fetch, values))[:_MAX_WITNESSES]
        }


def is_witness(label: str) -> bool:
    return label.startswith((_SATURATED, _UNDEFINED))


def proves_nothing(witnesses: Iterable[tuple[str, Array]]) -> bool:
    """Whether the source's answer rests on what runtimes are free to differ in.

    That is the order of scores that a sigmoid has squeezed together, or what becomes of a NaN.
    """
    for label, stored in witnesses:
        op = label.split()[2]
        if stored.dtype.kind in "iuc":
            continue
        values = stored.astype(np.float64)
        if label.startswith(_UNDEFINED):
            is_void = np.isnan(values).any() if op == "Log" else not np.isfinite(values).all()
        else:
            is_void = (np.abs(values) > 1 - 1e-4).sum() > 1
            is_void |= op == "Softmax" and (values < 1e-30).sum() > 1
            is_void |= op == "Sigmoid" and (values < 1e-5).sum() > values.size / 2
        if is_void:
            return True
    return False


def _uses(flat: FlatGraph, value: FlatEdge) -> Iterator[InputUse]:
    views, viewed = {value.site: View()}, set[int]()
    for site, position in islice(flat.after(value, lambda node, _: id(node) in viewed), _MAX_USES):
        taken = flat.inputs[site][position]
        is_index = taken.port and flat.nodes[taken.site].op in ("TopKV2", "Unique")
        if taken.site in views and not is_index:
            yield (use := InputUse(flat, site, position, views[taken.site]))
            if site not in views and (view := use.passed_on()):
                views[site] = view
                viewed.add(id(use.node))


def constant(flat: FlatGraph, value: FlatEdge) -> Array | None:
    """The elements of a small constant, though perhaps not in its shape."""
    for _ in range(8):
        node, inputs = flat.nodes[value.site], flat.inputs[value.site]
        if node.op == "Const":
            tensor = node.get_tensor()
            return tensor.array() if tensor.size <= _MAX_CONSTANT else None
        if node.op in ("OnesLike", "ZerosLike"):
            return np.array(int(node.op == "OnesLike"))
        if not (inputs and node.op in Trait.PASS | Trait.RESHAPE | {"Cast", "BroadcastTo", "Fill"}):
            break
        value = inputs[node.op == "Fill"]
    return None

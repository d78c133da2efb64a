"""The nodes after a layer that scale and shift its channels, as a batch norm's do."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphwright.analysis.facts import Facts
from graphwright.analysis.layers import Channels, channels_after
from graphwright.graph.dtypes import Array
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.passes.matcher import Found, matches
from graphwright.passes.terms import Constant, Input, Term, op
from graphwright.passes.workspace import Workspace

OLD_BATCH_NORM = "BatchNormWithGlobalNormalization"
_Vector = Array | float

_x, _c = Input("x"), Constant("c")
_gamma, _beta, _mean, _variance = map(Constant, ("gamma", "beta", "mean", "variance"))
_NORMS = (
    op.FusedBatchNorm(_x, _gamma, _beta, _mean, _variance, is_training=False),
    op.BatchNormWithGlobalNormalization(_x, _mean, _variance, _beta, _gamma),
)
# Each with its scale and its shift.
_ARITHMETIC: list[tuple[Term, Callable[[Array], tuple[_Vector, _Vector]]]] = [
    (op.BiasAdd(_x, _c), lambda c: (1.0, c)),
    (_x + _c, lambda c: (1.0, c)),
    (_x - _c, lambda c: (1.0, -c)),
    (_c - _x, lambda c: (-1.0, c)),
    (_x * _c, lambda c: (c, 0.0)),
    (_x / _c, lambda c: (1 / c, 0.0)),
]


class Step(NamedTuple):
    """A node that gives `x * scale + shift`, by channel. One that `moves` only rearranges x."""

    node: Node
    x: Edge
    channels: Channels
    scale: _Vector = 1.0
    shift: _Vector = 0.0
    moves: bool = False


def scales(node: Node) -> bool:
    return node.op in Trait.SCALE or node.op in Trait.BATCH_NORM


def followers(work: Workspace, node: Node, kept: set[str]) -> list[Node]:
    """The nodes in a row after this one that could be steps, where nothing else sees a value."""
    body, found = work.body, list[Node]()
    while node.name not in kept and not work.other_ports_are_used(node.name):
        users = [user for user in body.readers(node.name) if user.op not in ("Shape", "Size")]
        if len(users) != 1 or (node := users[0]).name in work.opaque:
            break
        if not (node.op in Trait.KEEP_CHANNELS or node.op in Trait.SHIFT or scales(node)):
            break
        found.append(node)
    return found[:-1] if found and work.other_ports_are_used(found[-1].name) else found


def steps_of(
    facts: Facts, layer: Node, nodes: list[Node], channels: Channels, count: int
) -> list[Step]:
    """As many of a layer's `followers` as are steps."""
    steps, x = [], Edge(layer.name)
    for node in nodes:
        if node.op in Trait.KEEP_CHANNELS:
            after = facts.body.data(node)[0] == x and channels_after(facts, node, channels, count)
            step = Step(node, x, after, moves=True) if after else None
        else:
            with np.errstate(all="ignore"):
                step = _affine(facts, node, x, channels)
        if step is None or not all(
            np.size(part) in (1, count) and np.isfinite(part).all()
            for part in (step.scale, step.shift)
        ):
            break
        steps.append(step)
        x, channels = Edge(node.name), step.channels
    return steps


def _affine(facts: Facts, node: Node, x: Edge, channels: Channels) -> Step | None:
    def match(term: Term) -> Found | None:
        return next(matches(facts, term, node, x=x), None)

    if node.op == "BiasAdd" or node.op in Trait.FUSED_BATCH_NORM:
        is_first = node.get_string("data_format").startswith("NC")
        if channels.axis != (1 - (channels.rank or 0) if is_first else -1):
            return None
    if node.op in Trait.BATCH_NORM:
        found = next(filter(None, map(match, _NORMS)), None)
        is_misplaced = node.op == OLD_BATCH_NORM and channels.axis != -1
        return _norm(found, x, channels) if found and not is_misplaced else None
    for term, parts in _ARITHMETIC:
        if found := match(term):
            value = found.value("c").astype(np.float64)
            if node.op != "BiasAdd" and not _is_by_channel(facts, value, x, channels):
                return None
            return Step(node, x, channels, *parts(value.reshape(-1)))
    return None


def _norm(found: Found, x: Edge, channels: Channels) -> Step | None:
    node, names = found.root, ("gamma", "beta", "mean", "variance")
    gamma, beta, mean, variance = values = [found.value(n).astype(np.float64) for n in names]
    if len({value.shape for value in values}) > 1:
        return None
    is_old = node.op == OLD_BATCH_NORM
    scale = 1 / np.sqrt(variance + node.get_float("variance_epsilon" if is_old else "epsilon"))
    if not is_old or node.get_bool("scale_after_normalization"):
        scale = scale * gamma
    return Step(node, x, channels, scale, beta - mean * scale)


def _is_by_channel(facts: Facts, value: Array, x: Edge, channels: Channels) -> bool:
    """Whether the constant varies along the channel axis alone, and adds no axis to x."""
    axis, rank = channels
    if value.size > 1 and (value.ndim < -axis or value.shape[axis] != value.size):
        return False
    return value.ndim <= 1 or value.ndim <= (rank or len(facts.shape(x) or ()))

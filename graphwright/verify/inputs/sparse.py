"""The indices and the dense shape of a sparse input, which random integers would not satisfy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from graphwright.analysis.dataflow import FlatEdge, FlatGraph
from graphwright.graph.attrs import Dims
from graphwright.graph.dtypes import Array
from graphwright.graph.schema import op_definition
from graphwright.verify.inputs.makers import Fixed, Maker, Shape
from graphwright.verify.inputs.uses import shape_of

_SIDE = 4
_USUAL_RANK = 2


class SparsePart(NamedTuple):
    dims: Dims
    makers: list[Maker]


@dataclass(frozen=True)
class _Diagonal:
    """In order and with no repeats, as most sparse ops require."""

    def __call__(self, generator: Generator, shape: Shape, style: int) -> Array:
        return np.broadcast_to(np.arange(shape[0])[:, np.newaxis], shape)


def sparse_part(flat: FlatGraph, value: FlatEdge, dims: Dims) -> SparsePart | None:
    """Told by the name of the argument that a sparse op takes it as."""
    rank = dims[-1] if dims and dims[-1] > 0 else _USUAL_RANK
    for site, position in flat.after(value, lambda node, _: node.op == "Identity"):
        node = flat.nodes[site]
        definition = op_definition(node.op) if "Sparse" in node.op else None
        names = [argument.name for argument in definition.input_arg] if definition else []
        name = names[position] if position < len(names) else ""
        if not any(each.endswith("shape") for each in names):
            continue
        if name.endswith("indices"):
            return SparsePart((dims[0] if dims else -1, rank), [_Diagonal()])
        if name.endswith("shape") and name != "new_shape":
            sizes = np.full(rank, _SIDE)
            is_product = node.op == "SparseTensorDenseMatMul"
            if is_product and (weights := shape_of(flat.origin(flat.inputs[site][3]))):
                sizes[-1] = weights[0]
            return SparsePart((rank,), [Fixed(sizes)])
    return None

"""Allows for the way in which other runtimes compute a sigmoid.

They use a polynomial that is good to a few units in the last place of 1. TensorFlow's result is
good to the last place of itself, so near 0 the two differ by far more than any relative tolerance.
"""

from collections.abc import Collection

import numpy as np

from graphwright.analysis.ops import RESHAPING_OPS
from graphwright.graph.body import Body
from graphwright.graph.node import Edge
from graphwright.runtime.program import Results

_ERROR = 4 * np.finfo(np.float32).eps
_MOVING_OPS = RESHAPING_OPS | {"Transpose", "StridedSlice", "ConcatV2"}


def is_sigmoid(body: Body, tensor: str) -> bool:
    node = body[Edge.parse(tensor).node]
    while node.op in _MOVING_OPS:
        node = body[body.data(node)[0].node]
    return node.op == "Sigmoid"


def without_sigmoid_error(expected: Results, actual: Results, labels: Collection[str]) -> Results:
    """An element of these outputs that is so near the source's is taken to be the source's."""
    found = dict(actual)
    for key in (key for key in expected.keys() & actual.keys() if key[0] in labels):
        ours, theirs = expected[key], actual[key]
        if (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and ours.dtype == np.float32:
            found[key] = np.where(np.abs(ours - theirs) <= _ERROR, ours, theirs)
    return found

"""The features that a graph parses out of a tf.Example or a tf.SequenceExample."""

import math
from collections.abc import Callable
from typing import NamedTuple

from graphwright.graph.attrs import dims_of
from graphwright.graph.dtypes import Array, DType, dtype_of
from graphwright.graph.node import Node
from graphwright.graph.schema import op_definition
from graphwright.verify.runnable.arity import positions

PARSING_OPS = frozenset(
    {"ParseExample", "ParseExampleV2", "ParseSingleExample"}
    | {"ParseSequenceExample", "ParseSequenceExampleV2", "ParseSingleSequenceExample"}
)
_VARIABLE_COUNT = 2


class Parsed(NamedTuple):
    """`port` is the node's output that holds its values."""

    key: str
    dtype: DType
    size: int
    port: int
    is_sequence: bool


def parsed_features(node: Node, constant: Callable[[int], Array]) -> list[Parsed]:
    """`constant` gives the value of the node's input at a position.

    All six ops name their parts alike: for the output `context_dense_values`, the keys are the
    input or the attr `context_dense_keys`, and the shapes are the attr `context_dense_shapes`.
    """
    definition = op_definition(node.op)
    assert definition is not None
    inputs, ports = positions(node, definition.input_arg), positions(node, definition.output_arg)
    found = []
    for argument in definition.output_arg:
        if not argument.name.endswith("_values"):
            continue
        group = argument.name.removesuffix("values")
        if f"{group}keys" in inputs:
            keys = [key for at in inputs[f"{group}keys"] for key in constant(at).flat]
        else:
            keys = node.get_list(f"{group}keys", "s")
        shapes = node.get_list(f"{group}shapes", "shape") if "dense" in group else []
        types = node.get_list(argument.type_list_attr, "type")
        for at, (key, enum) in enumerate(zip(keys, types, strict=False)):
            dims = dims_of(shapes[at]) if at < len(shapes) else None
            count = math.prod(size if size >= 0 else _VARIABLE_COUNT for size in dims or ())
            found.append(
                Parsed(
                    key.decode(errors="replace"),
                    dtype_of(enum),
                    _VARIABLE_COUNT if dims is None else count,
                    ports[argument.name][at],
                    group.startswith("feature_list"),
                )
            )
    return found

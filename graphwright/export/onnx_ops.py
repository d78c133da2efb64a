"""TensorFlow's ops that ONNX has a true counterpart for, which tf2onnx does not choose.

Each function takes the place of tf2onnx's own handler, and edits its graph. For the sandbox alone.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

_USUAL_OPSET = 17
# Some runtimes stop at 17, so only a graph that has one of these gets 18.
_OF_OPSET_18 = frozenset(
    {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "Invert", "TensorScatterMax", "TensorScatterMin"}
)


def opset_for(ops: Collection[str]) -> int:
    return _USUAL_OPSET if _OF_OPSET_18.isdisjoint(ops) else 18


def handlers() -> dict[str, tuple[Callable[..., None], list[str]]]:
    """As `custom_op_handlers` takes them."""
    return {op: (handler, []) for ops, handler in _HANDLERS for op in ops}


def _select(graph: Any, node: Any, *_: object) -> None:
    """It would multiply each branch by 0 or 1, and so let a NaN out of the one not taken."""
    from tf2onnx.onnx_opset.controlflow import Select

    node.set_attr("handles_nan", _dtype(graph, node.output[0]).kind == "f")
    Select.version_9(graph, node)
    del node.attr["handles_nan"]


def _remainder(graph: Any, node: Any, *_: object) -> None:
    """With `fmod`, ONNX Runtime takes even integers through floats. So it gets floats alone."""
    is_float = _dtype(graph, node.output[0]).kind == "f"
    if is_float == (node.type == "FloorMod"):
        node.type = node.type if is_float else "TruncateMod"  # Left unconverted, and so lacking.
        return
    node.type = "Mod"
    node.set_attr("fmod", int(is_float))


def _equal(graph: Any, node: Any, *_: object) -> None:
    """Strings are numbered by their place among the constant ones that they are compared with."""
    from tf2onnx import constants, utils
    from tf2onnx.onnx_opset.logical import Equal

    known = next((at for at, each in enumerate(node.inputs) if each.is_const()), None)
    if _dtype(graph, node.input[0]).kind == "O" and known is not None:
        strings = node.inputs[known].get_tensor_value(as_list=False)
        keys, numbers = np.unique(strings, return_inverse=True)
        table = {"keys_strings": list(keys), "values_int64s": list(range(len(keys)))}
        encoder = graph.make_node(
            "LabelEncoder",
            [node.input[1 - known]],
            {**table, "default_int64": -1},
            domain=constants.AI_ONNX_ML_DOMAIN,
            shapes=[graph.get_shape(node.input[1 - known])],
            dtypes=[utils.map_numpy_to_onnx_dtype(np.int64)],
        )
        places = numbers.reshape(strings.shape).astype(np.int64)
        constant = graph.make_const(utils.make_name(node.name), places)
        graph.replace_inputs(node, [encoder.output[0], constant.output[0]])
    Equal.version_11(graph, node)


def _dtype(graph: Any, tensor: str) -> np.dtype[Any]:
    from tf2onnx import utils

    return np.dtype(utils.map_onnx_to_numpy_type(graph.get_dtype(tensor)))


_HANDLERS: tuple[tuple[tuple[str, ...], Callable[..., None]], ...] = (
    (("Select", "SelectV2"), _select),
    (("FloorMod", "Mod", "TruncateMod"), _remainder),
    (("Equal", "NotEqual"), _equal),
)

"""A .tflite for microcontrollers: converted as for LiteRT, and run by TFLite Micro."""

from copy import copy
from pathlib import Path
from typing import ClassVar

import numpy as np

from graphwright.errors import listed
from graphwright.export.litert.flatbuffer import Flatbuffer
from graphwright.export.litert.target import LiteRt
from graphwright.export.setting import DYNAMIC, Setting
from graphwright.export.target import ConversionError, Prepared, imported
from graphwright.runners.litert_micro import MicroRunner, interpreter
from graphwright.runners.runner import RunError

# An op that no interpreter has.
_NO_OP = "DELEGATE"
_CLIPS = {"RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}


class LiteRtMicro(LiteRt):
    """A .tflite file of fixed shapes, for TFLite Micro."""

    kind: ClassVar[str] = "litert_micro"
    version: ClassVar[str] = "1"
    title: ClassVar[str] = "TFLite Micro"
    default_label: ClassVar[str] = "micro"
    runner = MicroRunner  # type: ignore[assignment]
    modules: ClassVar[tuple[str, ...]] = ("ai_edge_litert", "tflite_micro")
    carries_bcq: ClassVar[bool] = False
    has_open_shapes: ClassVar[bool] = False
    lacked_settings: ClassVar[dict[Setting, str]] = {
        Setting("float16"): "has no float16",
        DYNAMIC: "has no dynamic quantisation",
    }

    def convert(self, graph: Prepared, path: Path) -> None:
        if left := [port.name for port in graph.inputs if port.dims is None or -1 in port.dims]:
            raise ConversionError(f"TFLite Micro needs a fixed shape for {listed(left)}")
        super().convert(graph, path)
        file = Flatbuffer(path.read_bytes())
        _respell_selects(file)
        _respell_clips(file)
        if lacking := _lacking(file.serialised()):
            nodes = imported(graph.path).get_operations()
            # TOPK_V2 is TopKV2. An op that the converter has fused has no such node.
            bare = {op.replace("_", "").lower() for op in lacking}
            named = ", ".join(f"{op} (node {node!r})" for op, node in lacking.items())
            ops = {each.type for each in nodes if each.type.lower() in bare}
            raise ConversionError(
                f"TFLite Micro lacks {named}", ops if len(ops) == len(bare) else ()
            )
        file.strip()
        path.write_bytes(file.serialised())


def _respell_selects(file: Flatbuffer) -> None:
    """The interpreter has only SELECT_V2, for floats. With no broadcast it is the same op."""
    for graph in file.model.subgraphs:
        for each in (each for each in graph.operators if file.op(each) == "SELECT"):
            ranks = {np.size(graph.tensors[index].shape) for index in each.inputs}
            if len(ranks) == 1 and file.dtype(graph.tensors[each.outputs[0]]) == "float32":
                each.opcodeIndex, each.builtinOptions = file.opcode("SELECT_V2"), None
                each.builtinOptionsType = file.schema.BuiltinOptions.NONE


def _respell_clips(file: Flatbuffer) -> None:
    """The converter fuses a Maximum and a Minimum into these, which the interpreter lacks."""
    for graph in file.model.subgraphs:
        for each in [each for each in graph.operators if file.op(each) in _CLIPS]:
            limits = (np.array(limit, np.float32) for limit in _CLIPS[file.op(each)])
            least, greatest = (file.constant(graph, "limit", limit) for limit in limits)
            graph.tensors.append(copy(graph.tensors[each.outputs[0]]))
            raised, at = len(graph.tensors) - 1, graph.operators.index(each)
            graph.operators[at : at + 1] = [
                file.operator("MAXIMUM", [*each.inputs, least], raised),
                file.operator("MINIMUM", [raised, greatest], each.outputs[0]),
            ]


def _lacking(content: bytes) -> dict[str, str]:
    """Each op that the interpreter does not have, with a node that needs it.

    It has no list of its ops, and names only the first one that it misses. So each is put before
    one that it is sure to miss.
    """
    file, lacking = Flatbuffer(content), {}
    users = {file.op(each): (g, each) for g in file.model.subgraphs for each in g.operators}
    for op, (graph, operator) in users.items():
        file.main.operators = [operator, file.operator(_NO_OP, [], 0)]
        try:
            interpreter(file.serialised())
        except RunError as error:
            if _NO_OP not in str(error):
                lacking[op] = graph.tensors[operator.outputs[0]].name.decode().partition(";")[0]
    return lacking

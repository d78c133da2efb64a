"""Keeps a model's state inside a .tflite, in variables like those of the stock converter."""

from collections.abc import Mapping
from typing import Any

from graphwright.export.litert.flatbuffer import Flatbuffer
from graphwright.graph.dtypes import Array


def close_state(file: Flatbuffer, initial: Mapping[str, Array]) -> None:
    """The last inputs are read from these variables, and the last outputs are assigned to them."""
    if not initial:
        return
    main, schema, count = file.main, file.schema, len(initial)
    setup = schema.SubGraphT()
    setup.name, setup.tensors, setup.operators, setup.inputs, setup.outputs = (
        "setup",
        [],
        [],
        [],
        [],
    )
    once = _effect(file, "CALL_ONCE", [])
    once.builtinOptionsType = schema.BuiltinOptions.CallOnceOptions
    once.builtinOptions = schema.CallOnceOptionsT()
    once.builtinOptions.initSubgraphIndex = len(file.model.subgraphs)
    file.model.subgraphs.append(setup)
    reads, writes = [once], []
    pairs = zip(initial.items(), main.inputs[-count:], main.outputs[-count:], strict=True)
    for (name, value), entering, leaving in pairs:
        handle = _handle(file, setup, name)
        first = file.constant(setup, f"{name}/initial", value)
        setup.operators += [handle, _effect(file, "ASSIGN_VARIABLE", [*handle.outputs, first])]
        handle = _handle(file, main, name)
        reads += [handle, file.operator("READ_VARIABLE", list(handle.outputs), entering)]
        writes.append(_effect(file, "ASSIGN_VARIABLE", [*handle.outputs, leaving]))
    del main.inputs[-count:], main.outputs[-count:]
    main.operators = [*reads, *main.operators, *writes]


def _handle(file: Flatbuffer, graph: Any, name: str) -> Any:
    operator = file.operator("VAR_HANDLE", [], file.tensor(graph, name, "resource", ()))
    operator.builtinOptionsType = file.schema.BuiltinOptions.VarHandleOptions
    operator.builtinOptions = file.schema.VarHandleOptionsT()
    operator.builtinOptions.container, operator.builtinOptions.sharedName = "", name
    return operator


def _effect(file: Flatbuffer, op: str, inputs: list[int]) -> Any:
    operator = file.operator(op, inputs, 0)
    operator.outputs = []
    return operator

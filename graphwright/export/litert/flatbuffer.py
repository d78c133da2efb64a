"""Edits a converted .tflite, for what the converter cannot be asked to write."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from graphwright.export.target import ConversionError, SvdfCell
from graphwright.graph.dtypes import Array
from graphwright.graph.narrowing import Narrowed
from graphwright.runners.runner import Port

_ACTIVATIONS = {"None": "NONE", "Relu": "RELU", "Relu6": "RELU6", "Tanh": "TANH"}
_DEQUANTIZE_VERSIONS = {"float16": 3, "int8": 5}
_ABSENT = -1


class Flatbuffer:
    def __init__(self, content: bytes) -> None:
        from ai_edge_litert import schema_py_generated

        self._schema: Any = schema_py_generated
        self._model = self._schema.ModelT.InitFromPackedBuf(content)
        self._main = self._model.subgraphs[0]
        # The reader gives read-only arrays, and None for a list that is empty.
        for graph in self._model.subgraphs:
            graph.operators = graph.operators or []
            for each in (graph, *graph.operators):
                each.inputs, each.outputs = _indexes(each.inputs), _indexes(each.outputs)

    def serialised(self) -> bytes:
        import flatbuffers

        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def custom_ops(self) -> set[str]:
        return {
            each.customCode.decode() for each in self._model.operatorCodes or () if each.customCode
        }

    def outputs(self) -> list[tuple[str, Array | None]]:
        """Each one's name, and its value if it is a constant."""
        tensors = [self._main.tensors[index] for index in self._main.outputs]
        return [(each.name.decode(), self._value(each)) for each in tensors]

    def lacking(self, weights: Mapping[str, Array]) -> list[str]:
        """Those of these weights that no operator reads, as they are or transposed."""
        held = [value for _, _, value in self._weights()] if weights else []
        return [name for name, each in weights.items() if not any(_same(each, v) for v in held)]

    def close_seams(self, cells: Sequence[SvdfCell | None]) -> None:
        """Join the last outputs to the last inputs, each through its cell or else directly."""
        if not cells:
            return
        main, count = self._main, len(cells)
        seams = list(zip(main.outputs[-count:], main.inputs[-count:], cells, strict=True))
        del main.outputs[-count:], main.inputs[-count:]
        for leaving, entering, cell in seams:
            if cell:
                main.operators.append(self._svdf(cell, leaving, entering))
        joined = {entering: leaving for leaving, entering, cell in seams if cell is None}
        for edges in (main.outputs, *(operator.inputs for operator in main.operators)):
            edges[:] = [joined.get(index, index) for index in edges]
        makers = {index: at for at, each in enumerate(main.operators) for index in each.outputs}
        needs = {
            at: [makers[index] for index in each.inputs if index in makers]
            for at, each in enumerate(main.operators)
        }
        main.operators = [main.operators[at] for at in TopologicalSorter(needs).static_order()]

    def narrow(self, how: Callable[[Array], Narrowed | None], spare: Mapping[str, Array]) -> None:
        """LiteRT widens such weights once, when it prepares the model."""
        for graph, index, value in list(self._weights()):
            narrow = None if any(_same(each, value) for each in spare.values()) else how(value)
            if narrow is None:
                continue
            tensor = graph.tensors[index]
            stored = self._constant(graph, f"{tensor.name.decode()}/stored", narrow.values)
            if narrow.scale is not None:
                parameters = self._schema.QuantizationParametersT()
                parameters.scale = narrow.scale.ravel()
                parameters.zeroPoint = np.zeros(narrow.scale.size, np.int64)
                parameters.quantizedDimension = int(np.argmax(narrow.scale.shape))
                graph.tensors[stored].quantization = parameters
            buffer, tensor.buffer = tensor.buffer, 0
            if all(t.buffer != buffer for each in self._model.subgraphs for t in each.tensors):
                self._model.buffers[buffer].data = None
            version = _DEQUANTIZE_VERSIONS[narrow.values.dtype.name]
            graph.operators.insert(0, self._operator("DEQUANTIZE", [stored], index, version))

    def name(self, key: str, inputs: Mapping[str, Port], outputs: Mapping[str, Port]) -> None:
        """Give the inputs and outputs their public names, as tensors and in a signature."""
        main, signature = self._main, self._schema.SignatureDefT()
        signature.signatureKey = key
        # One tensor may be both, and then keeps the input's name.
        signature.outputs = self._mapped(outputs, main.outputs)
        signature.inputs = self._mapped(inputs, main.inputs)
        self._model.signatureDefs = [signature]
        for index, port in zip(main.inputs, inputs.values(), strict=True):
            if port.dims is not None:  # The converter sets each open dim to 1, which may not run.
                main.tensors[index].shape = list(port.usual_shape)

    def add_outputs(self, leading: Mapping[str, Array], trailing: Mapping[str, Array]) -> None:
        """Each gets a tensor of its own, where the converter would merge those that are equal."""
        before, after = (
            [self._constant(self._main, *each) for each in side.items()]
            for side in (leading, trailing)
        )
        self._main.outputs = [*before, *self._main.outputs, *after]

    def _mapped(self, ports: Mapping[str, Port], indexes: list[int]) -> list[Any]:
        entries = []
        for name, index in zip(ports, indexes, strict=True):
            entries.append(entry := self._schema.TensorMapT())
            entry.name, entry.tensorIndex = name, index
            self._main.tensors[index].name = name.encode()
        return entries

    def _svdf(self, cell: SvdfCell, x: int, y: int) -> Any:
        """The state is [batch, filters, memory], with the newest value last."""
        main, schema = self._main, self._schema
        signature = main.tensors[x].shapeSignature
        if signature is not None and -1 in signature:
            raise ConversionError("the SVDF builtin keeps state, so it needs a fixed batch size")
        scope = cell.y.rpartition(":")[0]
        names = (f"{scope}/{part}" for part in ("weights_feature", "weights_time", "bias"))
        weights = [self._constant(main, *each) for each in zip(names, cell.weights, strict=False)]
        batch = int(main.tensors[x].shape[0])
        state = self._tensor(main, f"{scope}/state", "float32", (batch, cell.weights[1].size))
        main.tensors[state].isVariable, main.tensors[y].name = True, scope.encode()
        operator = self._operator("SVDF", [x, *[*weights, _ABSENT][:3], state], y)
        operator.builtinOptionsType = schema.BuiltinOptions.SVDFOptions
        options = operator.builtinOptions = schema.SVDFOptionsT()
        options.rank = cell.rank
        activation = _ACTIVATIONS[cell.activation]
        options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
        return operator

    def _operator(self, op: str, inputs: list[int], output: int, version: int = 1) -> Any:
        number = getattr(self._schema.BuiltinOperator, op)
        codes = self._model.operatorCodes = self._model.operatorCodes or []
        if (number, version) not in (known := [(each.builtinCode, each.version) for each in codes]):
            codes.append(code := self._schema.OperatorCodeT())
            code.builtinCode, code.deprecatedBuiltinCode, code.version = number, number, version
            known.append((number, version))
        operator = self._schema.OperatorT()
        operator.opcodeIndex = known.index((number, version))
        operator.inputs, operator.outputs = inputs, [output]
        return operator

    def _tensor(self, graph: Any, name: str, dtype: str, shape: Sequence[int]) -> int:
        graph.tensors.append(tensor := self._schema.TensorT())
        tensor.name, tensor.shape, tensor.hasRank = name.encode(), list(shape), True
        tensor.type = getattr(self._schema.TensorType, dtype.upper())
        return len(graph.tensors) - 1

    def _constant(self, graph: Any, name: str, value: Array) -> int:
        index = self._tensor(graph, name, value.dtype.name, value.shape)
        graph.tensors[index].buffer = len(self._model.buffers)
        self._model.buffers.append(buffer := self._schema.BufferT())
        buffer.data = np.frombuffer(value.tobytes(), np.uint8)
        return index

    def _value(self, tensor: Any) -> Array | None:
        data = self._model.buffers[tensor.buffer].data
        if data is None or not len(data):
            return None
        types = vars(self._schema.TensorType)
        dtype = next(name.lower() for name, number in types.items() if number == tensor.type)
        return np.frombuffer(data.tobytes(), dtype).reshape(_indexes(tensor.shape))

    def _weights(self) -> Iterator[tuple[Any, int, Array]]:
        """Each float32 constant that an operator reads, with its subgraph and its index."""
        for graph in self._model.subgraphs:
            for index in sorted({at for each in graph.operators for at in each.inputs} - {_ABSENT}):
                tensor = graph.tensors[index]
                is_float = tensor.type == self._schema.TensorType.FLOAT32
                if is_float and (value := self._value(tensor)) is not None:
                    yield graph, index, value


def _indexes(values: Any) -> list[int]:
    return [] if values is None else list(map(int, values))


def _same(weights: Array, value: Array) -> bool:
    """A fully connected layer holds its weights transposed, and an Einsum's as a matrix."""
    if weights.size != value.size:
        return False
    turned = value.T if value.ndim == 2 else value
    return any(np.array_equal(weights.ravel(), each.ravel()) for each in (value, turned))

"""Converters with injected faults, in a module that the sandbox can import."""

from graphwright.export.onnx import Onnx
from graphwright.export.target import ConversionError


def _is_open(graph):
    return -1 in graph.inputs[0].dims


class WrongWhenOpen(Onnx):
    def convert(self, graph, path):
        import onnx

        super().convert(graph, path)
        model = onnx.load(path)
        for node in model.graph.node if _is_open(graph) else ():
            node.op_type = node.op_type.replace("Sin", "Cos")
        onnx.save(model, path)


class FailsWhenOpen(Onnx):
    def convert(self, graph, path):
        if _is_open(graph):
            raise ConversionError("it takes only static shapes")
        super().convert(graph, path)

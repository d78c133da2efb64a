"""ONNX: converted by tf2onnx, and run by ONNX Runtime."""

import os
from collections.abc import Iterator, Mapping
from copy import deepcopy
from graphlib import TopologicalSorter
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

from graphwright.export.lowering.precision import lower_bfloat16
from graphwright.export.lowering.quirks import unshare_functions
from graphwright.export.lowering.spectra import lower_spectra
from graphwright.export.onnx_ops import handlers, opset_for
from graphwright.export.target import ConversionError, Prepared, Target, imported
from graphwright.runners.onnx import OnnxRunner, import_onnxruntime

_CATCH_ERRORS = "TF2ONNX_CATCH_ERRORS"


class Onnx(Target):
    """An .onnx file, for ONNX Runtime."""

    kind: ClassVar[str] = "onnx"
    version: ClassVar[str] = "3"
    title: ClassVar[str] = "ONNX"
    extensions: ClassVar[tuple[str, ...]] = (".onnx",)
    converter: ClassVar[str] = "tf2onnx"
    runner = OnnxRunner
    modules: ClassVar[tuple[str, ...]] = ("tf2onnx", "onnx", "onnxruntime")
    lowerings = (lower_bfloat16, lower_spectra, unshare_functions)
    fuses_one_spelling: ClassVar[bool] = True
    surveyed_as: ClassVar[str] = "onnx"
    # ONNX Runtime's optimiser would run the layer between two of these in integers.
    distrusted = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars")

    def convert(self, graph: Prepared, path: Path) -> None:
        import_onnxruntime()
        import onnx
        import tensorflow as tf

        with imported(graph.path).as_default() as whole:
            # It insists on an input, which a graph of constants does not have.
            spare = [] if graph.inputs else [tf.compat.v1.placeholder(tf.float32, []).name]
        graph_def = whole.as_graph_def()
        bodies = (graph_def.node, *(each.node_def for each in graph_def.library.function))
        ops = {node.op for body in bodies for node in body}
        opset = opset_for(ops)
        model = _converted(
            graph_def,
            keeps_means={"Mean", "Pow", "Sqrt"} <= ops,
            name=path.stem,
            input_names=[each.tensor for each in graph.inputs] + spare,
            output_names=[each.tensor for each in graph.outputs],
            opset=opset,
            custom_op_handlers=handlers(),
        )
        del model.graph.input[: len(spare)]
        # It leaves an op that it cannot convert in the graph, and only logs that.
        nodes = [node for each in graphs(model.graph) for node in each.node]
        if left := [
            node.op_type for node in nodes if not onnx.defs.has(node.op_type, opset, node.domain)
        ]:
            raise ConversionError("tf2onnx cannot convert every op", left)
        # Its order and its names depend on memory addresses, and on the models before this one.
        _order(model.graph)
        model.opset_import.sort(key=lambda each: each.domain)
        _rename(model.graph, {each.tensor: each.name for each in graph.inputs + graph.outputs})
        path.write_bytes(model.SerializeToString(deterministic=True))


def _converted(graph_def: Any, keeps_means: bool, **options: Any) -> Any:
    """To survive a failing optimiser, tf2onnx copies the graph for each, which takes most time."""
    import tf2onnx
    from tf2onnx.optimizer import _get_optimizers

    optimisers = _get_optimizers()
    usual = optimisers.copy()
    if keeps_means:  # As pools, the means of a layer normalisation would keep it from being fused.
        del optimisers["global_pool_optimizer"]
    try:
        os.environ[_CATCH_ERRORS] = "FALSE"
        return tf2onnx.convert.from_graph_def(graph_def, **options)[0]
    except Exception:
        del os.environ[_CATCH_ERRORS]  # It takes any value for false.
        return tf2onnx.convert.from_graph_def(graph_def, **options)[0]
    finally:
        optimisers.clear()
        optimisers.update(usual)


def graphs(graph: Any) -> Iterator[Any]:
    """The graph, and those of its branches and loops."""
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            yield from graphs(attribute.g)


def _order(graph: Any) -> None:
    """Put the nodes and the weights in the order in which a walk from the outputs needs them."""
    for inner in (each.g for node in graph.node for each in node.attribute if each.HasField("g")):
        _order(inner)
    nodes = list(graph.node)
    makers = {name: at for at, node in enumerate(nodes) for name in node.output}
    needs: dict[int, list[int]] = {}
    pending = [makers[each.name] for each in graph.output if each.name in makers]
    for at in pending:
        if at not in needs:
            needs[at] = [makers[name] for name in _reads(nodes[at]) if name in makers]
            pending += needs[at]
    ordered = [deepcopy(nodes[at]) for at in TopologicalSorter(needs).static_order()]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(ordered)
    uses = {name: at for at, name in enumerate(n for node in ordered for n in _reads(node))}
    graph.initializer.sort(key=lambda each: uses.get(each.name, -1))


def _reads(node: Any) -> Iterator[str]:
    """A branch or a loop also reads values from around it."""
    yield from node.input
    for inner in (each.g for each in node.attribute if each.HasField("g")):
        yield from (name for each in inner.node for name in _reads(each))
        yield from (each.name for each in inner.output)


def _rename(graph: Any, public: Mapping[str, str]) -> None:
    """Whatever is not an input or an output is named by its position."""
    names, numbers = {"": "", **public}, count()

    def renamed(name: str) -> str:
        return names.setdefault(name, f"inner/{len(names)}")

    for each in graphs(graph):
        each.name, each.doc_string = f"graph_{next(numbers)}", ""
        for value in (*each.input, *each.output):
            for dim in (dim for dim in value.type.tensor_type.shape.dim if dim.dim_param):
                dim.dim_param = f"open_{next(numbers)}"
        for value in (*each.input, *each.initializer, *each.output):
            value.name = renamed(value.name)
        for node in each.node:
            node.name = f"{node.op_type}_{next(numbers)}"
            for edges in (node.input, node.output):
                edges[:] = list(map(renamed, edges))
            for attribute in (each for each in node.attribute if each.HasField("t")):
                attribute.t.name = ""

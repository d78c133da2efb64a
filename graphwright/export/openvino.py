"""OpenVINO's IR, an .xml file and its .bin: converted and run by OpenVINO."""

import re
from pathlib import Path
from typing import Any, ClassVar
from xml.etree import ElementTree

from graphwright.export.lowering.precision import lower_bfloat16
from graphwright.export.lowering.quirks import separate_outputs
from graphwright.export.lowering.wide_inputs import narrow_wide_inputs
from graphwright.export.target import ConversionError, Prepared, Target, imported
from graphwright.runners.openvino import OpenVinoRunner, import_openvino

_LACKING = re.compile(
    r"No (?:translator|conversion rule) found for(?: operations:)? ([\w>, ]+?)(?: node|$)"
    r"|^-- (\w+) with a message",
    re.M,
)


class OpenVino(Target):
    """An .xml file and its .bin, for OpenVINO."""

    kind: ClassVar[str] = "openvino"
    version: ClassVar[str] = "3"
    title: ClassVar[str] = "OpenVINO"
    extensions: ClassVar[tuple[str, ...]] = (".xml", ".bin")
    converter: ClassVar[str] = "openvino"
    runner = OpenVinoRunner
    modules: ClassVar[tuple[str, ...]] = ("openvino", "nncf")
    lowerings = (lower_bfloat16, narrow_wide_inputs, separate_outputs)
    fuses_one_spelling: ClassVar[bool] = True
    surveyed_as: ClassVar[str] = "openvino"
    # Where only the first output is used, it gives the values in another order.
    distrusted = ("Unique", "UniqueWithCounts")
    has_int64: ClassVar[bool] = False

    def convert(self, graph: Prepared, path: Path) -> None:
        ov = import_openvino()
        # Importing fills in the attrs that have defaults, which OpenVINO does not know.
        graph.path.write_bytes(imported(graph.path).as_graph_def().SerializeToString())
        try:
            model = ov.convert_model(graph.path, output=[each.tensor for each in graph.outputs])
        except Exception as error:
            found = _LACKING.findall(str(error))
            ops = [op for each in found for op in re.findall(r"[\w>]+", " ".join(each))]
            raise ConversionError(str(error), ops) from None
        _name(model, graph)
        ov.save_model(model, path, compress_to_fp16=False)
        _make_repeatable(path)


def _name(model: Any, graph: Prepared) -> None:
    """A tensor name goes with and without its `:0`, as OpenVINO's own converter gives it."""
    tensors = {name: each for each in (*model.inputs, *model.outputs) for name in each.names}
    named = [(tensors[port.tensor], port) for port in graph.inputs + graph.outputs]
    for node in model.get_ops():
        for output in node.outputs():
            output.set_names(set())
    for tensor, port in named:
        tensor.add_names({port.name, port.name if port.is_key else port.name.removesuffix(":0")})


def _make_repeatable(path: Path) -> None:
    """Layers are named from a counter that earlier models advance, and scratch paths are noted."""
    tree = ElementTree.parse(path)
    for layer in tree.iter("layer"):
        layer.set("name", f"{layer.get('type')}_{layer.get('id')}")
    for notes in tree.findall("rt_info"):
        for parameters in notes.findall("conversion_parameters"):
            notes.remove(parameters)
    tree.write(path, "utf-8", xml_declaration=True)

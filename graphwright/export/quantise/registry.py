"""The quantisers, by the suffix of the files that they take."""

from graphwright.export.quantise.litert import LiteRtQuantiser
from graphwright.export.quantise.onnx import OnnxQuantiser
from graphwright.export.quantise.openvino import OpenVinoQuantiser
from graphwright.export.quantise.quantiser import Quantiser

QUANTISERS: dict[str, type[Quantiser]] = {
    ".tflite": LiteRtQuantiser,
    ".onnx": OnnxQuantiser,
    ".xml": OpenVinoQuantiser,
}

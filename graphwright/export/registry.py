"""The targets, by their names in a recipe."""

from graphwright.errors import ConfigError, did_you_mean
from graphwright.export.litert.micro import LiteRtMicro
from graphwright.export.litert.target import LiteRt
from graphwright.export.onnx import Onnx
from graphwright.export.openvino import OpenVino
from graphwright.export.target import Target

TARGETS: dict[str, type[Target]] = {
    each.kind: each for each in (LiteRt, LiteRtMicro, Onnx, OpenVino)
}


def target_class(name: str) -> type[Target]:
    if name not in TARGETS:
        hint = did_you_mean(str(name), TARGETS) or f"; the targets are {', '.join(TARGETS)}"
        raise ConfigError(f"no target {name!r}{hint}")
    return TARGETS[name]

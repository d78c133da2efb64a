"""A short Fourier transform of real numbers, as two matrix products with no complex tensor."""

import numpy as np

from graphwright.export.lowering.spelling import Spelling, UnspeltError, Work, spellings
from graphwright.graph.calls import past_identities
from graphwright.graph.node import Edge

# The matrices take the square of this, in floats.
_MAX_LENGTH = 4096


def lower_spectra(work: Work) -> None:
    """Where only the parts or the magnitude of an RFFT are used, as in a spectrogram."""
    parts: dict[tuple[str | None, str], list[Edge]] = {}
    for op in spellings(work.editor, ("ComplexAbs", "Real", "Imag")):
        source = op.body.nodes.get(past_identities(op.body, op.inputs[0]).node)
        if source is None or source.op != "RFFT":
            continue
        try:
            if (key := (op.body.name, source.name)) not in parts:
                parts[key] = _transformed(Spelling(work.editor, op.body, source))
        except UnspeltError:
            continue
        real, imaginary = parts[key]
        if op.node.op == "ComplexAbs":
            op.finish(op("Sqrt", op("AddV2", op("Square", real), op("Square", imaginary))))
        else:
            op.finish(real if op.node.op == "Real" else imaginary)


def _transformed(op: Spelling) -> list[Edge]:
    x, length = op.inputs[0], int(op.value(op.inputs[1]).item())
    if length > _MAX_LENGTH:
        raise UnspeltError
    turns = np.outer(np.arange(length), np.arange(length // 2 + 1)) % length / length
    leading = op("StridedSlice", op("Shape", x), [0], [-1], [1])
    # TensorFlow leaves out any samples past the transform's length.
    cut = op("StridedSlice", x, [0, 0], [0, length], [1, 1], ellipsis_mask=1)
    rows, shape = op("Reshape", cut, [-1, length]), op.joined(leading, [length // 2 + 1])
    waves = (op.constant(wave(-2 * np.pi * turns), op.dtype) for wave in (np.cos, np.sin))
    return [op("Reshape", op("MatMul", rows, each), shape) for each in waves]

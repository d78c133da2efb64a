"""Rebuilds a weight from its binary codes.

W[r, j] is the sum over row r's planes of alpha, added where bit j is set and subtracted where not.
A row's planes are adjacent, and column j is bit j % 32 of word j // 32.
"""

from collections.abc import Iterator

import numpy as np

from graphwright.graph.dtypes import Array
from graphwright.rewrites.bcq.bundles import ALPHA, CODES, DEQUANT, DO_W_X, QBITS, SIZES, Bundle

TOLERANCE = 1e-4
_BLOCK_ELEMENTS = 1 << 20


def weight_faults(bundle: Bundle) -> Iterator[tuple[str, str]]:
    """For a bundle with no other fault, each float weight that its codes do not give."""
    rows = sum(bundle.integers(SIZES))
    for node in filter(None, (bundle.weight, bundle.parts.get(DEQUANT))):
        stored = node.get_tensor().array()
        columns = stored.size // rows
        by_row = bundle.integers(DO_W_X) == [1]
        stored = stored.reshape(rows, columns) if by_row else stored.reshape(columns, rows).T
        errors = [
            np.abs(stored[row : row + len(block)] - block).max(initial=0)
            for row, block in _rebuilt_rows(bundle, columns)
        ]
        if not (error := np.max(errors)) <= TOLERANCE:
            yield node.name, f"the weight rebuilt from its codes is off by up to {error:.6g}"


def _rebuilt_rows(bundle: Bundle, columns: int) -> Iterator[tuple[int, Array]]:
    """Blocks of rows, each with the index of its first, so that memory stays small."""
    alpha, codes = (bundle.parts[kind].get_tensor().array() for kind in (ALPHA, CODES))
    row = plane = 0
    for size, qbits in zip(bundle.integers(SIZES), bundle.integers(QBITS), strict=True):
        step = _BLOCK_ELEMENTS // (qbits * columns + 1) + 1
        for start in range(0, size, step):
            count = min(step, size - start)
            planes = slice(plane, plane + count * qbits)
            bits = np.unpackbits(codes[planes].view(np.uint8), 1, columns, bitorder="little")
            terms = (2.0 * bits - 1) * alpha[planes, None]
            yield row, terms.reshape(count, qbits, columns).sum(axis=1)
            row, plane = row + count, planes.stop

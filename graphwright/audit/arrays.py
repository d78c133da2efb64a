"""Python values as Arrow arrays.

`pyarrow.array` imports pandas wherever that is installed, which takes longer than a small rewrite
and 50 MiB. So the writer lays out the buffers itself.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

_EPOCH = datetime.fromtimestamp(0, UTC)


def to_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """For the types that the tables use. None is null."""
    present = [value for value in values if value is not None]
    if not present:
        return pa.nulls(len(values), kind)
    valid = np.fromiter((value is not None for value in values), bool, len(values))
    buffers: list[Any] = [np.packbits(valid, bitorder="little")]
    children = None
    if pa.types.is_primitive(kind):
        if pa.types.is_timestamp(kind):
            ticks = {time: (time - _EPOCH) // timedelta(microseconds=1) for time in set(present)}
            present = [ticks[time] for time in present]
        buffers.append(np.zeros(len(values), "f8" if pa.types.is_floating(kind) else "i8"))
        buffers[1][valid] = present
    else:
        if pa.types.is_string(kind):
            present = [text.encode() for text in present]
        lengths = np.zeros(len(values) + 1, "i8")
        lengths[1:][valid] = list(map(len, present))
        if lengths.sum() >= 1 << 31:
            raise OverflowError("one model's changes hold more than 2 GiB in one column")
        buffers.append(lengths.cumsum(dtype="i4"))
        if pa.types.is_list(kind):
            children = [to_array(list(chain.from_iterable(present)), kind.value_type)]
        else:
            buffers.append(b"".join(present))
    wrapped = list(map(pa.py_buffer, buffers))
    return pa.Array.from_buffers(kind, len(values), wrapped, children=children)

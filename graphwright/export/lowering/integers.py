"""Formulas for integers and booleans. Runtimes round them otherwise, or use floats for them."""

from graphwright.export.lowering.forms import data_edges, data_types, is_data_result
from graphwright.export.lowering.spelling import Formulas, Spelling, UnspeltError
from graphwright.graph.dtypes import BOOL, DTYPES, FLOAT32, INT32, DType
from graphwright.graph.node import Edge

FORMULAS = formula = Formulas()


def _is_negative(op: Spelling, x: Edge) -> Edge:
    return op("Less", x, 0)


def _count(op: Spelling, condition: Edge) -> Edge:
    return op.cast(condition, op.dtype)


@formula("FloorDiv", "int")
def from_truncated_quotient(op: Spelling, x: Edge, y: Edge) -> Edge:
    quotient = op("TruncateDiv", x, y)
    rest = op("Sub", x, op("Mul", quotient, y))
    is_opposed = op("NotEqual", _is_negative(op, rest), _is_negative(op, y))
    return op("Sub", quotient, _count(op, op("LogicalAnd", op("NotEqual", rest, 0), is_opposed)))


@formula("FloorDiv", "int32 int64")
def long_division(op: Spelling, x: Edge, y: Edge) -> Edge:
    """Floats give the quotient's upper digits, then its lower, and integers the last."""

    def estimate(rest: Edge) -> Edge:
        return op("RealDiv", op.cast(rest, FLOAT32), op.cast(y, FLOAT32))

    upper, rest = op.constant(0, op.dtype), x
    for _ in range(3 if op.bits == 64 else 1):
        # It falls a little short, so that the product cannot overflow.
        digits = op.cast(op("Mul", estimate(rest), 1 - 2.0**-20), op.dtype)
        upper, rest = op("AddV2", upper, digits), op("Sub", rest, op("Mul", digits, y))
    lower = op.cast(op("Floor", estimate(rest)), op.dtype)
    sign = op("Sub", 1, op("Mul", _count(op, _is_negative(op, y)), 2))
    rest = op("Mul", op("Sub", rest, op("Mul", lower, y)), sign)
    is_over, is_under = _is_negative(op, rest), op("GreaterEqual", rest, op("Mul", y, sign))
    return op(
        "AddV2", op("AddV2", upper, lower), op("Sub", _count(op, is_under), _count(op, is_over))
    )


@formula("Div TruncateDiv", "int")
def from_floored_quotient(op: Spelling, x: Edge, y: Edge) -> Edge:
    quotient = op("FloorDiv", x, y)
    is_inexact = op("NotEqual", op("Sub", x, op("Mul", quotient, y)), 0)
    return op(
        "AddV2", quotient, _count(op, op("LogicalAnd", is_inexact, _is_negative(op, quotient)))
    )


@formula("FloorMod Mod TruncateMod", "int")
def from_quotient(op: Spelling, x: Edge, y: Edge) -> Edge:
    quotient = op("FloorDiv" if op.node.op == "FloorMod" else "TruncateDiv", x, y)
    return op("Sub", x, op("Mul", quotient, y))


@formula("Maximum Minimum", "int")
def by_comparison(op: Spelling, x: Edge, y: Edge) -> Edge:
    return op.select(op("Less", x, y), *((y, x) if op.node.op == "Maximum" else (x, y)))


@formula("Pow", "int32 int64")
def repeated_squaring(op: Spelling, x: Edge, power: Edge) -> Edge:
    """Any base but -1, 0 and 1 overflows before its 64th power, and those need only the parity."""
    power = op.cast(power, INT32)
    power = op("Minimum", power, op("AddV2", op("FloorMod", power, 2), 62))
    result = op("OnesLike", x)
    for bit in range(6):
        is_set = op("Equal", op("FloorMod", op("FloorDiv", power, 1 << bit), 2), 1)
        result, x = op.select(is_set, op("Mul", result, x), result), op("Mul", x, x)
    return result


@formula("LeftShift RightShift", "int32 int64")
def by_powers_of_two(op: Spelling, x: Edge, places: Edge) -> Edge:
    """A right shift takes two steps, since the greatest power does not fit the type."""
    width = 8 * op.dtype.numpy.itemsize
    powers = op.constant([1 << each for each in range(width - 1)], op.dtype)
    places = op("Maximum", op("Minimum", op.cast(places, INT32), width - 1), 0)
    first = op("Minimum", places, width - 2)
    for part in (first, op("Sub", places, first)):
        x = op(
            "Mul" if op.node.op == "LeftShift" else "FloorDiv", x, op("GatherV2", powers, part, 0)
        )
    return x


@formula("BitwiseOr BitwiseAnd", "int32")
@formula("Invert", "int")
def from_other_bitwise(op: Spelling, x: Edge, *others: Edge) -> Edge:
    if op.node.op == "Invert":
        return op("Sub", -1, x)
    total = op("AddV2", x, *others)
    if op.node.op == "BitwiseAnd":  # The sum has these bits twice, and may have lost the top one.
        differing = op("BitwiseXor", x, *others)
        half = op("FloorDiv", op("Sub", total, differing), 2)
        is_negative = op("LogicalAnd", *(_is_negative(op, each) for each in (x, *others)))
        is_flipped = op("NotEqual", _is_negative(op, half), is_negative)
        top = -(1 << 8 * op.dtype.numpy.itemsize - 1)
        return op.select(is_flipped, op("BitwiseXor", half, top), half)
    return op("Sub", total, op("BitwiseAnd", x, *others))


@formula("BitwiseAnd BitwiseOr BitwiseXor", "int64")
def in_halves(op: Spelling, *pair: Edge) -> Edge:
    uppers = (op.cast(op("FloorDiv", each, 1 << 32), INT32) for each in pair)
    upper = op.cast(op(op.node.op, *uppers), op.dtype)
    lower = op.cast(op(op.node.op, *(op.cast(each, INT32) for each in pair)), op.dtype)
    return op("AddV2", op("Mul", upper, 1 << 32), op("FloorMod", lower, 1 << 32))


def _digits(op: Spelling, x: Edge, bits: int) -> list[Edge]:
    """In this many bits each, the least first. The last has the sign."""
    digits = []
    for _ in range(8 * op.dtype.numpy.itemsize // bits - 1):
        upper = op("FloorDiv", x, 1 << bits)
        digits.append(op("Sub", x, op("Mul", upper, 1 << bits)))
        x = upper
    return [*digits, x]


@formula("Sum", "int32 int64")
def running_total(op: Spelling, x: Edge, axes: Edge) -> Edge:
    """The last of a cumulative sum, for a runtime that keeps only those in integers."""
    rank = len(op.dims(x))
    summed = sorted({int(axis) % rank for axis in op.value(axes).flat}, reverse=True)
    for axis in summed:
        # The zero in front gives an empty axis its total.
        padded = op("Pad", x, [[int(at == axis), 0] for at in range(rank)])
        x = op("GatherV2", op("Cumsum", padded, axis), op.sizes(x, axis, 1), axis)
    return (
        x if op.node.get_bool("keep_dims") or not summed else op("Squeeze", x, squeeze_dims=summed)
    )


@formula("Mean", "int")
def sum_over_count(op: Spelling, x: Edge, axes: Edge) -> Edge:
    total = op("Sum", x, axes, keep_dims=op.node.attr("keep_dims"))
    count = op("FloorDiv", op("Size", x), op("Maximum", op("Size", total), 1))
    return op("TruncateDiv", total, op.cast(op("Maximum", count, 1), op.dtype))


@formula("Max Min", "int32 int64")
def digit_by_digit(op: Spelling, x: Edge, axes: Edge) -> Edge:
    """Each digit is exact as a float, and is sought among the elements that lead so far."""
    loser = -(1 << 17) if op.node.op == "Max" else 1 << 17
    best, leads = None, None
    for digit in reversed(_digits(op, x, 16)):
        digit = op.cast(digit, INT32)
        digit = digit if leads is None else op.select(leads, digit, loser)
        found = op(op.node.op, digit, axes, keep_dims=True)
        leads, found = op("Equal", digit, found), op.cast(found, op.dtype)
        best = found if best is None else op("AddV2", op("Mul", best, 1 << 16), found)
    assert best is not None
    return op("Reshape", best, op("Shape", op.again(op.cast(x, FLOAT32), axes)[0]))


@formula("Select")
def broadcasting_select(op: Spelling, condition: Edge, x: Edge, y: Edge) -> Edge:
    """Select's condition picks whole rows, where SelectV2's would be broadcast along them."""
    for _ in range(len(op.dims(x)) - len(op.dims(condition))):
        condition = op("ExpandDims", condition, -1)
    return op.select(condition, x, y)


@formula("Cast")
def by_way_of_int32(op: Spelling, x: Edge) -> Edge:
    to = op.node.get_type("DstT")
    if to is BOOL:
        return op("NotEqual", x, 0)
    if INT32 in (op.dtype, to):
        raise UnspeltError
    return op.cast(op.cast(x, INT32), to)


@formula("Cast", "int")
def wrapping_round(op: Spelling, x: Edge) -> Edge:
    """For a runtime that gives the nearest value which fits."""
    to = op.node.get_type("DstT")
    if to.kind != "int" or to.numpy.itemsize > 2:
        raise UnspeltError
    count = 1 << 8 * to.numpy.itemsize
    shift = count // 2 * (to.numpy.kind == "i")
    rest = op("FloorMod", op("AddV2", op.cast(x, INT32), shift), count)
    return op.cast(op("Sub", rest, shift), to)


def _in_type(op: Spelling, dtype: DType) -> list[Edge]:
    """The op itself, on its data cast to that type."""
    data, (own, *others) = data_edges(op.body, op.node), data_types(op.body, op.node)
    if others or own is dtype or (not op.node.has("T") and not op.node.has("Tparams")):
        raise UnspeltError
    results = op.again(*(op.cast(each, dtype) if each in data else each for each in op.inputs))
    return [op.cast(each, own) if is_data_result(op.node, each.port) else each for each in results]


@formula("", "int bool", bits=32)
def in_int32(op: Spelling, *_: Edge) -> list[Edge]:
    return _in_type(op, INT32)


@formula("", "int32 uint32")
def in_int64(op: Spelling, *_: Edge) -> list[Edge]:
    return _in_type(op, DTYPES["int64"])


@formula("", "int bool float16", bits=24)
def in_float32(op: Spelling, *_: Edge) -> list[Edge]:
    return _in_type(op, FLOAT32)

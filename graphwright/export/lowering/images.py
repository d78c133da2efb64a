"""Formulas for resizes, windows and the ops that pick boxes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from graphwright.export.lowering.arithmetic import quotient, unfused
from graphwright.export.lowering.spelling import Formulas, Spelling, UnspeltError
from graphwright.graph.dtypes import FLOAT32, INT32
from graphwright.graph.node import Edge

FORMULAS = formula = Formulas()
# TensorFlow looks its cubic weights up in a table of so many steps.
_CUBIC_STEPS = 1024.0
# The pixels that make up each new one along an axis, each with its weight.
Taps = list[tuple[Edge, Edge]]


def _flag(op: Spelling, key: str) -> bool:
    return op.node.attr_or_none(key) is not None and op.node.get_bool(key)


def _axes(op: Spelling, x: Edge, size: Edge) -> Iterator[tuple[int, Edge, Edge, Edge]]:
    """For the height and the width: the axis, its old size, the scale, and the new positions."""
    old, new = op.cast(op.sizes(x, 1, 2), FLOAT32), op.cast(size, FLOAT32)
    spans = [old, new]
    if _flag(op, "align_corners"):
        ends = op.cast(op("Greater", new, 1.0), FLOAT32)
        spans = [op("Sub", each, ends) for each in spans]
    # A runtime may divide by multiplying with the reciprocal. This way, only a tiny part is off.
    most = op("Mul", op("Floor", op("Mul", op("RealDiv", *spans), 1024.0)), 1 / 1024)
    rest = op("RealDiv", op("Sub", spans[0], op("Mul", most, spans[1])), spans[1])
    scales = op("AddV2", most, unfused(op, rest))
    for axis in (1, 2):
        length, scale, count = (op("GatherV2", each, axis - 1, 0) for each in (old, scales, size))
        yield axis, length, scale, op.cast(op("Range", 0, count, 1), FLOAT32)


def _pixels(op: Spelling, x: Edge, axis: int, places: Edge, old: Edge) -> Edge:
    inside = op("Maximum", op("Minimum", places, op("Sub", old, 1.0)), 0.0)
    return op("GatherV2", x, op.cast(inside, INT32), axis)


@formula("ResizeNearestNeighbor")
def gathered_pixels(op: Spelling, x: Edge, size: Edge) -> Edge:
    """The positions are worked out in float32 as TensorFlow's are, since rounding picks pixels."""
    resized = x
    for axis, old, scale, places in _axes(op, x, size):
        places = op("AddV2", places, 0.5) if _flag(op, "half_pixel_centers") else places
        places = unfused(op, op("Mul", places, scale))
        places = op("AddV2", places, 0.5) if _flag(op, "align_corners") else places
        resized = _pixels(op, resized, axis, op("Floor", places), old)
    return resized


def _weighted(op: Spelling, x: Edge, axis: int, taps: Taps, old: Edge) -> Edge:
    shape = [-1, *[1] * (3 - axis)]
    terms = (op("Mul", _pixels(op, x, axis, at, old), op("Reshape", w, shape)) for at, w in taps)
    return reduce(lambda total, term: op("AddV2", total, term), terms)


def _cubic(op: Spelling, distance: Edge, a: float) -> Edge:
    """Keys's kernel."""

    def horner(*terms: float) -> Edge:
        total = op("Mul", distance, terms[0])
        for term in terms[1:-1]:
            total = op("Mul", op("AddV2", total, term), distance)
        return op("AddV2", total, terms[-1])

    far = op.select(op("Less", distance, 2.0), horner(a, -5 * a, 8 * a, -4 * a), 0.0)
    return op.select(op("Less", distance, 1.0), horner(a + 2, -a - 3, 0, 1), far)


@formula("ResizeBilinear ResizeBicubic")
def weighted_neighbours(op: Spelling, x: Edge, size: Edge) -> Edge:
    resized, is_centred = op.cast(x, FLOAT32), _flag(op, "half_pixel_centers")
    for axis, old, scale, places in _axes(op, x, size):
        places = op("Mul", op("AddV2", places, 0.5) if is_centred else places, scale)
        places = op("Sub", unfused(op, places), 0.5) if is_centred else places
        below = op("Floor", places)
        past = op("Sub", places, below)
        if op.node.op == "ResizeBilinear":
            taps = [(below, op("Sub", 1.0, past)), (op("AddV2", below, 1.0), past)]
        else:
            past = op("Mul", op("Round", op("Mul", past, _CUBIC_STEPS)), 1 / _CUBIC_STEPS)
            a = -0.5 if is_centred else -0.75
            taps = [
                (op("AddV2", below, step), _cubic(op, op("Abs", op("Sub", past, step)), a))
                for step in (-1.0, 0.0, 1.0, 2.0)
            ]
            taps = _without_outsiders(op, taps, old) if is_centred else taps
        resized = _weighted(op, resized, axis, taps, old)
    return resized


def _without_outsiders(op: Spelling, taps: Taps, old: Edge) -> Taps:
    weights = [
        op.select(op("LogicalAnd", op("GreaterEqual", at, 0.0), op("Less", at, old)), weight, 0.0)
        for at, weight in taps
    ]
    total = op("AddN", *weights)
    return [(at, op("RealDiv", each, total)) for (at, _), each in zip(taps, weights, strict=True)]


def _mixed(op: Spelling, x: Edge, axis: int, weights: Edge) -> Edge:
    """By a matrix with a row for each old pixel, and a column for each new one."""
    order = [0, 3, 2, 1] if axis == 1 else [0, 1, 3, 2]
    return op("Transpose", op("BatchMatMulV2", op("Transpose", x, order), weights), order)


def _column(op: Spelling, x: Edge, axis: int) -> Edge:
    return op("ExpandDims", op.cast(op("Range", 0, op.size(x, axis), 1), FLOAT32), 1)


@formula("ResizeArea")
def shares_of_area(op: Spelling, x: Edge, size: Edge) -> Edge:
    resized = op.cast(x, FLOAT32)
    for axis, old, scale, places in _axes(op, x, size):
        starts = _column(op, x, axis)
        # The last pixel also stands for whatever lies past it.
        ends = op.select(op("Less", starts, op("Sub", old, 1.0)), op("AddV2", starts, 1.0), 1e9)
        first, last = (op("Mul", op("AddV2", places, step), scale) for step in (0.0, 1.0))
        shared = op("Relu", op("Sub", op("Minimum", ends, last), op("Maximum", starts, first)))
        resized = _mixed(op, resized, axis, op("RealDiv", shared, scale))
    return resized


def _sinc_window(op: Spelling, distance: Edge, radius: float) -> Edge:
    angle = op("Mul", op("Maximum", distance, 1e-3), math.pi)
    waves = op("Mul", op("Sin", angle), op("Sin", op("RealDiv", angle, radius)))
    value = op("RealDiv", op("Mul", waves, radius), op("Square", angle))
    return op.select(op("Greater", distance, radius), 0.0, value)


def _bell(op: Spelling, distance: Edge) -> Edge:
    value = op("Exp", op("Mul", op("Square", distance), -2.0))
    return op.select(op("Less", distance, 1.5), value, 0.0)


_KERNELS: dict[str, Callable[[Spelling, Edge], Edge]] = {
    "triangle": lambda op, distance: op("Relu", op("Sub", 1.0, distance)),
    "keyscubic": lambda op, distance: _cubic(op, distance, -0.5),
    "gaussian": _bell,
    "lanczos3": lambda op, distance: _sinc_window(op, distance, 3.0),
    "lanczos5": lambda op, distance: _sinc_window(op, distance, 5.0),
}


@formula("ScaleAndTranslate")
def sampled_kernel(op: Spelling, x: Edge, size: Edge, scales: Edge, shifts: Edge) -> Edge:
    """It is what `tf.image.resize` runs with `antialias`."""
    if (kernel := _KERNELS.get(op.node.get_string("kernel_type"))) is None:
        raise UnspeltError
    resized = op.cast(x, FLOAT32)
    for axis in (1, 2):
        new, scale, shift = (op("GatherV2", each, axis - 1, 0) for each in (size, scales, shifts))
        places = op("AddV2", op.cast(op("Range", 0, new, 1), FLOAT32), 0.5)
        centres = op("RealDiv", op("Sub", places, shift), scale)
        distance = op("Abs", op("Sub", op("AddV2", _column(op, x, axis), 0.5), centres))
        distance = (
            op("Mul", distance, op("Minimum", scale, 1.0)) if _flag(op, "antialias") else distance
        )
        weights, old = kernel(op, distance), op.cast(op.size(x, axis), FLOAT32)
        is_inside = op(
            "LogicalAnd", op("GreaterEqual", centres, 0.0), op("LessEqual", centres, old)
        )
        weights = op("DivNoNan", weights, op("Sum", weights, 0))
        resized = _mixed(op, resized, axis, op.select(is_inside, weights, 0.0))
    return resized


@formula("CropAndResize")
def gathered_corners(op: Spelling, x: Edge, boxes: Edge, images: Edge, size: Edge) -> Edge:
    pixels = op("Reshape", op.cast(x, FLOAT32), op.joined([-1], op.sizes(x, 3, 1)))
    sides, inside = [], []
    for axis, shape in ((1, [0, 1, 2]), (2, [0, 2, 1])):
        count = op("GatherV2", size, axis - 1, 0)
        last, gaps = (op("Sub", op.cast(e, FLOAT32), 1.0) for e in (op.size(x, axis), count))
        start, end = (op("Slice", boxes, [0, at], [-1, 1]) for at in (axis - 1, axis + 1))
        step = quotient(op, op("Mul", op("Sub", end, start), last), op("Maximum", gaps, 1.0))
        steps = unfused(op, op("Mul", op.cast(op("Range", 0, count, 1), FLOAT32), step))
        places = op("AddV2", unfused(op, op("Mul", start, last)), steps)
        middle = op("Mul", op("Mul", op("AddV2", start, end), 0.5), last)
        places = op.select(op("Greater", gaps, 0.0), places, middle)
        places = op("Transpose", op("ExpandDims", places, -1), shape)
        inside.append(
            op("LogicalAnd", op("GreaterEqual", places, 0.0), op("LessEqual", places, last))
        )
        places = op("Maximum", op("Minimum", places, last), 0.0)
        if op.node.get_string("method") == "nearest":
            sides.append([(op("Floor", op("AddV2", places, 0.5)), op("OnesLike", places))])
        else:
            past = op("Sub", places, below := op("Floor", places))
            sides.append([(below, op("Sub", 1.0, past)), (op("Ceil", places), past)])
    top = op("Mul", op("Reshape", images, [-1, 1, 1]), op.size(x, 1))
    terms = []
    for (row, down), (column, across) in product(*sides):
        start = op("Mul", op("AddV2", top, op.cast(row, INT32)), op.size(x, 2))
        corner = op("GatherV2", pixels, op("AddV2", start, op.cast(column, INT32)), 0)
        terms.append(op("Mul", corner, op("ExpandDims", op("Mul", down, across), -1)))
    total = reduce(lambda one, other: op("AddV2", one, other), terms)
    is_inside = op("ExpandDims", op("LogicalAnd", *inside), -1)
    return op.select(is_inside, total, op.node.get_float("extrapolation_value"))


@formula("HSVToRGB", "float")
def hue_ramps(op: Spelling, x: Edge) -> Edge:
    hue, saturation, value = (op("GatherV2", x, [at], -1) for at in range(3))
    distances = op("Abs", op("Sub", op("Mul", hue, 6.0), [3.0, 2.0, 4.0]))
    ramps = op("AddV2", op("Mul", distances, [1.0, -1.0, -1.0]), [-1.0, 2.0, 2.0])
    pure = op("Maximum", op("Minimum", ramps, 1.0), 0.0)
    return op("Mul", op("AddV2", op("Sub", 1.0, saturation), op("Mul", saturation, pure)), value)


@formula("RGBToHSV AdjustSaturation AdjustHue AdjustContrastv2", "float")
def from_brightest_and_darkest(op: Spelling, x: Edge, *change: Edge) -> Edge:
    if op.node.op == "AdjustContrastv2":
        mean = op("Mean", x, [-3, -2], keep_dims=True)
        return op("AddV2", op("Mul", op("Sub", x, mean), *change), mean)
    most, least = (op(each, x, -1, keep_dims=True) for each in ("Max", "Min"))
    spread = op("Sub", most, least)
    saturation = op.select(op("Greater", most, 0.0), op("RealDiv", spread, most), 0.0)
    if op.node.op == "AdjustSaturation":
        wanted = op("Minimum", op("Relu", op("Mul", saturation, *change)), 1.0)
        return op("Sub", most, op("Mul", op("Sub", most, x), op("DivNoNan", wanted, saturation)))
    red, green, blue = (op("GatherV2", x, [at], -1) for at in range(3))
    sixths = [
        op("AddV2", op("DivNoNan", op("Sub", one, other), spread), start)
        for one, other, start in ((green, blue, 0.0), (blue, red, 2.0), (red, green, 4.0))
    ]
    hue = op.select(
        op("Equal", red, most), sixths[0], op.select(op("Equal", green, most), *sixths[1:])
    )
    hue = reduce(lambda one, other: op("AddV2", one, other), change, op("Mul", hue, 1 / 6))
    hue = op("Sub", hue, op("Floor", hue))
    if not change:
        return op("ConcatV2", hue, saturation, most, -1)
    pure = op("HSVToRGB", op("ConcatV2", hue, op("OnesLike", hue), op("OnesLike", hue), -1))
    return op("AddV2", op("Mul", pure, spread), least)


def _shifted(
    op: Spelling, x: Edge, axis: int, window: Sequence[int], padding: object
) -> Iterator[Edge]:
    """For each place in a window along one axis, what lies there as the window slides.

    `window` is its length, its stride and its dilation, and `padding` the value past the ends.
    """
    length, stride, rate = window
    reach, size = (length - 1) * rate, op.size(x, axis)
    is_same = op.node.get_string("padding") == "SAME"
    count = op("FloorDiv", op("AddV2", size, stride - 1 - reach * (not is_same)), stride)
    starts = op("Mul", op("Range", 0, count, 1), stride)
    if is_same and reach:
        more = op(
            "Maximum",
            op("Sub", op("Mul", op("Sub", count, 1), stride), op("Sub", size, reach + 1)),
            0,
        )
        starts = op("AddV2", starts, op("Sub", reach, op("FloorDiv", more, 2)))
        widths = [[reach * (at == axis)] * 2 for at in range(len(op.dims(x)))]
        x = op("PadV2", x, widths, padding) if padding else op("Pad", x, widths)
    return (op("GatherV2", x, op("AddV2", starts, at * rate), axis) for at in range(length))


@formula("ExtractImagePatches Dilation2D")
def shifted_copies(op: Spelling, x: Edge, *kernel: Edge) -> Edge:
    node = op.node
    lengths = op.dims(*kernel)[:2] if kernel else node.get_list("ksizes", "i")[1:3]
    steps = (node.get_list(key, "i")[1:3] for key in ("strides", "rates"))
    down, across = zip(lengths, *steps, strict=True)
    padding = -math.inf if kernel else 0
    copies = [
        each
        for row in _shifted(op, x, 1, down, padding)
        for each in _shifted(op, row, 2, across, padding)
    ]
    if not kernel:
        return op("ConcatV2", *copies, 3) if copies[1:] else copies[0]
    heights = op("Reshape", *kernel, [len(copies), -1])
    raised = (op("AddV2", e, op("GatherV2", heights, at, 0)) for at, e in enumerate(copies))
    return reduce(lambda one, other: op("Maximum", one, other), raised)


@formula("Conv3D", "float")
def summed_slices(op: Spelling, x: Edge, kernel: Edge) -> Edge:
    """One 2-D convolution for each of the kernel's slices."""
    node, (depth, *_, filters) = op.node, op.dims(kernel)
    strides, rates = node.get_list("strides", "i"), node.get_list("dilations", "i")
    if node.get_layout() != "NDHWC" or min(depth, filters, channels := op.dims(x)[-1]) < 0:
        raise UnspeltError
    attrs = {"strides": [1, *strides[2:]], "dilations": [1, *rates[2:]]}
    terms = []
    for at, copy in enumerate(_shifted(op, x, 1, (depth, strides[1], rates[1]), 0)):
        slices = op("Reshape", copy, op.joined([-1], op.sizes(x, 2, 2), [channels]))
        weights = op("GatherV2", kernel, at, 0)
        terms.append(op("Conv2D", slices, weights, padding=node.attr("padding"), **attrs))
    total = reduce(lambda one, other: op("AddV2", one, other), terms)
    return op("Reshape", total, op.joined(op.sizes(copy, 0, 2), op.sizes(total, 1, 2), [filters]))


@formula("MaxPool3D AvgPool3D")
def pooled_twice(op: Spelling, x: Edge) -> Edge:
    """Over each slice, and then across the slices."""
    node = op.node
    windows, strides = node.get_list("ksize", "i"), node.get_list("strides", "i")
    if is_turned := node.get_layout() == "NCDHW":
        x = op("Transpose", x, [0, 2, 3, 4, 1])
        windows, strides = ([1, *each[2:], 1] for each in (windows, strides))

    def pool(value: Edge, axes: tuple[int, int]) -> Edge:
        window, stride = ([1, *(each[at] for at in axes), 1] for each in (windows, strides))
        padding = node.get_string("padding")
        return op(node.op.removesuffix("3D"), value, ksize=window, strides=stride, padding=padding)

    slices = pool(op("Reshape", x, op.joined([-1], op.sizes(x, 2, 3))), (2, 3))
    # The window along the channels is 1, which leaves the merged height and width alone.
    stacked = pool(
        op("Reshape", slices, op.joined(op.sizes(x, 0, 2), [-1], op.sizes(x, 4, 1))), (1, 4)
    )
    pooled = op("Reshape", stacked, op.joined(op.sizes(stacked, 0, 2), op.sizes(slices, 1, 3)))
    return op("Transpose", pooled, [0, 4, 1, 2, 3]) if is_turned else pooled


@formula("MaxPool AvgPool Conv2D DepthwiseConv2dNative")
def padded_first(op: Spelling, x: Edge, *kernel: Edge) -> Edge:
    node, padding = op.node, op.node.get_string("padding")
    if padding == "VALID":
        return op.again(x, *kernel)[0]
    widths: object = None
    if padding == "EXPLICIT":
        widths = np.reshape(node.get_list("explicit_paddings", "i"), (4, 2))
    elif node.get_layout() != "NHWC":
        raise UnspeltError
    else:
        window = (1, *op.dims(*kernel)[:2], 1) if kernel else node.get_list("ksize", "i")
        reach = (np.array(window) - 1) * (node.get_list("dilations", "i") if kernel else 1)
        strides = node.get_list("strides", "i")
        if max(strides) == 1:
            widths = np.stack([reach // 2, reach - reach // 2], 1)
        else:
            spare = op("FloorMod", op("Sub", op("Shape", x), 1), strides)
            more = op("Maximum", op("Sub", reach, spare), 0)
            widths = op("Pack", half := op("FloorDiv", more, 2), op("Sub", more, half), axis=1)

    def unpadded(value: Edge) -> Edge:
        padded = (
            op("PadV2", value, widths, -math.inf)
            if node.op == "MaxPool"
            else op("Pad", value, widths)
        )
        attrs: dict[str, object] = {} if node.op == "AvgPool" else {"explicit_paddings": []}
        return op.again(padded, *kernel, padding="VALID", **attrs)[0]

    # An average leaves the padding out of its count.
    found = unpadded(x)
    return op("RealDiv", found, unpadded(op("OnesLike", x))) if node.op == "AvgPool" else found


def _with_areas(op: Spelling, boxes: Edge) -> Edge:
    """LiteRT picks a box with no area again and again. Its stand-in overlaps no other."""
    sides = op("Sub", *(op("GatherV2", boxes, each, 1) for each in ([2, 3], [0, 1])))
    area = op("Mul", *(op("GatherV2", sides, [each], 1) for each in (0, 1)))
    beyond = op("AddV2", op("Max", op("Abs", boxes), [0, 1]), 1.0)
    apart = op(
        "AddV2", op("Mul", _column(op, boxes, 0), [2.0, 0.0, 2.0, 0.0]), [1.0, 0.0, 2.0, 1.0]
    )
    return op.select(op("Equal", area, 0.0), op("Mul", apart, beyond), boxes)


def _cut_to_those_found(op: Spelling, name: str, boxes: Edge, *operands: object) -> list[Edge]:
    """LiteRT's op always fills its quota, as TensorFlow's padded form does."""
    node = op.as_it_is(
        op(name, _with_areas(op, boxes), *operands, pad_to_max_output_size=True)
    ).node
    *lists, count = (Edge(node, port) for port in range(int(name[-1]) - 2))
    return [*(op("GatherV2", each, op("Range", 0, count, 1), 0) for each in lists), count]


@formula("NonMaxSuppressionV2 NonMaxSuppressionV3")
def ranked_and_cut(op: Spelling, boxes: Edge, scores: Edge, quota: Edge, *limits: Edge) -> Edge:
    """Ranks take the place of scores, so that of two boxes that tie, the first wins."""
    size = op("Size", scores)
    best = op("TopKV2", scores, size)
    order, least = Edge(best.node, 1), limits[1] if limits[1:] else -math.inf
    ranks = op.cast(op("Range", size, 0, -1), FLOAT32)
    ranks = op.select(op("Greater", best, least), ranks, 0.0)
    boxes = op("GatherV2", boxes, order, 0)
    kept, _ = _cut_to_those_found(op, "NonMaxSuppressionV4", boxes, ranks, quota, limits[0], 0.5)
    return op("GatherV2", order, kept, 0)


@formula("NonMaxSuppressionV4 NonMaxSuppressionV5")
def from_plain_suppression(op: Spelling, *inputs: Edge) -> list[Edge]:
    _, scores, quota, *_ = inputs
    if inputs[5:] and op.value(inputs[5]):  # Soft suppression lowers the scores as it goes.
        raise UnspeltError
    kept = op("NonMaxSuppressionV3", *inputs[:5])
    found, count = [kept, *(op("GatherV2", scores, kept, 0) for _ in inputs[5:])], op("Size", kept)
    if _flag(op, "pad_to_max_output_size"):
        missing = op("Reshape", op("Sub", quota, count), [1])
        zeros = (op("Fill", missing, op.constant(0, op.body.dtype(each))) for each in found)
        found = [op.joined(*pair) for pair in zip(found, zeros, strict=True)]
    return [*found, count]


@formula("NonMaxSuppressionV5")
def cut_to_those_found(op: Spelling, *inputs: Edge) -> list[Edge]:
    if _flag(op, "pad_to_max_output_size"):
        raise UnspeltError
    return _cut_to_those_found(op, op.node.op, *inputs)

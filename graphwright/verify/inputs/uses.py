"""Chooses how to make a tensor from what the graph goes on to do with it."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from graphwright.analysis.dataflow import ARITHMETIC_OPS, FlatEdge, FlatGraph, NodePath
from graphwright.analysis.ops import (
    COMPARING_OPS,
    GATHER_OPS,
    PASSING_OPS,
    RESHAPING_OPS,
    is_random,
    with_functions,
)
from graphwright.graph.calls import reachable_functions
from graphwright.graph.dtypes import STRING, Array, DType
from graphwright.graph.interface import assets
from graphwright.graph.node import Node
from graphwright.graph.variables import VARIABLE_OPS
from graphwright.verify.inputs.features import PARSING_OPS, parsed_features
from graphwright.verify.inputs.makers import Between, Fixed, Floats, Indices, Integers, Maker
from graphwright.verify.inputs.strings import (
    Base64,
    Feature,
    Image,
    Numbers,
    Raw,
    SerialisedExample,
    Strings,
    Wav,
    Words,
)
from graphwright.verify.runnable.draft import Draft

_MOVING_OPS = (
    RESHAPING_OPS
    | PASSING_OPS
    | {"Cast", "StridedSlice", "Slice", "Transpose", "Unpack", "Tile", "Pad", "Unique"}
)
_JOINING_OPS = frozenset({"Pack", "ConcatV2", "Merge", "Split", "IdentityN"})
_MASK_OPS = COMPARING_OPS | {"Floor"}
_IMAGE_OPS = frozenset({"DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeImage", "DecodeBmp"})
_IMAGE_SIZES = (64, 224, 28, 32, 96, 128, 256, 299)
_MAX_WORDS = 2000
_MAX_FAVOURED = 1000


class InputUses:
    """`other` is the output, whose tables show which rows are worth looking up."""

    def __init__(self, draft: Draft, other: FlatGraph) -> None:
        self.draft, self.flat, self.other = draft, draft.flat, other

    @cached_property
    def _ops(self) -> set[str]:
        nodes = self.draft.cone.nodes.values()
        return {node.op for _, node in with_functions(self.draft.graph, nodes)}

    def makers(self, value: FlatEdge, dtype: DType) -> list[Maker]:
        """For numbers and strings, the likeliest first."""
        if dtype.kind == "string":
            return list(self._strings(value))
        makers: list[Maker] = [*self._indices(value, dtype)]
        if dtype.kind != "int":
            loops = not self._ops.isdisjoint({"LoopCond", "While", "StatelessWhile"})
            return [*makers, Floats(dtype, loops)]
        return [
            *makers,
            Integers(dtype),
            Between(1, 8, True),
            Fixed(np.ones(())),
            Fixed(np.zeros(())),
        ]

    def is_rate(self, value: FlatEdge) -> bool:
        """Whether it may be a dropout's rate or keep probability."""

        def passes(node: Node, _: int) -> bool:
            return node.op in _MOVING_OPS | ARITHMETIC_OPS | {"Merge", "SelectV2", "Select"}

        if not any(map(is_random, self._ops)):
            return False
        for site, _ in self.flat.after(value, passes):
            node = self.flat.nodes[site]
            if any(each.op in _MASK_OPS for each in self._with_callees(node)) and (
                node.op not in _MASK_OPS or self.flat.has_random_operand(site)
            ):
                return True
        return False

    def _with_callees(self, node: Node) -> list[Node]:
        functions = reachable_functions(self.draft.graph, [node], gradients=False)
        return [node, *(each for body in functions.values() for each in body)]

    def _indices(self, value: FlatEdge, dtype: DType) -> Iterator[Indices]:
        def passes(node: Node, position: int) -> bool:
            return node.op in _JOINING_OPS or (position == 0 and node.op in _MOVING_OPS)

        limits, favoured = [], list[int]()
        for site, position in self.flat.after(value, passes):
            node, inputs = self.flat.nodes[site], self.flat.inputs[site]
            if node.op == "OneHot" and position == 0:
                limits += _integers(self.flat.origin(inputs[1]))
            elif node.op in GATHER_OPS and position == 1:
                table = self.flat.origin(inputs[0])
                axis = _integers(self.flat.origin(inputs[2])) if node.op == "GatherV2" else [0]
                if axis and -len(shape := shape_of(table)) <= axis[0] < len(shape):
                    limits.append(shape[axis[0]])
                    favoured += self._changed_rows(site, table) if axis == [0] else []
        if limits and min(limits) > 0 and dtype.kind != "complex":
            greatest = np.iinfo(dtype.numpy).max if dtype.numpy.kind in "iu" else 1 << 24
            limit = min(*limits, greatest + 1)
            yield Indices(limit, tuple(row for row in favoured if row < limit))

    def _changed_rows(self, site: NodePath, table: Node) -> list[int]:
        """Random indices would seldom meet one wrong row in a large table."""
        if table.op != "Const" or not self.other.inputs.get(site):
            return []
        twin = self.other.origin(self.other.inputs[site][0])
        if twin.op != "Const" or twin.same_bytes(table):
            return []
        ours, theirs = table.get_tensor(), twin.get_tensor()
        if ours.shape != theirs.shape or not ours.size or ours.same_value(theirs):
            return []
        unequal = (ours.array() != theirs.array()).reshape(ours.shape[0], -1).any(axis=1)
        return list(map(int, np.flatnonzero(unequal)[:_MAX_FAVOURED]))

    def _strings(self, value: FlatEdge) -> Iterator[Strings]:
        def passes(node: Node, _: int) -> bool:
            outputs = self.flat.graph.main.outputs(node) or ()
            carries = any(each.dtype.kind in ("string", "opaque") for each in outputs)
            return node.op not in PARSING_OPS and (
                carries
                or node.op.startswith("TensorArray")
                or (node.op in ("Enter", "Switch", "Merge", "Identity"))
            )

        sites = list(dict.fromkeys(site for site, _ in self.flat.after(value, passes)))
        nodes = [each for site in sites for each in self._with_callees(self.flat.nodes[site])]
        for site in sites:
            if self.flat.nodes[site].op in PARSING_OPS:
                yield from self._examples(site)
        decoded = [maker for node in nodes for maker in self._decoded_by(node, sites)]
        if any(node.op == "DecodeBase64" for node in nodes):
            yield from map(Base64, [*decoded, Words()])
        yield from dict.fromkeys(decoded)
        splits = any(node.op.startswith("StringSplit") for node in nodes)
        yield Words(self._vocabulary, 5 if splits else 1)

    def _decoded_by(self, node: Node, sites: list[NodePath]) -> Iterator[Strings]:
        if node.op == "DecodeWav":
            samples = node.get_int("desired_samples")
            yield Wav(samples if 0 < samples < 1 << 22 else 16000)
        elif node.op in _IMAGE_OPS:
            channels = node.get_int("channels") or 3
            for dims in self._later_shapes(node, sites):
                if len(sides := [size for size in dims if size > 4]) == 2:
                    yield Image(node.op, sides[0], sides[1], dims[-1] if 0 < dims[-1] < 5 else 1)
            yield from (Image(node.op, size, size, channels) for size in _IMAGE_SIZES)
        elif node.op in ("DecodeRaw", "DecodePaddedRaw"):
            counts = [abs(math.prod(dims)) for dims in self._later_shapes(node, sites)]
            yield from (Raw(node.get_type("out_type"), count) for count in [*counts, 16])
        elif node.op == "DecodeCSV":
            columns = max(
                [len(node.get_list("OUT_TYPE", "type")) - 1, *node.get_list("select_cols", "i")]
            )
            yield Numbers(columns + 1, node.attr("field_delim").s)
        elif node.op == "StringToNumber":
            yield Numbers()

    def _later_shapes(self, decoder: Node, sites: list[NodePath]) -> list[list[int]]:
        """The first constant shapes that a decoder's result is given."""
        starts = [site for site in sites if self.flat.nodes[site] is decoder]
        later = (
            site
            for start in starts
            for site, _ in self.flat.after(FlatEdge(start), lambda *_: True)
        )
        reshapes = (site for site in later if self.flat.nodes[site].op == "Reshape")
        found = (_integers(self.flat.origin(self.flat.inputs[site][1])) for site in reshapes)
        return [dims for dims in islice(found, 3) if dims and abs(math.prod(dims)) < 1 << 24]

    def _examples(self, site: NodePath) -> Iterator[SerialisedExample]:
        def constant(position: int) -> Array:
            node = self.flat.origin(self.flat.inputs[site][position])
            return node.get_tensor().array() if node.op == "Const" else np.empty(0, object)

        parsed = parsed_features(self.flat.nodes[site], constant)
        choices = [self.makers(FlatEdge(site, each.port), each.dtype) for each in parsed]
        for variant in range(max(map(len, choices), default=1)):
            yield SerialisedExample(
                tuple(
                    Feature(
                        each.key,
                        each.dtype,
                        each.size,
                        makers[variant % len(makers)],
                        each.is_sequence,
                    )
                    for each, makers in zip(parsed, choices, strict=True)
                )
            )

    @cached_property
    def _vocabulary(self) -> tuple[bytes, ...]:
        """The strings that the model holds in constants and in assets."""
        words: list[bytes] = []
        model, graph = self.draft.original
        for _, node in with_functions(self.draft.graph, self.draft.cone.everything.values()):
            if node.op == "Const" and node.get_type("dtype") is STRING:
                tensor = node.get_tensor()
                words += list(next(tensor.blocks())[:_MAX_WORDS]) if tensor.size > 1 else []
        for held in self.draft.held.values():  # The keys of a table that a checkpoint fills.
            if held.dtype == object and held.ndim:  # A dense table repeats its empty key.
                words += islice(dict.fromkeys(held.flat), _MAX_WORDS)
        for name in assets(graph).values():
            if file := model.files.get(f"assets/{name}"):
                lines = file.read(0, 1 << 16).splitlines()[:_MAX_WORDS]
                words += [line.partition(b"\t")[0] for line in lines]
        return tuple(dict.fromkeys(filter(None, words)))


def _integers(node: Node) -> list[int]:
    tensor = node.get_tensor() if node.op == "Const" else None
    is_short = tensor is not None and tensor.dtype.kind == "int" and tensor.size <= 8
    return list(map(int, tensor.array().flat)) if tensor and is_short else []


def shape_of(node: Node) -> tuple[int, ...]:
    if node.op == "Const":
        return node.get_tensor().shape
    return (node.get_shape("shape") or ()) if node.op in VARIABLE_OPS else ()

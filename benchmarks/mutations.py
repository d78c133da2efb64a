"""Seeded damage to real models, kept only where plain TensorFlow shows that the outputs change."""

import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.corpus import Listed
from graphwright.analysis.ops import with_functions
from graphwright.formats.files import ModelFiles
from graphwright.formats.read import read_model
from graphwright.formats.write import write_model
from graphwright.graph.body import Body
from graphwright.graph.dtypes import DTYPES, Array
from graphwright.graph.interface import Claim
from graphwright.graph.model import Model
from graphwright.graph.node import Node
from graphwright.graph.tensor import Tensor
from graphwright.graph.walks import upstream
from graphwright.passes.sequence import apply_rewrites
from graphwright.rewrites.freeze import Freeze

# A change counts if it moves an output by this much of the output's largest element.
VISIBLE = 1e-3
_TRIES = 4
_ORDERED_OPS = frozenset({"Sub", "RealDiv", "Pow", "MatMul", "ConcatV2", "Pack", "Less", "Greater"})
_ACTIVATIONS = {
    "Relu": "Elu",
    "Relu6": "Relu",
    "Elu": "Relu",
    "Tanh": "Softsign",
    "Sigmoid": "Tanh",
}


@dataclass(frozen=True)
class Mutant:
    kind: str
    node: str
    source: Model
    output: Model
    claims: list[Claim]


def _weight(body: Body, node: Node, generator: Generator) -> Node | None:
    """One element alone is moved, by the size of the tensor's largest."""
    if node.op != "Const" or node.get_type("dtype").kind != "float":
        return None
    tensor = node.get_tensor()
    if not tensor.size:
        return None
    values = tensor.array().copy().reshape(-1)
    values[generator.integers(tensor.size)] += abs(values).max() or 1
    return node.changed(tensor=Tensor.of(values.reshape(tensor.shape), tensor.dtype))


def _operands(body: Body, node: Node, generator: Generator) -> Node | None:
    edges = body.data(node)
    if node.op not in _ORDERED_OPS or len(edges) < 2 or edges[0] == edges[1]:
        return None
    return node.changed(inputs=[node.inputs[1], node.inputs[0], *node.inputs[2:]])


def _port(body: Body, node: Node, generator: Generator) -> Node | None:
    edges = body.edges(node)
    for position, edge in enumerate(body.data(node)):
        outputs = body.outputs(body[edge.node]) if edge.node in body else None
        for port, output in enumerate(outputs or ()):
            if port != edge.port and output.dtype is body.dtype(edge):
                edges[position] = edge._replace(port=port)
                return node.changed(inputs=body.spell_all(edges))
    return None


def _activation(body: Body, node: Node, generator: Generator) -> Node | None:
    # In a function, readers name an op's output, and these ops' outputs have different names.
    is_renamed = body.name is not None and node.op in ("Tanh", "Sigmoid")
    return (
        node.changed(op=_ACTIVATIONS[node.op])
        if node.op in _ACTIVATIONS and not is_renamed
        else None
    )


_DAMAGE: dict[str, Callable[[Body, Node, Generator], Node | None]] = {
    "weight": _weight,
    "operands": _operands,
    "port": _port,
    "activation": _activation,
}
KINDS = (*_DAMAGE, "frozen value")


def mutants(
    listed: Listed, scratch: Path, kinds: tuple[str, ...] = KINDS, seed: int = 0
) -> Iterator[Mutant]:
    """At most one of each kind. A model with no one answer to compare with has none."""
    source = listed.read()
    expected = _outputs(listed, source)
    if expected is None or listed.entry.get("repeatable") is False:
        return
    for kind in kinds:
        generator = np.random.default_rng([seed, zlib.crc32(f"{listed.name} {kind}".encode())])
        damage = (
            _damaged(listed, source, kind, generator)
            if kind in _DAMAGE
            else _misfrozen(listed, source)
        )
        for _, (name, model, claims) in zip(range(_TRIES), damage, strict=False):
            output = _written(model, Path(tempfile.mkdtemp(dir=scratch)))
            actual = _outputs(listed, output, frozenset(claims[0].intent.frozen))
            if actual is None or not all(map(_is_close, expected, actual)):
                yield Mutant(kind, name, source, output, claims)
                break


def _damaged(
    listed: Listed, source: Model, kind: str, generator: Generator
) -> Iterator[tuple[str, Model, list[Claim]]]:
    graph, claims = source.graphs[0], listed.claims(source)
    fed = {name.partition(":")[0] for name in listed.entry["feed"]}
    needed = upstream(graph.main, claims[0].interface.outputs, fed).values()
    nodes = list(with_functions(graph, [node for node in needed if node.name not in fed]))
    for index in generator.permutation(len(nodes)):
        body, node = nodes[index]
        if changed := _DAMAGE[kind](body, node, generator):
            model = source.copy()
            model.original = None
            model.graphs[0].body(body.name).store(node.name, changed)
            model.graphs[0].library_changed = body.name is not None
            yield node.name, model, claims


def _misfrozen(listed: Listed, source: Model) -> Iterator[tuple[str, Model, list[Claim]]]:
    """The claim has the manifest's value for a flag, and the output has another."""
    for name, feed in listed.entry["feed"].items():
        if "value" in feed and not np.ndim(feed["value"]) and not feed["shape"]:
            wrong = not feed["value"] if feed["dtype"] == "bool" else feed["value"] / 2
            freeze = Freeze.from_flags([f"{name}={wrong}"])
            done = apply_rewrites(source, [freeze], listed.entry["outputs"])
            done.claims[0].intent.frozen[name] = Tensor.of(feed["value"], DTYPES[feed["dtype"]])
            yield name, done.model, done.claims


def _written(model: Model, folder: Path) -> Model:
    name = {"saved_model": "saved_model.pb", "metagraph": "model.meta"}.get(
        model.container, "model.pb"
    )
    written = write_model(model, name, folder)
    side = {path: file.path for path, file in written.items() if path != name}
    return read_model(ModelFiles(written[name].path, name, side))


def _outputs(
    listed: Listed, model: Model, without: frozenset[str] = frozenset()
) -> list[Array] | None:
    import tensorflow as tf

    try:
        return listed.run(model, without)
    except (tf.errors.OpError, ValueError):
        return None


def _is_close(expected: Array, actual: Array) -> bool:
    if expected.shape != actual.shape or expected.dtype.kind in "OSbiu" or expected.dtype.names:
        return np.array_equal(expected, actual)
    ours, theirs = expected.astype(np.float64), actual.astype(np.float64)
    scale = np.nan_to_num(abs(ours)).max(initial=0)
    return np.allclose(theirs, ours, rtol=0, atol=VISIBLE * scale, equal_nan=True)

"""A graph's variables, and where its checkpoint keeps each one."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from graphwright.errors import ModelError
from graphwright.graph.body import producer
from graphwright.graph.calls import CallFrame
from graphwright.graph.dtypes import Array
from graphwright.graph.model import OWN_NAME, Graph, Model
from graphwright.graph.node import Edge, Node
from graphwright.graph.objects import Objects
from graphwright.graph.traits import Trait

SAVED_MODEL_CHECKPOINT = "variables/variables"
OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


@dataclass(frozen=True)
class Stored:
    """A checkpoint's key, and for a partitioned variable its slice, such as `4 6 0,2:-`."""

    key: str
    slice_spec: str = ""

    def select(self, whole: Array) -> Array:
        if not self.slice_spec:
            return whole
        extents = [each.split(",") for each in self.slice_spec.split()[-1].split(":")]
        return whole[
            tuple(
                slice(None) if e == ["-"] else slice(int(e[0]), int(e[0]) + int(e[1]))
                for e in extents
            )
        ]


def checkpoint_files(model: Model) -> list[str]:
    """The keys of `Model.files` that make up the checkpoint."""
    return [
        key
        for key in model.files
        for prefix in (SAVED_MODEL_CHECKPOINT, OWN_NAME)
        if key in (prefix, f"{prefix}.index") or key.startswith(f"{prefix}.data-")
    ]


def checkpoint_prefix(model: Model) -> Path | None:
    """What to give TensorFlow's checkpoint reader, or None where the model has no checkpoint."""
    for key in (f"{SAVED_MODEL_CHECKPOINT}.index", f"{OWN_NAME}.index", OWN_NAME):
        if key in model.files and (path := model.files[key].path):
            return path.absolute().with_name(path.name.removesuffix(".index"))
    return None


def stored_variables(graph: Graph) -> dict[str, Stored]:
    """Where the checkpoint has each variable, found by reading the graph, never by running it.

    With no saver, TensorFlow's own default applies: the key is the variable's name. A Keras 3 model
    that was saved without `export` has a saver that fills copies, so the object graph counts too.
    """
    main, objects = graph.main, Objects.of(graph)
    variables = {node.name for node in main if node.op in Trait.VARIABLE}
    keys, nodes = objects.variable_keys(), objects.main_nodes(graph)
    found = {} if graph.saver or objects.paths else {name: Stored(name) for name in variables}
    found |= {nodes[at]: Stored(key) for at, key in keys.items() if at in nodes}
    found |= {name: stored[0] for name, stored in restored_state(graph).items()}
    return {name: stored for name, stored in found.items() if name in variables}


def restored_state(graph: Graph) -> dict[str, list[Stored]]:
    """What the saver restores: a variable's value, or a table's keys and values."""
    saver, found = graph.saver, {}
    for scope, node in CallFrame(graph.main).walk(
        [producer(saver.restore_op_name)] if saver else []
    ):
        if node.op in Trait.ASSIGN or node.op in Trait.IMPORT_TABLE:
            holder, *values = (scope.origin(edge) for edge in scope.body.data(node))
            stored = [value and _restored(*value) for value in values]
            if holder and holder[0].caller is None and stored and all(stored):
                found[holder[1].name] = list(filter(None, stored))
    return found


def _restored(scope: CallFrame, node: Node, port: int) -> Stored | None:
    if node.op not in Trait.RESTORE:
        return None
    texts = [_string_at(scope, edge, port) for edge in scope.body.data(node)[1:3]]
    return None if None in texts else Stored(*texts)  # type: ignore[arg-type]


def _string_at(scope: CallFrame, edge: Edge, index: int) -> str | None:
    origin = scope.origin(edge)
    if origin is None or origin[1].op != "Const":
        return None
    values = _elements(origin[1])
    if index >= len(values):
        raise ModelError(f"node {origin[1].name!r} names too few tensors to restore")
    return str(values[index].decode(errors="replace"))


@lru_cache(maxsize=2)
def _elements(constant: Node) -> Array:
    """One constant holds the keys of all the variables, and another their slices."""
    return constant.get_tensor().array().reshape(-1)

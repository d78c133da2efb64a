"""A graph's variables, and where its checkpoint keeps each one."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from graphwright.errors import ModelError
from graphwright.graph.body import producer
from graphwright.graph.calls import Scope
from graphwright.graph.dtypes import Array
from graphwright.graph.model import OWN_NAME, Graph, Model
from graphwright.graph.node import Edge, Node

VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp"})
ASSIGN_OPS = frozenset({"Assign", "AssignVariableOp"})
SAVED_MODEL_CHECKPOINT = "variables/variables"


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
    """What the saver would restore into each variable, found by reading its ops, never by running.

    With no saver, TensorFlow's own default applies: the key is the variable's name.
    """
    saver = graph.saver
    if saver is None:
        return {node.name: Stored(node.name) for node in graph.main if node.op in VARIABLE_OPS}
    found = {}
    for scope, node in Scope(graph.main).walk([producer(saver.restore_op_name)]):
        if node.op in ASSIGN_OPS:
            variable, value = (scope.origin(edge) for edge in scope.body.data(node)[:2])
            if variable and value and variable[1].op in VARIABLE_OPS and (at := _restored(*value)):
                found[variable[1].name] = at
    return found


def _restored(scope: Scope, node: Node, port: int) -> Stored | None:
    if node.op not in ("Restore", "RestoreSlice", "RestoreV2"):
        return None
    texts = [_string_at(scope, edge, port) for edge in scope.body.data(node)[1:3]]
    return None if None in texts else Stored(*texts)  # type: ignore[arg-type]


def _string_at(scope: Scope, edge: Edge, index: int) -> str | None:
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

"""Checks each name by which a model refers to a function, a node or a checkpoint's tensor."""

from collections.abc import Iterator

from graphwright.formats.bundle import checkpoint_keys
from graphwright.graph.body import producer
from graphwright.graph.calls import gradient_pairs, registered_gradients
from graphwright.graph.interface import assets
from graphwright.graph.model import Graph, Model
from graphwright.graph.objects import Objects
from graphwright.graph.ports import tensor_names
from graphwright.graph.schema import op_definition
from graphwright.graph.variables import OBJECT_GRAPH_KEY, checkpoint_files, restored_state
from graphwright.passes.collections import collected_nodes
from graphwright.passes.endpoints.removal import references


def broken_references(model: Model, graph: Graph, *, objects: bool) -> Iterator[str]:
    """Without `objects`, the graph's `outside_calls` are checked in place of the object graph."""
    functions = [("a registered gradient", name) for name in registered_gradients(graph).values()]
    functions += [("the gradient table", name) for pair in gradient_pairs(graph) for name in pair]
    functions += [("the object graph", call.function) for call in graph.outside_calls.values()]
    for holder, name in functions:
        if name not in graph.functions and op_definition(name) is None:
            yield f"{holder} names the function {name!r}, which is not in the library"
    for holder, name in _named_nodes(graph):
        if producer(name) not in graph.main:
            yield f"{holder} names the node {producer(name)!r}, which is not in the graph"
    keys = set(checkpoint_keys(model))
    has_values = bool(keys) or not checkpoint_files(model)  # The oldest format lists no keys.
    for name, stored in restored_state(graph).items() if has_values else ():
        for key in (each.key for each in stored if each.key not in keys):
            yield f"the saver restores {name!r} from {key!r}, which is not in the checkpoint"
    if objects:
        yield from (f"the object graph {each}" for each in _object_faults(graph, keys))


def _named_nodes(graph: Graph) -> Iterator[tuple[str, str]]:
    for key, signature in graph.signatures.items():
        for name in tensor_names([*signature.inputs.values(), *signature.outputs.values()]):
            yield f"the signature {key!r}", name
    if saver := graph.saver:
        for name in (saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name):
            yield "the saver", name
    yield from (("an asset", name) for name in assets(graph))
    yield from ((f"the collection {key!r}", name) for key, name in collected_nodes(graph))
    for call in graph.outside_calls.values():
        yield from (("the object graph", each) for each in call.captures if isinstance(each, str))


def _object_faults(graph: Graph, keys: set[str]) -> Iterator[str]:
    objects = Objects.of(graph)
    nodes, traces = objects.message.nodes, objects.message.concrete_functions
    ids = [getattr(*each) for node in nodes for each in references(node)]
    ids += [at for trace in traces for at in objects.bound(trace)]
    if any(not 0 <= at < len(nodes) for at in ids):
        yield "refers to an object that it does not have"
        return
    called = [*traces, *(node.captured_tensor.concrete_function for node in nodes)]
    called += [node.bare_concrete_function.concrete_function_name for node in nodes]
    called += [name for node in nodes for name in node.function.concrete_functions]
    for name in (name for name in called if name and name not in graph.functions):
        yield f"names the function {name!r}, which is not in the library"
    for _, node in objects.of_kind("constant"):
        if (found := graph.main.nodes.get(name := node.constant.operation)) is None:
            yield f"names the node {name!r}, which is not in the graph"
        elif found.op != "Const":
            yield f"takes the {found.op} {name!r} for a constant"
    for key in (OBJECT_GRAPH_KEY, *objects.variable_keys().values()) if nodes else ():
        if key not in keys:
            yield f"restores {key!r}, which is not in the checkpoint"

"""Decides whether a real loader may be given a model: it must touch only the model's own files."""

from collections.abc import Collection, Iterator

from graphwright.analysis.ops import is_pure, unsafe_ops
from graphwright.graph.body import Body, producer
from graphwright.graph.calls import CallFrame, bindings, callees_first
from graphwright.graph.interface import assets, init_ops
from graphwright.graph.model import Graph
from graphwright.graph.node import Node
from graphwright.graph.objects import Objects
from graphwright.graph.ports import signature_tensors
from graphwright.graph.schema import op_definition
from graphwright.graph.traits import Trait
from graphwright.graph.walks import upstream
from graphwright.passes.collections import collected_nodes
from graphwright.programs.safety import source_of, unsafe_nodes

# Savers and training graphs have these. They build a name or a message, and write nothing.
_ONLY_FORMATTING = ("ShardedFilename", "ShardedFilespec", "Summary", "SummaryV2")
# What `tf.saved_model.load` initialises in a TF1 model that has no main op.
_INITIALISED_COLLECTIONS = ("table_initializer", "local_variables")


def loading_hazards(graph: Graph) -> tuple[str | None, str | None]:
    """What the session loader, and `tf.saved_model.load`, would run or read that they must not.

    Each is the end of a sentence.
    """
    shared = next(_hazards(graph), None)
    return shared, shared or next(_hazards_of_traces(graph), None)


def has_safe_signatures(graph: Graph) -> bool:
    """Verification can cut an unsafe op off, but a loaded signature runs all that it needs."""
    return not any(
        unsafe_nodes(graph, upstream(graph.main, signature_tensors(graph, "outputs")).values())
    )


def _hazards(graph: Graph) -> Iterator[str]:
    for each in graph.part("asset_file_def").asset_file_def:
        if each.filename.startswith("/") or ".." in each.filename.split("/"):
            yield f"would read {each.filename!r}, outside the model's folder"
    if len(callees_first(graph)) < len(graph.functions):
        yield "has a recursive function, which cannot be checked for unsafe ops"
    yield from _evaluated_on_import(graph)
    main, saver = CallFrame(graph.main), graph.saver
    if saver:
        restore = main.walk([producer(saver.restore_op_name)])
        yield from _run(graph, restore, checkpoint=[producer(saver.filename_tensor_name)])
    collected = [name for key, name in collected_nodes(graph) if key in _INITIALISED_COLLECTIONS]
    yield from _run(graph, main.walk(init_ops(graph) or collected), files=assets(graph))


def _hazards_of_traces(graph: Graph) -> Iterator[str]:
    objects = Objects.of(graph)
    files = [str(at) for at, _ in objects.of_kind("asset")]
    # The loader calls attributes by name, such as `_initialize`, and any trace can have any name.
    for trace in sorted(objects.message.concrete_functions):
        if trace in graph.functions:
            scope = _as_the_object_graph_calls(graph.functions[trace], objects.bound(trace))
            yield from _run(graph, scope.walk(scope.body.nodes), files=files)


def _evaluated_on_import(graph: Graph) -> Iterator[str]:
    """Shape inference computes constant expressions, wherever they lie."""
    for body in graph.bodies():
        for node in (node for node in body if not is_pure(node.op) and unsafe_ops(body, node)):
            definition = op_definition(node.op)
            if definition and not (definition.is_stateful or node.op.endswith(_ONLY_FORMATTING)):
                needed = upstream(body, node.inputs).values()
                is_constant = all(is_pure(n.op) and n.op not in Trait.PLACEHOLDER for n in needed)
                if is_constant and body.readers(node.name):
                    yield f"may run the op {node.op} (node {node.name!r}) as it imports the graph"


def _as_the_object_graph_calls(function: Body, bound: list[int]) -> CallFrame:
    """Each bound object becomes a placeholder that is named by its id."""
    caller = Body(function.functions)
    names = [*["given"] * (len(function.arguments) - len(bound)), *map(str, bound)]
    for name in names:
        caller.store(name, Node.build(name, "Placeholder"))
    return CallFrame(function, CallFrame(caller), Node.build("call", "PartitionedCall", names))


def _run(
    graph: Graph,
    nodes: Iterator[tuple[CallFrame, Node]],
    *,
    files: Collection[str] = (),
    checkpoint: Collection[str] = (),
) -> Iterator[str]:
    """`files` and `checkpoint` are the nodes that the loader feeds with the model's own paths."""
    for scope, node in nodes:
        body, data = scope.body, scope.body.data(node)
        if node.op in Trait.CALL and bindings(body, node):
            continue  # The walk goes into it.
        if node.op in Trait.RESTORE and data and source_of(scope, data[0]) in checkpoint:
            continue
        if node.op in Trait.FILE_TABLE and data and source_of(scope, data[-1]) in files:
            continue
        for _, culprit, op in unsafe_nodes(graph, [node]):
            yield f"may run the op {op} (node {culprit.name!r}), which may touch other files"

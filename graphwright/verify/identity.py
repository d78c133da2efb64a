"""Shows that two graphs compute the same without running them, by comparing what was read."""

from collections.abc import Iterable, Iterator

from graphwright.analysis.cone import Cone, cone_of, initialiser
from graphwright.errors import ModelError
from graphwright.graph.body import Body, producer
from graphwright.graph.calls import gradient_pairs, may_call, reachable_functions
from graphwright.graph.interface import assets, init_ops
from graphwright.graph.model import Graph, Model, Side
from graphwright.graph.node import Node
from graphwright.graph.ports import signature_tensors
from graphwright.graph.schema import Message, op_definition, serialise
from graphwright.graph.traits import Trait
from graphwright.graph.variables import checkpoint_files, stored_variables
from graphwright.graph.walks import downstream, upstream
from graphwright.verify.entries import EntryPoint, Link


def changed_outputs(source: Side, entry: EntryPoint, changed: Iterable[str]) -> list[Link]:
    """The entry's outputs that depend on these nodes, or that are not the same tensors."""
    if any(link.source != link.output for link in entry.inputs):
        return list(entry.outputs)
    tainted = downstream(source.graph.main, changed)
    return [
        link for link in entry.outputs if link.source.node in tainted or link.source != link.output
    ]


def changed_nodes(
    source: Side, output: Side, entry: EntryPoint, frozen: Iterable[str]
) -> list[str]:
    """The nodes that the source's outputs need, and that are gone or changed in the output."""
    main = source.graph.main
    fed = {link.source.node for link in entry.inputs if link.source.node in main}
    stop = {name for name in fed if len(main.outputs(main[name]) or ()) == 1}
    cone = cone_of(source, (link.source.node for link in entry.outputs), stop)
    comparison = _Comparison(source, output)
    changed = comparison.changed(cone.nodes.values())
    changed += [name for name in map(producer, frozen) if name in cone.nodes]
    changed += comparison.changed_assets(cone.nodes)
    if (cone.holders or cone.setup) and not comparison.same_state(cone, stop):
        # A table that lies in a function has no node here to start from.
        outside = cone.nodes.keys() >= {node.name for node in cone.holders} and cone.holders
        changed += [node.name for node in outside or cone.nodes.values()]
    return changed


def same_functions(source: Side, output: Side, node: Node) -> bool:
    """Whether all that a node of the source calls is the same in the output."""
    return _Comparison(source, output).same_calls(node)


def same_node(body: Body, node: Node, other_body: Body, other: Node | None) -> bool:
    """Whether they mean the same, whatever their encodings, devices and colocations."""
    if other is None or node.op != other.op:
        return False
    if node.raw == other.raw and node.same_payload(other):
        return True
    if body.data(node) != other_body.data(other):
        return False
    if set(body.controls(node)) != set(other_body.controls(other)):
        return False
    before, after = _attrs(node), _attrs(other)
    if "_output_shapes" not in after:  # Dropping them is harmless. Wrong ones stop an import.
        before.pop("_output_shapes", None)
    return before.keys() == after.keys() and all(
        _same_tensor(node, other, key)
        if before[key].HasField("tensor")
        else serialise(before[key]) == serialise(after[key])
        for key in before
    )


def _attrs(node: Node) -> dict[str, Message]:
    definition = op_definition(node.op)
    declared = definition.attr if definition else ()
    attrs = {attr.name: attr.default_value for attr in declared if attr.HasField("default_value")}
    attrs.update(node.message().attr)
    attrs.pop("_class", None)
    return attrs


def _same_tensor(node: Node, other: Node, key: str) -> bool:
    if serialise(node.attr(key)) == serialise(other.attr(key)) and node.same_payload(other):
        return True
    try:
        return node.get_tensor(key).same_value(other.get_tensor(key))
    except ModelError:
        return False


def _same_files(source: Model, output: Model, before: list[str], after: list[str]) -> bool:
    return len(before) == len(after) and all(
        a in source.files and b in output.files and source.files[a].same_bytes(output.files[b])
        for a, b in zip(sorted(before), sorted(after), strict=True)
    )


class _Comparison:
    def __init__(self, source: Side, output: Side) -> None:
        self.source, self.output = source, output
        self._functions: dict[str, bool] = {}

    def changed(self, nodes: Iterable[Node]) -> list[str]:
        before, after = self.source.graph, self.output.graph
        if before.producer != after.producer:  # It decides what some attrs mean.
            return [node.name for node in nodes]
        twins = after.main.nodes
        return [
            node.name
            for node in nodes
            if not (
                (twin := twins.get(node.name)) is node
                or same_node(before.main, node, after.main, twin)
            )
            or (may_call(node.op) and not self.same_calls(node))
        ]

    def same_calls(self, node: Node) -> bool:
        graph = self.source.graph
        if node.op in self.output.graph.functions and node.op not in graph.functions:
            return False
        functions = reachable_functions(graph, [node], gradients=False)
        inner = (each for body in functions.values() for each in body.nodes.values())
        if any(each.op == "SymbolicGradient" for each in (node, *inner)):
            if gradient_pairs(graph) != gradient_pairs(self.output.graph):
                return False
            functions = reachable_functions(graph, [node])
        return all(map(self._same_function, functions))

    def _same_function(self, name: str) -> bool:
        if name not in self._functions:
            before, after = self.source.graph.functions[name], self.output.graph.functions.get(name)
            self._functions[name] = (
                after is not None
                and len(before) == len(after)
                and serialise(before.header) == serialise(after.header)
                and all(
                    same_node(before, node, after, after.nodes.get(node.name)) for node in before
                )
            )
        return self._functions[name]

    def changed_assets(self, nodes: dict[str, Node]) -> list[str]:
        after = assets(self.output.graph)
        return [
            name
            for name, file in assets(self.source.graph).items()
            if name in nodes and not self._same_asset(file, after.get(name))
        ]

    def _same_asset(self, before: str, after: str | None) -> bool:
        keys = [f"assets/{before}"]
        return before == after and _same_files(self.source.model, self.output.model, keys, keys)

    def same_state(self, cone: Cone, stop: set[str]) -> bool:
        """Whether tables and variables start with the same contents."""
        source, output = self.source, self.output
        if set(cone.setup) != set(cone_of(output, cone.nodes, stop).setup):
            return False
        starts = upstream(source.graph.main, [*cone.setup, *self._starts(cone)])
        if self.changed(starts.values()) or self.changed_assets(starts):
            return False
        if all(node.op in ("HashTable", "HashTableV2") for node in cone.holders):
            return True
        before, after = checkpoint_files(source.model), checkpoint_files(output.model)
        if before:
            stored, now_stored = stored_variables(source.graph), stored_variables(output.graph)
            if any(stored.get(v.name) != now_stored.get(v.name) for v in cone.variables):
                return False
        return _same_files(source.model, output.model, before, after)

    def _starts(self, cone: Cone) -> Iterator[str]:
        """Nodes that may give state its start, beyond the cone's own setup."""
        graph = self.source.graph
        restores = bool(checkpoint_files(self.source.model))
        stored = stored_variables(graph) if restores else {}
        for node in cone.holders:
            if node.op in Trait.VARIABLE:
                if node.name not in stored and (assign := initialiser(graph.main, node)):
                    yield assign.name
            elif node.op not in ("HashTable", "HashTableV2") or not cone.setup:
                yield from init_ops(graph)
                if restores and (saver := graph.saver):
                    yield producer(saver.restore_op_name)


def needs_loading(source: Side, output: Side, *, force: bool) -> bool:
    """Not if only encodings changed, nor if a signature runs a bare op meant for a converter."""
    if output.model.container != "saved_model" or _serves_an_unknown_op(output.graph):
        return False
    if force or source.model.container != "saved_model":
        return True
    return not (
        _same_graph(source.graph, output.graph) and _same_loaded_files(source.model, output.model)
    )


def _serves_an_unknown_op(graph: Graph) -> bool:
    nodes = list(upstream(graph.main, signature_tensors(graph, "outputs")).values())
    nodes += [node for body in reachable_functions(graph, nodes).values() for node in body]
    return any(op_definition(op) is None for op in {n.op for n in nodes} - graph.functions.keys())


def _same_graph(before: Graph, after: Graph) -> bool:
    def outline(graph: Graph) -> object:
        headers = [serialise(function.header) for function in graph.functions.values()]
        return graph.parts, graph.gradients, graph.producer, headers

    return outline(before) == outline(after) and all(
        len(body) == len(twin)
        and all(
            (other := twin.nodes.get(node.name)) is node
            or (other and same_node(body, node, twin, other) and _same_place(node, other))
            for node in body
        )
        for body, twin in zip(before.bodies(), after.bodies(), strict=True)
    )


def _same_place(node: Node, other: Node) -> bool:
    return (node.device, node.colocations()) == (other.device, other.colocations())


def _same_loaded_files(source: Model, output: Model) -> bool:
    """Of those that a loader opens."""
    keys = {
        key for key in (*source.files, *output.files) if key.startswith(("variables/", "assets/"))
    }
    return all(
        key in source.files
        and key in output.files
        and source.files[key].same_bytes(output.files[key])
        for key in keys
    )

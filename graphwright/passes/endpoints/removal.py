"""Takes objects and traces out of an object graph, and numbers the rest again."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from graphwright.graph.objects import Objects, is_public
from graphwright.graph.schema import Message
from graphwright.graph.walks import reach

_SEQUENCES = ("trackable_list_wrapper", "trackable_tuple_wrapper")


def remove_objects(
    message: Message, dead: Collection[int], traces: Collection[str], *, tidy: bool
) -> dict[int, int]:
    """Keep only `traces`, and no `dead` object. Returns the new id of each object that stays.

    `tidy` also removes the private objects that hold nothing any more, such as a Keras layer's.
    """
    objects, dead = Objects(message), set(dead)
    for at, node in enumerate(message.nodes):
        if (had := objects.traces(at)) and not any(trace in traces for trace in had):
            dead.add(at)
        _filter(node.function.concrete_functions, lambda trace: trace in traces)
    for trace in [trace for trace in message.concrete_functions if trace not in traces]:
        del message.concrete_functions[trace]
    useful = _holding_something(objects, dead) if tidy else range(len(message.nodes))
    for node in message.nodes:
        count = len(node.children)
        _filter(node.dependencies, lambda each: each.node_id not in dead)
        _filter(
            node.children,
            lambda each: (
                each.node_id not in dead and (each.node_id in useful or is_public(each.local_name))
            ),
        )
        _filter(
            node.slot_variables,
            lambda slot: dead.isdisjoint(
                (slot.original_variable_node_id, slot.slot_variable_node_id)
            ),
        )
        if len(node.children) < count and node.user_object.identifier in _SEQUENCES:
            for index, child in enumerate(node.children):  # A gap would load as None.
                child.local_name = str(index)
        if tidy and node.user_object.metadata:
            node.user_object.ClearField("metadata")
    return _renumber(message)


def _filter(items: Any, keep: Callable[[Any], bool]) -> None:
    for at in reversed(range(len(items))):
        if not keep(items[at]):
            del items[at]


def _holding_something(objects: Objects, dead: set[int]) -> set[int]:
    parents: dict[int, list[int]] = {}
    nodes = objects.message.nodes
    for at in range(len(nodes)):
        for child in objects.children(at).values():
            parents.setdefault(child, []).append(at)
    leaves = [at for at, node in enumerate(nodes) if not node.HasField("user_object")]
    return set(reach((at for at in leaves if at not in dead), lambda at: parents.get(at, [])))


def references(node: Message) -> Iterator[tuple[Message, str]]:
    """Each field of an object that holds another object's id."""
    yield from ((each, "node_id") for each in (*node.children, *node.dependencies))
    for slot in node.slot_variables:
        yield from ((slot, "original_variable_node_id"), (slot, "slot_variable_node_id"))
    for each in node.saveable_objects.values():
        yield from ((each, "save_function"), (each, "restore_function"))


def _renumber(message: Message) -> dict[int, int]:
    traces = message.concrete_functions.values()
    roots = [0, *(at for trace in traces for at in trace.bound_inputs)]
    kept = reach(roots, lambda at: [getattr(*each) for each in references(message.nodes[at])])
    ids = {old: new for new, old in enumerate(sorted(kept))}
    for at in reversed(range(len(message.nodes))):
        if at not in ids:
            del message.nodes[at]
    for node in message.nodes:
        for holder, field in references(node):
            setattr(holder, field, ids[getattr(holder, field)])
    for trace in traces:
        trace.bound_inputs[:] = [ids[at] for at in trace.bound_inputs]
    return ids

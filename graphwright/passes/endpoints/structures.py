"""The nested tuples, lists and dicts that a trace takes and returns, as StructuredValues."""

import re
from collections.abc import Iterator, Mapping, Sequence

from graphwright.errors import ModelError
from graphwright.graph.attrs import write_shape
from graphwright.graph.node import Edge
from graphwright.graph.ports import Port, signature_ports
from graphwright.graph.schema import Message, message_class


def dense_ports(signature: Message, side: str) -> dict[Edge, Port]:
    return {port.edge: port for port in signature_ports(signature, side) if port.part is None}


def _members(value: Message) -> list[Message]:
    kind = value.WhichOneof("kind")
    if kind == "dict_value":
        return [each for _, each in sorted(value.dict_value.fields.items())]
    if kind == "named_tuple_value":
        return [pair.value for pair in value.named_tuple_value.values]
    return list(getattr(value, kind).values) if kind in ("list_value", "tuple_value") else []


def _nested(value: Message) -> Iterator[Message]:
    """In the order of `tf.nest.flatten`."""
    yield value
    for member in _members(value):
        yield from _nested(member)


def constants_in(value: Message) -> list[bool]:
    """The Python flags that the trace was made for, such as `training`."""
    return [each.bool_value for each in _nested(value) if each.HasField("bool_value")]


def tensor_specs(value: Message) -> list[Message]:
    return [each.tensor_spec_value for each in _nested(value) if each.HasField("tensor_spec_value")]


def skeleton(value: Message) -> list[object]:
    """Equal for two values whose tensors are nested alike."""
    return [(each.WhichOneof("kind"), sorted(each.dict_value.fields)) for each in _nested(value)]


def follow(
    value: Message,
    edges: Sequence[Edge],
    before: Mapping[Edge, Port],
    after: Mapping[Edge, Port],
    added: Sequence[Port] = (),
) -> list[Edge]:
    """Change a structure of the tensors `edges` as its signature has changed.

    `before` and `after` go by the same edges, and a tensor that `after` lacks is taken out.
    `added` are appended to a call's arguments. Returns the new structure's tensors, in order.
    """
    specs = tensor_specs(value)
    if len(specs) != len(edges) or not before.keys() >= set(edges):
        raise ModelError("it has a sparse or ragged tensor, and its signature has changed")
    # While the structure is edited, each spec's name is its position in these lists.
    old = [*(before[edge] for edge in edges), *added]
    new = [*(after.get(edge) for edge in edges), *added]
    names = [*(spec.name for spec in specs), *(port.label for port in added)]
    for at, spec in enumerate(specs):
        spec.name = str(at)
    for at, each in enumerate(added, len(edges)):
        positional, keyword = value.tuple_value.values
        is_positional = bool(positional.tuple_value.values)
        fresh = (
            positional.tuple_value.values.add()
            if is_positional
            else keyword.dict_value.fields[each.key]
        )
        fresh.tensor_spec_value.name = str(at)
    _edit(value, old, new)
    order = []
    for spec in tensor_specs(value):
        if (port := new[at := int(spec.name)]) is None:
            raise ModelError("its signature has lost a tensor that it needs")
        spec.name, spec.dtype = port.key if names[at] == old[at].key else names[at], port.dtype
        if port.dims != old[at].dims or at >= len(edges):
            write_shape(spec.shape, port.dims)
        order.append(port.edge)
    return order


def _edit(value: Message, old: Sequence[Port], new: Sequence[Port | None]) -> None:
    def position(member: Message) -> int | None:
        return int(member.tensor_spec_value.name) if member.HasField("tensor_spec_value") else None

    kind = value.WhichOneof("kind")
    for member in _members(value):
        _edit(member, old, new)
    if kind in ("list_value", "tuple_value"):
        members = getattr(value, kind).values
        for index in reversed(range(len(members))):
            if (at := position(members[index])) is not None and new[at] is None:
                del members[index]
    elif kind == "dict_value":
        edited = message_class("DictValue")()
        for key, member in value.dict_value.fields.items():
            if (at := position(member)) is None:
                edited.fields[key].CopyFrom(member)
            elif port := new[at]:
                edited.fields[port.key if key == old[at].key else key].CopyFrom(member)
        value.dict_value.CopyFrom(edited)


def follow_parameters(
    spec: Message, gone: Sequence[int], renamed: Mapping[str, str | None], arguments: Message
) -> None:
    """Make a FunctionSpec fit a call's new `arguments`.

    `gone` are the positional arguments that went, and `renamed` the keywords' new names.
    """
    fields = {pair.key: pair.value for pair in spec.fullargspec.named_tuple_value.values}
    if not fields:
        return
    positional, keyword = arguments.tuple_value.values
    names, defaults = fields["args"].list_value.values, fields["defaults"].tuple_value.values
    own = int(spec.is_method or (bool(names) and names[0].string_value == "self"))
    for at in sorted((at + own for at in gone if at + own < len(names)), reverse=True):
        if (default := at - len(names) + len(defaults)) >= 0:
            del defaults[default]
        del names[at]
    if fields["varargs"].HasField("none_value"):
        for _ in positional.tuple_value.values[len(names) - own :]:
            names.add(string_value=f"input_{len(names)}")
            if defaults:
                defaults.add().none_value.SetInParent()
    if fields["varkw"].HasField("none_value"):
        only = fields["kwonlyargs"].list_value.values
        del only[:]
        keys = sorted(map(_as_parameter, keyword.dict_value.fields))
        only.extend(type(arguments)(string_value=key) for key in keys)
    given = fields["kwonlydefaults"].dict_value.fields
    for key in [key for key in given if renamed.get(key, key) != key]:
        if new_key := renamed[key]:
            given[new_key].CopyFrom(given[key])
        del given[key]
    if not spec.input_signature.HasField("none_value"):
        is_plain = not keyword.dict_value.fields
        spec.input_signature.CopyFrom(positional if is_plain else type(arguments)(none_value={}))


def _as_parameter(key: str) -> str:
    """The Python name under which the loader looks for a keyword such as `dense/Relu`."""
    name = re.sub(r"\W", "_", key)
    return name if name[:1].isalpha() else f"arg_{name}"

"""Renames inputs and outputs, in the signatures' keys and in the graph together."""

from collections import Counter
from collections.abc import Iterator, Mapping

from graphwright.analysis.ops import is_pure
from graphwright.errors import ModelError
from graphwright.graph.node import Edge, Node
from graphwright.graph.ports import DEFAULT_SIGNATURE, SIDES, Port, entry_points
from graphwright.graph.schema import Message
from graphwright.graph.traits import Trait
from graphwright.passes.renaming import take_over
from graphwright.passes.rewrite import Context
from graphwright.passes.signatures import edited_signatures, move_tensors
from graphwright.rewrites.interface.names import (
    NOT_A_PLACEHOLDER,
    named,
    ports,
)

# TensorFlow Serving finds the tensors of these methods by fixed keys.
_FIXED_KEY_METHODS = ("tensorflow/serving/classify", "tensorflow/serving/regress")
_REASON = "The recipe renames an input or an output."

Keys = dict[tuple[str, str], str]


def rename(context: Context, names: Mapping[str, str]) -> None:
    keys: Keys = {}
    nodes: dict[Edge, str] = {}
    for old, new in names.items():
        found = named(context, old)
        own = _keys(context, old, found)
        keys |= dict.fromkeys(own, new)
        for edge, name in _node_names(context, old, new, found, own):
            if nodes.setdefault(edge, name) != name:
                raise ModelError(f"rename: {str(edge)!r} cannot be {nodes[edge]!r} and {name!r}")
    _rename_keys(context, {key: new for key, new in keys.items() if key[1] != new})
    _rename_nodes(context, {edge: new for edge, new in nodes.items() if edge != Edge(new)})


def _keys(context: Context, old: str, found: list[Port]) -> set[tuple[str, str]]:
    keys = {(port.side, port.key) for port in found if port.key}
    uses = Counter((port.side, port.signature) for port in found if port.key and not port.part)
    if max(uses.values(), default=0) > 1:  # One tensor has several keys, and one name cannot do.
        keys = {(side, key) for side, key in keys if key == Edge.parse(old).node}
    signatures = entry_points(context.graph).items()
    fixed = {name for name, each in signatures if each.method_name in _FIXED_KEY_METHODS}
    for port in ports(context) if context.target != "graphdef" else ():
        if port.signature in fixed and (port.side, port.key) in keys:
            if port.key == old:
                raise ModelError(f"rename: the signature {port.signature!r} needs the key {old!r}")
            keys.remove((port.side, str(port.key)))
    return keys


def _node_names(
    context: Context, old: str, new: str, found: list[Port], keys: set[tuple[str, str]]
) -> Iterator[tuple[Edge, str]]:
    """A node takes the name if callers know it by its name, or if it is named after its key."""
    keyed = [each for each in ports(context) if each.part is None and (each.side, each.key) in keys]
    chosen = None
    if found and found[0].key != old:
        chosen = found[0].edge
    elif keyed and context.target == "graphdef":
        chosen = min(keyed, key=lambda port: port.signature != DEFAULT_SIGNATURE).edge
    if chosen:
        yield chosen, new
    for port in keyed:
        if port.edge != chosen:
            if port.edge == Edge(f"{port.signature}_{port.key}"):
                yield port.edge, f"{port.signature}_{new}"
            elif port.edge == Edge(str(port.key)) and not chosen:
                yield port.edge, new


def _rename_keys(context: Context, keys: Keys) -> None:
    for signature in edited_signatures(context.editor, _REASON):
        for side in SIDES:
            names = {old: new for (its_side, old), new in keys.items() if its_side == side}
            _rekey(getattr(signature, side), names)
            if side == "inputs":
                _rekey(signature.defaults, names)
    context.intent.renames.add_keys(keys)


def _rekey(entries: Message, names: Mapping[str, str]) -> None:
    moved = {key: entries[key].SerializeToString() for key in names if key in entries}
    for key in moved:
        del entries[key]
    for key, value in moved.items():
        if names[key] in entries:
            raise ModelError(f"rename: a signature would have the key {names[key]!r} twice")
        entries[names[key]].ParseFromString(value)


def _rename_nodes(context: Context, nodes: dict[Edge, str]) -> None:
    editor, main = context.editor, context.graph.main
    whole = {edge.node: new for edge, new in nodes.items() if _can_take_a_name(context, edge)}
    for port in ports(context):
        if port.side == "inputs" and port.edge in nodes and port.edge.node not in whole:
            raise ModelError(f"rename: {str(port.edge)!r} {NOT_A_PLACEHOLDER}")
    for new, count in Counter(nodes.values()).items():
        if count > 1 or (new in main and new not in whole):
            raise ModelError(f"rename: the graph would have two nodes called {new!r}")
    context.intent.renames.add_tensors({edge: Edge(new) for edge, new in nodes.items()})
    # Where names are swapped, the node that has one must give it up first.
    aside = {old: main.unique_name(f"{old}/renamed") for old in whole if old in nodes.values()}
    _move(context, aside)
    for edge, new in nodes.items():
        if edge.node not in whole:
            if (dtype := main.dtype(edge)) is None:
                raise ModelError(f"rename: {str(edge)!r} is not a tensor of a known type")
            identity = Node.build(new, "Identity", [str(edge)], {"T": dtype})
            editor.add(main, identity, _REASON, origins=[edge.node])
    move_tensors(editor, {e: Edge(new) for e, new in nodes.items() if e.node not in whole}, _REASON)
    _move(context, {aside.get(old, old): new for old, new in whole.items()})


def _can_take_a_name(context: Context, edge: Edge) -> bool:
    """A stateful node's name may be its key in a checkpoint, or in the session's resources."""
    main, node = context.graph.main, context.graph.main[edge.node]
    is_plain = is_pure(node.op) and len(main.outputs(node) or ()) == 1 and node.op != "Const"
    return node.op in Trait.PLACEHOLDER or is_plain


def _move(context: Context, renamed: Mapping[str, str]) -> None:
    main = context.graph.main
    for old, new in renamed.items():
        context.editor.add(main, main[old].changed(name=new), _REASON, before=old, origins=[old])
    if renamed:
        take_over(context.editor, renamed, _REASON)

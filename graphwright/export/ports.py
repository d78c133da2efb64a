"""Chooses what an export takes and returns."""

from dataclasses import replace

from graphwright.analysis.shapes import most_exact
from graphwright.data.makers import Default
from graphwright.data.spec import InputSpec
from graphwright.errors import ModelError, did_you_mean, listed
from graphwright.graph.interface import Claim, Intent, entry_points, tensor_names
from graphwright.graph.model import Graph, Side
from graphwright.graph.node import PLACEHOLDER_OPS, Edge
from graphwright.runners.runner import Port
from graphwright.verify.entries import EntryPoint, pair_entries
from graphwright.verify.pair import Pair

# An export's inputs, by the names under which verification feeds them.
Inputs = dict[str, Port]
# For each of verification's labels that is a signature's key, the key that consumers use.
Keys = dict[str, str]
_DEFAULT_SIGNATURE = "serving_default"


def chosen_entry(source: Side, output: Side, claim: Claim, wanted: str | None) -> EntryPoint:
    """The recipe's outputs, as one signature returns them. An export has one entry point."""
    fetched = set(map(Edge.parse, claim.interface.outputs))
    keys = [
        key
        for key, signature in (entry_points(source.graph) or entry_points(output.graph)).items()
        if not fetched.isdisjoint(map(Edge.parse, tensor_names(signature.outputs.values())))
    ]
    if wanted is not None and wanted not in keys:
        raise ModelError(f"no signature {wanted!r} gives the outputs{did_you_mean(wanted, keys)}")
    if wanted is None and len(keys) > 1 and _DEFAULT_SIGNATURE not in keys:
        raise ModelError(f"the model has the signatures {listed(keys)}; name one in `signature`")
    key = wanted or (_DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in keys else next(iter(keys), None))
    others = {
        Edge.parse(name)
        for other, signature in entry_points(source.graph).items()
        if other != key
        for name in tensor_names(signature.outputs.values())
    }
    entries = pair_entries(_with_only(source, key), _with_only(output, key), claim)
    entries.sort(key=lambda entry: entry.signature is None)
    links = [
        link
        for entry in entries
        for link in entry.outputs
        if link.source in fetched and not link.source.is_control
        if entry.signature or key is None or link.source not in others
    ]
    if not links:
        raise ModelError("it has no output to export; name one in `outputs`")
    return replace(entries[0], outputs=tuple(links))


def _with_only(side: Side, key: str | None) -> Side:
    graph = side.graph.copy()
    for other in entry_points(graph).keys() - {key}:
        del graph.parts[f"signature_def/{other}"]
    return Side(side.model, graph)


def public_keys(source: Graph, output: Graph, key: str | None, intent: Intent, side: str) -> Keys:
    """`side` is `inputs` or `outputs`. A GraphDef has no signature, so the source's keys stand."""
    if signature := entry_points(output).get(key or ""):
        return {name: name for name in getattr(signature, side)}
    names = getattr(entry_points(source).get(key or ""), side, ())
    return {name: intent.keys.get((side, name), name) for name in names}


def output_ports(entry: EntryPoint, keys: Keys) -> list[Port]:
    return [_port(link.label, link.output, keys) for link in entry.outputs]


def input_ports(pair: Pair, entry: EntryPoint, keys: Keys) -> Inputs:
    """Any other input is left to its default."""
    graph, links = pair.output.original.graph, {str(link.source): link for link in entry.inputs}
    specs = [
        each
        for each in pair.inputs
        if pair.output.feeds.get(each.name, Edge("")).node in pair.output.cone.nodes
    ]
    optional = [each for each in specs if each.name not in links and has_default(each)]
    if len(optional) == len(specs):
        # Then these are the data, and not settings.
        optional = [each for each in optional if not each.dims]
    ports = {}
    for spec in (each for each in specs if each not in optional):
        link = links.get(spec.name)
        port = (
            _port(link.label, link.output, keys)
            if link
            else _port("", pair.output.feeds[spec.name], keys)
        )
        node = graph.main[Edge.parse(port.tensor).node]
        stated = graph.placeholder_shape(node) if node.op in PLACEHOLDER_OPS else None
        ports[spec.name] = port._replace(dims=most_exact(stated, link.dims if link else None))
    return ports


def has_default(spec: InputSpec) -> bool:
    return any(isinstance(maker, Default) for maker in spec.makers)


def _port(label: str, edge: Edge, keys: Keys) -> Port:
    """The parts of a sparse tensor are labelled `key.0` and so on."""
    key, tensor = label if label in keys else label.rpartition(".")[0], f"{edge.node}:{edge.port}"
    name = keys[key] + label.removeprefix(key) if key in keys else tensor
    return Port(name, tensor, key in keys)

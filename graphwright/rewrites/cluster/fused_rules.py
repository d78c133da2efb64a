"""A Rule as a cluster pattern: its replacement is the fused op, and its match the definition."""

from collections.abc import Iterator, Mapping

from graphwright.errors import ModelError
from graphwright.graph.builder import Builder
from graphwright.graph.dtypes import DType
from graphwright.graph.node import Edge, Node
from graphwright.graph.outline import Outliner, set_results
from graphwright.graph.schema import op_definition
from graphwright.passes.matcher import Found
from graphwright.passes.rules import Rule, find
from graphwright.passes.terms import Constant, Input, Op
from graphwright.rewrites.cluster.fusion import Definition, Fusion, Refusal, UnfitError
from graphwright.rewrites.cluster.site import Site


def plan_rule(rule: Rule, site: Site) -> Iterator[Fusion | Refusal]:
    """Consumers come first, so that of two matches that overlap the longer one is fused."""
    taken: set[str] = set()
    for found, reason in reversed(list(find(rule, site.facts))):
        if found.root.name in taken:
            continue
        try:
            if reason is not None:
                raise UnfitError(reason)
            yield _fusion(rule, found, site.bare)
            taken.update(node.name for node in found.members)
        except UnfitError as error:
            yield Refusal(found.root.name, str(error))


def _fusion(rule: Rule, found: Found, is_bare: bool) -> Fusion:
    fused = rule.replacement(found)
    operands = fused.operands if isinstance(fused, Op) else ()
    inputs = [found[each.name] for each in operands if isinstance(each, Input | Constant)]
    if not isinstance(fused, Op) or len(inputs) < len(operands):
        raise ModelError(
            f"pattern {rule.name} must be replaced by one op of its Inputs and Constants, "
            "such as `op.Swish(x)`"
        )
    for edge in (*inputs, Edge(found.root.name)):
        _dtype(found, edge)
    members = {node.name: node for node in found.members}
    edges, name = [*inputs, *found.controls()], found.root.name
    typed = _with_type_attrs(found, fused, inputs)
    definition = _definition(found, fused, inputs, typed)
    attrs = typed if is_bare and typed is not None else fused.attrs
    return Fusion(name, fused.op, attrs, members, edges, [Edge(name)], definition)


def _with_type_attrs(found: Found, fused: Op, inputs: list[Edge]) -> dict[str, object] | None:
    """None unless it is TensorFlow's op. With other inputs or attrs, it only shares the name."""
    known = op_definition(fused.op)
    if known is None or len(known.input_arg) != len(inputs) or not known.output_arg:
        return None
    if not fused.attrs.keys() <= {attr.name for attr in known.attr}:
        return None
    pairs = zip(known.input_arg, inputs, strict=True)
    types = {each.type_attr: _dtype(found, edge) for each, edge in pairs if each.type_attr}
    return {**types, **fused.attrs}


def _definition(
    found: Found, fused: Op, inputs: list[Edge], typed: Mapping[str, object] | None
) -> Definition:
    """TensorFlow's own op is its own definition, so that verification runs what is claimed."""
    arguments = {f"input_{at}": edge for at, edge in enumerate(inputs)}
    outliner = Outliner(found.facts.body, arguments)
    if typed is None:
        result = _copy_members(found, fused, outliner)
    else:
        result = Builder(outliner.function)(fused.op, *map(Edge, arguments), **typed)
    set_results(outliner.function, {"output_0": result})
    return Definition.of(fused.op, fused.attrs, outliner.function)


def _copy_members(found: Found, fused: Op, outliner: Outliner) -> Edge:
    """Returns their result. Named by position, so clusters of one form share a function."""
    body, function = found.facts.body, outliner.function
    for member in found.members:
        for read in body.data(member):
            if (edge := found.aliases.get(read, read)) not in outliner.inside:
                if (value := found.facts.value(edge)) is None:
                    raise UnfitError(f"It reads {str(edge)!r}, which {fused.op} is not given.")
                name = f"Const_{len(function)}"
                outliner.inside[edge] = Builder(function).constant(value, _dtype(found, edge), name)
            outliner.inside[read] = outliner.inside[edge]
        if not body.outputs(member):
            raise UnfitError(f"TensorFlow does not know the outputs of {member.name!r}.")
        attrs = {key: value for key, value in member.message().attr.items() if key[0] != "_"}
        name = f"{member.op}_{len(function)}"
        outliner.copy({name: Node.build(member.name, member.op, member.inputs, attrs)})
        outliner.inside[Edge(member.name)] = Edge(name)
    return outliner.edge(Edge(found.root.name))


def _dtype(found: Found, edge: Edge) -> DType:
    if (known := found.facts.body.dtype(edge)) is None:
        raise UnfitError(f"The dtype of {str(edge)!r} is not known.")
    return known

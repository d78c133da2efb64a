"""Patterns as a recipe writes them: `svdf`, `{scope: GLOB, op: OP}`, `NAME`, `{NAME: OPTIONS}`."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from graphwright.errors import ConfigError, did_you_mean
from graphwright.passes.plug_ins import find_class, plug_in_names
from graphwright.passes.rules import Rule
from graphwright.rewrites.cluster.activations import Gelu, Swish
from graphwright.rewrites.cluster.fusion import Planner
from graphwright.rewrites.cluster.layer_norm import LayerNorm
from graphwright.rewrites.cluster.scope import ScopePattern
from graphwright.rewrites.cluster.svdf import Svdf

_GROUP = "graphwright.patterns"
BUILT_IN: tuple[type[Planner | Rule], ...] = (Svdf, LayerNorm, Gelu, Swish)


def _pattern_class(name: str) -> type[Planner | Rule]:
    own = {each.name: f"{each.__module__}:{each.__name__}" for each in BUILT_IN}
    try:
        found: type[Planner | Rule] | None = find_class(_GROUP, name, own, Planner, Rule)
    except ConfigError as error:
        raise ValueError(str(error)) from error
    if found:
        return found
    names = sorted(plug_in_names(_GROUP, own))
    listed = f"; the patterns are {', '.join(names)} and {{scope: GLOB, op: OP}}"
    raise ValueError(f"no pattern {name!r}{did_you_mean(name, names) or listed}")


def _read(written: object, info: ValidationInfo) -> Planner | Rule:
    if isinstance(written, Planner | Rule):
        return written
    name, options = written, None
    if isinstance(written, Mapping):
        if "scope" in written or "op" in written:
            return _with_options(ScopePattern, written, info)
        if len(written) == 1:
            [(name, options)] = written.items()
    if not isinstance(name, str) or not isinstance(options, Mapping | None):
        raise ValueError("a pattern is a name, a name with its options, or {scope: GLOB, op: OP}")
    return _with_options(_pattern_class(name), options or {}, info)


def _with_options(
    kind: type[Planner | Rule], options: Mapping[str, object], info: ValidationInfo
) -> Planner | Rule:
    for key in options:
        if key not in kind.model_fields:
            hint = did_you_mean(str(key), kind.model_fields)
            raise ValueError(f"pattern {kind.name} has no option {key!r}{hint}")
    return kind.model_validate(options, context=info.context)


def _write(pattern: Planner | Rule) -> object:
    options = pattern.model_dump(mode="json")
    if isinstance(pattern, ScopePattern):
        return options
    return {pattern.name: options} if options else pattern.name


WrittenPattern = Annotated[
    Planner | Rule,
    PlainValidator(_read),
    PlainSerializer(_write),
    WithJsonSchema({"type": ["string", "object"], "examples": ["svdf"]}),
]

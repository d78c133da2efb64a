"""Finds a rewrite by its name in a recipe. Only the rewrites that a recipe uses are imported."""

from graphwright.errors import ConfigError, did_you_mean
from graphwright.passes.plug_ins import find_class, plug_in_names
from graphwright.passes.rewrite import Rewrite

_GROUP = "graphwright.rewrites"
_BUILT_IN = {
    "freeze": "graphwright.rewrites.freeze:Freeze",
    "prune": "graphwright.rewrites.prune:Prune",
    "clean": "graphwright.rewrites.clean:Clean",
    "interface": "graphwright.rewrites.interface:SetInterface",
    "freeze_variables": "graphwright.rewrites.freeze_variables:FreezeVariables",
    "cluster": "graphwright.rewrites.cluster.rewrite:Cluster",
    "fold": "graphwright.rewrites.fold.rewrite:Fold",
    "bcq": "graphwright.rewrites.bcq:Bcq",
    "const_import": "graphwright.rewrites.const_import:ConstImport",
    "compress": "graphwright.rewrites.compress:Compress",
}


def rewrite_names() -> list[str]:
    return plug_in_names(_GROUP, _BUILT_IN)


def rewrite_class(name: str) -> type[Rewrite]:
    found: type[Rewrite] | None = find_class(_GROUP, name, _BUILT_IN, Rewrite)
    if found:
        return found
    names = rewrite_names()
    hint = did_you_mean(name, names) or f"; the rewrites are {', '.join(names)}"
    raise ConfigError(f"no rewrite {name!r}{hint}")

"""All that a package needs to add a rewrite or a cluster pattern. These names do not change."""

from graphwright.analysis.facts import Facts
from graphwright.errors import ModelError
from graphwright.graph.attrs import Shape
from graphwright.graph.body import Body
from graphwright.graph.dtypes import DTYPES, DType
from graphwright.graph.editor import Editor
from graphwright.graph.node import Edge, Node
from graphwright.graph.tensor import Tensor
from graphwright.passes.matcher import Constant, Found, Input, Term, either, op
from graphwright.passes.rewrite import Context, Rewrite
from graphwright.passes.rules import Rule
from graphwright.rewrites.cluster.fusion import Refusal
from graphwright.rewrites.cluster.pattern import Match, Pattern

__all__ = [
    "DTYPES",
    "Body",
    "Constant",
    "Context",
    "DType",
    "Edge",
    "Editor",
    "Facts",
    "Found",
    "Input",
    "Match",
    "ModelError",
    "Node",
    "Pattern",
    "Refusal",
    "Rewrite",
    "Rule",
    "Shape",
    "Tensor",
    "Term",
    "either",
    "op",
]

"""The pattern that makes a name scope one node."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate
from typing import ClassVar, Literal

from pydantic import Field, field_validator

from graphwright.errors import ModelError, did_you_mean
from graphwright.graph.body import Body, producer
from graphwright.graph.model import Model
from graphwright.graph.node import Node
from graphwright.graph.schema import op_definition
from graphwright.graph.traits import Trait
from graphwright.rewrites.cluster.fusion import IMPLEMENTS
from graphwright.rewrites.cluster.pattern import Match, Pattern


def scopes_of(name: str) -> list[str]:
    """`a/b/c` lies in `a` and in `a/b`."""
    return list(accumulate(name.split("/")[:-1], "{}/{}".format))


class ScopePattern(Pattern):
    """Each outermost scope that matches the glob becomes one node, of the op `op`."""

    name: ClassVar[str] = "scope"

    scope: str
    op: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")
    missing: Literal["error", "skip"] = "error"

    @field_validator("scope")
    @classmethod
    def _is_a_glob(cls, scope: str) -> str:
        if not (scope := scope.strip().strip("/")):
            raise ValueError("a scope cannot be empty")
        _matcher(scope)
        return scope

    def find(self, body: Body) -> Iterator[Match]:
        for scope, nodes in self._scopes(body).items():
            own = body.nodes.get(scope)
            # TensorFlow names an op's last node for the scope that holds the rest of it.
            if own and any(producer(text).startswith(f"{scope}/") for text in own.inputs):
                nodes.append(own)
            if own and own.op == self.op and own not in nodes:
                continue
            if not any(self._is_fused(body, node) for node in (*nodes, *filter(None, [own]))):
                yield Match(scope, self.op, _computation(nodes))

    def absence(self, model: Model) -> str | None:
        """Says so if no graph has such a scope, fused or not. That is an error unless skipped."""
        bodies = [body for graph in model.graphs for body in graph.bodies()]
        if any(self._scopes(body) for body in bodies) or any(
            self._is_fused(body, node) or (node.op == self.op and _matcher(self.scope)(node.name))
            for body in bodies
            for node in body
        ):
            return None
        if self.missing == "skip":
            return f"No name scope matches {self.scope!r}."
        known = {scope for body in bodies for name in body.nodes for scope in scopes_of(name)}
        raise ModelError(f"no name scope matches {self.scope!r}{did_you_mean(self.scope, known)}")

    def _scopes(self, body: Body) -> dict[str, list[Node]]:
        matches = cache(_matcher(self.scope))
        found: dict[str, list[Node]] = {}
        for node in body:
            if scope := next(filter(matches, scopes_of(node.name)), None):
                found.setdefault(scope, []).append(node)
        return found

    def _is_fused(self, body: Body, node: Node) -> bool:
        if function := body.functions.get(node.op):
            attrs = function.header.attr
            return IMPLEMENTS in attrs and attrs[IMPLEMENTS].s == self.op.encode()
        return node.op == self.op and op_definition(node.op) is None


def _matcher(glob: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines([f"/{glob}"]).match_file


def _computation(nodes: list[Node]) -> list[str]:
    """Less what belongs to its variables, and the gates of a branch or loop around it."""
    variables = {node.name for node in nodes if node.op in Trait.VARIABLE}
    has_own_flow = any(node.op in Trait.MERGE for node in nodes)
    gates = frozenset() if has_own_flow else Trait.SWITCH | Trait.ENTER
    return [
        node.name
        for node in nodes
        if node.op not in gates and not (variables and variables.intersection(scopes_of(node.name)))
    ]

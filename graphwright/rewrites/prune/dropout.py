"""Bypasses dropout that keeps everything: `x / 1 * mask` is `x` where the mask is all ones."""

from typing import ClassVar

from graphwright.analysis.broadcasting import broadcasts_into
from graphwright.analysis.noise import full_masks, is_idle, uniforms
from graphwright.graph.node import Edge, Node
from graphwright.graph.tensor import Tensor
from graphwright.passes.bypass import waiting_for
from graphwright.passes.matcher import Found
from graphwright.passes.rules import Rule, apply_rule
from graphwright.passes.terms import Constant, Input, Term, either, op
from graphwright.passes.workspace import Workspace


class _IdleDropout(Rule):
    name: ClassVar[str] = "idle_dropout"

    masks: frozenset[str]
    parts_of_masks: frozenset[str]

    def pattern(self) -> Term:
        x = Input("x", where=lambda edge: edge.node not in self.parts_of_masks)
        mask = Input("mask", where=lambda edge: edge.node in self.masks)
        one = Constant("one", where=lambda value: value.size == 1 and value.item() == 1)
        scaled, dropped = either(x * one, x / one, x), Input("dropped")
        return either(
            x * mask * one,
            x * mask / one,
            x * mask,
            op.Select(mask, scaled, dropped),
            op.SelectV2(mask, scaled, dropped),
        )

    def check(self, found: Found) -> str | None:
        # Select, unlike SelectV2, never broadcasts its branches.
        names = ["one"] if found.root.op == "Select" else ["one", "mask", "dropped"]
        if broadcasts_into(
            found.facts, [found[name] for name in names if name in found], found["x"]
        ):
            return None
        return "This dropout keeps every value, but its mask stays, as it may broadcast them."

    def replacement(self, found: Found) -> Term:
        return Input("x")


def remove_idle_dropout(work: Workspace) -> bool:
    body, draws = work.body, uniforms(work.body)
    if not draws or not (masks := full_masks(work.facts.values, draws)):
        return False
    parts = masks | {edge.node for name in masks for edge in body.data(body[name])}
    rule = _IdleDropout(masks=frozenset(masks), parts_of_masks=frozenset(parts))
    return apply_rule(work, rule, "It is part of a dropout that keeps every value.")


def settle_idle_draws(work: Workspace) -> None:
    """A mask that had to stay for its shape is the same if its random numbers are all zero."""
    body, editor, draws = work.body, work.editor, uniforms(work.body)
    if not draws:
        return
    values = work.facts.values
    reason = "Its dropout keeps every value, so zeros replace these random numbers."
    for draw in [each for each in draws if is_idle(values, each, work.protected)]:
        shape, dtype = body.data(draw)[0], draw.get_type("dtype")
        waits = body.spell_all(waiting_for(editor, body, shape))
        zero = Node.constant(body.unique_name(f"{draw.name}/zero"), Tensor.of(0, dtype), waits)
        editor.add(body, zero, reason, before=draw.name, origins=[draw.name])
        inputs = body.spell_all([shape, Edge(zero.name), *body.controls(draw)])
        attrs = {"T": dtype, "index_type": body.dtype(shape)}
        editor.replace(body, Node.build(draw.name, "Fill", inputs, attrs, draw.device), reason)

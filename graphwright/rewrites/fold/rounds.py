"""The steps of `fold` on one body, repeated for as long as one makes work for another."""

from contextlib import suppress

from graphwright.graph.node import Node
from graphwright.graph.traits import Trait
from graphwright.passes.bypass import waiting_for
from graphwright.passes.workspace import Workspace
from graphwright.rewrites.fold.batch_norms import decline_batch_norms, fold_batch_norms
from graphwright.rewrites.fold.calls import Inliner
from graphwright.rewrites.fold.constants import fold_constants
from graphwright.rewrites.fold.duplicates import merge_duplicates
from graphwright.rewrites.fold.identities import drop_idle_controls, remove_identities
from graphwright.rewrites.fold.no_ops import remove_no_ops
from graphwright.rewrites.fold.static_shapes import fold_static_shapes
from graphwright.rewrites.prune.conditionals import resolve_conditionals
from graphwright.rewrites.prune.selects import resolve_selects
from graphwright.rewrites.prune.switches import DeadOutputError, resolve_switches


def fold_body(work: Workspace, inliner: Inliner, max_growth_bytes: int) -> None:
    facts = work.layer_facts
    remove_identities(work)
    while True:
        calls = inliner.inline_calls(work)
        if None in calls.values():
            inliner.sweep()
        else:
            has_folded = fold_constants(work, max_growth_bytes)
            drop_idle_controls(work)
            # Each new constant may settle a branch, a shape or a call's argument.
            if not _take_branches(work, inliner):
                has_measured = fold_static_shapes(work, facts)
                if not (has_measured or (has_folded and calls)):
                    break
        remove_identities(work)
    with facts.keeping_shapes():
        while True:
            before = list(work.body.nodes.values())
            obstacles = fold_batch_norms(work, facts)
            remove_no_ops(work, facts)
            merge_duplicates(work)
            if before == list(work.body.nodes.values()):
                break
            remove_identities(work)
    decline_batch_norms(work, facts, obstacles)
    for name in (name for name in calls if name in work.body):
        work.decline(name, f"The call is not inlined, because {calls[name]}.")


def _take_branches(work: Workspace, inliner: Inliner) -> bool:
    """A check of a static shape, for one, leaves a branch that `prune` could not yet decide."""
    body = work.body
    used = list(filter(body.consumer_names, body.nodes))
    changed = resolve_selects(work) | _drop_true_assertions(work)
    facts = work.facts
    if any(node.op in Trait.CONDITIONAL and facts.values.branch(node) for node in body):
        changed |= resolve_conditionals(inliner.library, work)
        inliner.sweep()
    with suppress(DeadOutputError):  # Whether that is a fault is for `prune` to say.
        changed |= resolve_switches(work)
    if changed:
        work.remove_unused(used, "Only a branch that is never taken needed it.")
        work.look_again()
    return changed


def _drop_true_assertions(work: Workspace) -> bool:
    body, facts = work.body, work.facts
    assertions = [node for node in body if node.op == "Assert" and node.name not in work.opaque]
    true = [node for node in assertions if facts.values.truth(body.data(node)[0])]
    for node in true:
        waits = [*body.controls(node), *waiting_for(work.editor, body, body.data(node)[0])]
        idle = Node.build(node.name, "NoOp", body.spell_all(waits), device=node.device)
        work.editor.replace(body, idle, "Its condition is always true.")
    return bool(true)

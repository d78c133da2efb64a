"""Makes a Select with a constant condition its branch, where that keeps the shape."""

from graphwright.analysis.broadcasting import broadcasts_into
from graphwright.graph.traits import Trait
from graphwright.graph.walks import topological
from graphwright.passes.bypass import Shortcut, take_shortcuts, waiting_for
from graphwright.passes.workspace import Workspace


def resolve_selects(work: Workspace) -> bool:
    editor, body = work.editor, work.body
    if not any(node.op in Trait.SELECT for node in body.nodes.values()):
        return False
    facts, shortcuts = work.facts, {}
    values = facts.values
    for node in topological(body):
        if node.op not in Trait.SELECT or node.name in work.opaque:
            continue
        condition, if_true, if_false = body.data(node)
        if (known := values[condition]) is None or (truth := values.truth(condition)) is None:
            continue
        taken, other = (if_true, if_false) if truth else (if_false, if_true)
        if node.op == "SelectV2" and not broadcasts_into(facts, [condition, other], taken):
            reason = "Its condition is constant, but it may broadcast the branch that it takes."
            work.decline(node.name, reason)
            continue
        controls = body.controls(node)
        controls += [] if known.inert else waiting_for(editor, body, condition)
        reason = f"Its condition is always {'true' if truth else 'false'}."
        shortcuts[node.name] = Shortcut(taken, controls, reason)
    return take_shortcuts(editor, body, shortcuts, work.protected, values.is_inert)

"""After a rewrite, keeps true whatever describes the graph from outside its edges."""

from graphwright.formats.write import model_pieces
from graphwright.graph.body import Body
from graphwright.graph.editor import Editor
from graphwright.graph.model import Model
from graphwright.graph.schema import op_definition
from graphwright.graph.variables import SAVED_MODEL_CHECKPOINT
from graphwright.passes.collections import drop_stale_items
from graphwright.passes.companions import update_companions
from graphwright.passes.rewrite import Context
from graphwright.runtime.fingerprint import fingerprint_of

_FINGERPRINT = "fingerprint.pb"


def keep_up(context: Context) -> None:
    editor, graph = context.editor, context.graph
    if editor.restructured:
        for body in graph.bodies():
            mend_colocations(editor, body, only_new=True)
        if len(graph.parts) > 1:
            drop_stale_items(editor)
            _update_meta_info(editor)
    update_companions(context)


def mend_colocations(editor: Editor, body: Body, *, only_new: bool = False) -> None:
    """TensorFlow refuses a graph whose `_class` attr names a node that is not there."""
    present = {*body.nodes, *body.arguments}
    for node in body:
        gone = {name for name in node.colocations() if name not in present}
        if only_new and (body.header or (body.name, node.name) not in editor.touched):
            gone = {name for name in gone if (body.name, name) in editor.touched}
        if gone:
            stale = {f"loc:@{name}".encode() for name in gone}
            kept = [entry for entry in node.attr("_class").list.s if entry not in stale]
            reason = f"It was colocated with {min(gone)!r}, which is not in the graph."
            editor.replace(body, node.changed(attrs={"_class": kept or None}), reason)


def _update_meta_info(editor: Editor) -> None:
    graph = editor.graph
    part, before = graph.part("meta_info_def"), graph.part("meta_info_def")
    info = part.meta_info_def
    for name in [name for name in info.function_aliases if name not in graph.functions]:
        del info.function_aliases[name]
    listed = {op.name: op for op in before.meta_info_def.stripped_op_list.op}
    used = {node.op for body in graph.bodies() for node in body} - graph.functions.keys()
    if listed and used != listed.keys():
        del info.stripped_op_list.op[:]
        definitions = (listed.get(op) or op_definition(op) for op in sorted(used))
        info.stripped_op_list.op.extend(each for each in definitions if each is not None)
    if part != before:
        editor.set_part("meta_info_def", part, "It lists the ops and functions that the graph has.")


def renew_fingerprint(editor: Editor, source: Model) -> None:
    model, index = editor.model, f"{SAVED_MODEL_CHECKPOINT}.index"
    if (
        _FINGERPRINT not in source.files
        or _FINGERPRINT not in model.files
        or model.original is not None
    ):
        return
    if model.is_text:
        editor.set_file(_FINGERPRINT, None, "TensorFlow takes no fingerprint of a text SavedModel.")
        return
    files = {"saved_model.pb": model_pieces(model)}
    files |= {index: [model.files[index]]} if index in model.files else {}
    editor.set_file(_FINGERPRINT, fingerprint_of(files), "It is the fingerprint of the output.")

"""Takes one prepared graph through a target's converter."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graphwright.errors import ModelError, listed
from graphwright.export.carried import svdf_cells
from graphwright.export.lacking import explain_lack
from graphwright.export.lowering.formulas import apply_formulas
from graphwright.export.lowering.spelling import Work
from graphwright.export.sandboxed import convert, measure
from graphwright.export.stamps import stamp
from graphwright.export.target import ConversionError, Prepared, Target
from graphwright.formats.write import write_model
from graphwright.graph.editor import Editor
from graphwright.graph.model import Graph, Model
from graphwright.graph.node import Edge
from graphwright.passes.sweep import sweep_library, sweep_main
from graphwright.programs.bare import spell_out_bare_ops
from graphwright.programs.safety import unsafe_nodes
from graphwright.rewrites.cluster.svdf import SVDF
from graphwright.runtime.program import Feeds
from graphwright.verify.options import VerifyOptions


class LackError(ModelError):
    """The target has no op for something that the outputs need."""


def write_export(
    target: Target, model: Model, plan: Prepared, example: Feeds, path: Path, options: VerifyOptions
) -> None:
    """Lower the model, write it to the plan's path, and convert that. Raises ModelError.

    `example` has a value for each input's tensor, on which the graph runs.
    """
    editor, as_given = Editor(model, 0, None), model.graphs[0].copy()
    try:
        plan = _lower(target, editor, plan, example, options)
        while True:
            try:
                _write(model, plan)
                convert(target, plan, path, options)
                return stamp(path)
            except ConversionError as error:
                # Only now, because the converter may have fused the op with its neighbours.
                if not apply_formulas(editor, error.ops):
                    raise
    except ConversionError as error:
        raise _explained(target.title, error, as_given, plan) from None


def _lower(
    target: Target, editor: Editor, plan: Prepared, example: Feeds, options: VerifyOptions
) -> Prepared:
    graph = editor.graph
    cells = svdf_cells(graph) if target.has_svdf else []
    if sum(node.op == SVDF for body in graph.bodies() for node in body) > len(cells):
        raise ConversionError("a bare Svdf keeps state", [SVDF])
    spell_out_bare_ops(graph)
    _require_plain(graph)

    def shapes(edges: Sequence[Edge]) -> dict[Edge, tuple[int, ...]]:
        # Only the length of a sequence may be open. No other shape is likely to follow from it.
        if any(port.dims is None or -1 in port.dims[:1] + port.dims[2:] for port in plan.inputs):
            return {}
        _write(editor.model, plan)
        return measure(plan.path, edges, example, options)

    apply_formulas(editor, target.distrusted)
    for lower in target.lowerings:
        lower(Work(editor, shapes))
    roots = [Edge.parse(port.tensor).node for port in (*plan.inputs, *plan.outputs)]
    sweep_main(editor, roots, "The export does not need it.")
    sweep_library(editor)
    if bcq := plan.bcq:
        bcq = bcq._replace(weights={k: v for k, v in bcq.weights.items() if k in graph.main})
    return replace(plan, cells=cells, bcq=bcq)


def _write(model: Model, plan: Prepared) -> None:
    write_model(replace(model, original=None), plan.path.name, plan.path.parent)


def _require_plain(graph: Graph) -> None:
    """A converter may run any op to fold it, and no export has a loader to fill a table."""
    ops = {op for _, _, op in unsafe_nodes(graph, list(graph.main))}
    ops |= {node.op for node in graph.main if node.has("shared_name") and not node.inputs}
    if ops:
        raise ConversionError("the graph holds state, or an op that is never run", ops)


def _explained(title: str, error: ConversionError, graph: Graph, plan: Prepared) -> ModelError:
    if lack := explain_lack(title, error.ops, graph, plan.inputs, plan.outputs):
        return LackError(lack)
    cause = f"{error} ({', '.join(error.ops)})" if error.ops else str(error)
    is_open = [port.name for port in plan.inputs if port.dims is None or -1 in port.dims]
    advice = f"; it may help to fix the shape of {listed(is_open)} in `shapes`" * bool(is_open)
    return ModelError(f"the conversion to {title} fails: {cause}{advice}")

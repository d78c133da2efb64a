"""The `fold` rewrite."""

from typing import ClassVar

from pydantic import NonNegativeInt

from graphwright.analysis.ops import has_dataflow_control
from graphwright.graph.bcq import bcq_tensors
from graphwright.graph.calls import called
from graphwright.graph.interface import saver_nodes
from graphwright.graph.ports import entry_points
from graphwright.graph.walks import upstream
from graphwright.passes.collections import named_nodes, variable_definitions
from graphwright.passes.rewrite import Context, Rewrite
from graphwright.passes.workspace import Workspace
from graphwright.rewrites.fold.calls import Inliner, is_marked
from graphwright.rewrites.fold.rounds import fold_body
from graphwright.rewrites.fold.shared_network import merge_twin_functions, move_weights_in


class Fold(Rewrite):
    """Computes what is constant, takes out what does nothing, and folds batch norms into weights.

        x -> Conv2D(w) -> FusedBatchNorm -> y          x -> Conv2D(w') -> BiasAdd(b') -> y

    1. A call that is given constants is inlined, so that weights meet the ops that use them.
       Where signatures share a function, the weights move into it instead.
    2. An expression that would add more than `max_growth_bytes` is declined.
    3. Weights with a BCQ bundle or a FakeQuant, and weights with another consumer, are left.
    4. Static shapes count as constants, and nodes that compute the same thing are merged.
    """

    name: ClassVar[str] = "fold"
    version: ClassVar[str] = "3"

    max_growth_bytes: NonNegativeInt = 1 << 20

    def apply(self, context: Context) -> None:
        graph, editor = context.graph, context.editor
        inliner = Inliner(editor, keeps_objects=context.keeps_objects)
        described = {name for each in variable_definitions(graph) for name in named_nodes(each)}
        # The checkpoint's keys are read from the saver's own nodes.
        saver = set(upstream(graph.main, saver_nodes(graph)))
        quantised = bcq_tensors(graph.main)
        opaque = context.fed() | quantised | saver
        if graph.functions and not has_dataflow_control(graph.main):
            if len(entry_points(graph)) > 1:
                merge_twin_functions(editor)
            move_weights_in(context, opaque | described)
        main = Workspace.of_main(editor, context.interface)
        main.protected.update(described, saver, quantised)
        main.opaque.update(opaque)
        seen = set()
        for work in (pending := [main]):
            fold_body(work, inliner, self.max_growth_bytes)
            nodes = (node for node in work.body if work is not main or node.name not in saver)
            for name in (name for node in nodes for name in called(work.body, node)):
                if name not in seen and (function := graph.functions.get(name)) is not None:
                    seen.add(name)
                    if not (function.header.signature.attr or is_marked(function)):
                        pending.append(Workspace(editor, function))
        inliner.sweep()

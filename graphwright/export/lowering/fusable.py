"""A transformer's layers, in the spellings that ONNX Runtime and OpenVINO fuse into ops."""

import math
from collections.abc import Sequence

from graphwright.analysis.facts import Facts
from graphwright.export.lowering.spelling import Spelling
from graphwright.graph.calls import past_identities
from graphwright.graph.editor import Editor
from graphwright.graph.model import Model
from graphwright.graph.node import Edge
from graphwright.graph.walks import topological
from graphwright.passes.sequence import apply_rewrites
from graphwright.programs.bare import spell_out_bare_ops
from graphwright.rewrites.cluster.formulas import Gelu, LayerNorm
from graphwright.rewrites.cluster.rewrite import Cluster


def respelt(model: Model, outputs: Sequence[str], inputs: Sequence[str]) -> Model:
    """However the source spells them. Those inside a loop or a branch are left as bare ops."""
    spell_out_bare_ops(model.graphs[0])  # So that any bare op after this is one of these two.
    main = model.graphs[0].main
    if any(node.op in ("Erf", "Erfc", "Rsqrt") or node.has("is_training") for node in main):
        fuse = Cluster(patterns=[Gelu(), LayerNorm()], form="bare")
        model = apply_rewrites(model, [fuse], outputs, inputs).model
    editor, main = Editor(model, 0, None), model.graphs[0].main
    for name in [node.name for node in topological(main) if node.op in ("LayerNorm", "Gelu")]:
        op = Spelling(editor, main, main[name])
        x, *weights = op.inputs
        op.finish(_layer_norm(op, x, *weights) if weights else _gelu(op, x))
    _keep_ranks(editor)
    return model


def _keep_ranks(editor: Editor) -> None:
    """Keras flattens a sequence for each dense layer and restores it, which takes seven nodes."""
    main = editor.graph.main
    facts = Facts(editor.graph, main)

    def operands(edge: Edge, op: str) -> list[Edge]:
        node = main[past_identities(main, edge).node]
        return [past_identities(main, each) for each in main.data(node)] if node.op == op else []

    def listed(edge: Edge) -> object:
        return None if (value := facts.value(edge)) is None else value.tolist()

    layers = []
    for last in (node for node in main if node.op == "Reshape"):
        product, shape = (past_identities(main, edge) for edge in main.data(last))
        factors, parts = operands(product, "MatMul"), operands(shape, "ConcatV2")
        if not factors or len(parts) != 3 or main[factors[1].node].op != "Const":
            continue
        flattened, picked = operands(factors[0], "Reshape"), operands(parts[0], "GatherV2")
        is_turned = any(map(main[product.node].get_bool, ("transpose_a", "transpose_b")))
        if flattened and picked and not is_turned and operands(picked[0], "Shape") == flattened[:1]:
            layers.append((last, flattened[0], factors[1], listed(picked[1]), listed(parts[1])))
    facts.infer_shapes(x for _, x, *_ in layers)
    ranks = [len(facts.shape(x) or ()) for _, x, *_ in layers]
    for (last, x, weights, axes, units), rank in zip(layers, ranks, strict=True):
        if rank > 2 and (axes, units) == (
            [*range(rank - 1)],
            [main[weights.node].get_tensor().shape[1]],
        ):
            op = Spelling(editor, main, last)
            op.finish(op("BatchMatMulV2", x, weights))


def _layer_norm(op: Spelling, x: Edge, gamma: Edge, beta: Edge) -> Edge:
    centred = op("Sub", x, op("Mean", x, [-1], keep_dims=True))
    variance = op("Mean", op("Pow", centred, 2.0), [-1], keep_dims=True)
    spread = op("Sqrt", op("AddV2", variance, op.node.get_float("epsilon")))
    return op("AddV2", op("Mul", op("RealDiv", centred, spread), gamma), beta)


def _gelu(op: Spelling, x: Edge) -> Edge:
    if op.node.has("approximate") and op.node.get_bool("approximate"):
        cubic = op("AddV2", x, op("Mul", op("Pow", x, 3.0), 0.044715))
        curve = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = op("Erf", op("RealDiv", x, math.sqrt(2)))
    return op("Mul", op("Mul", x, 0.5), op("AddV2", curve, 1.0))

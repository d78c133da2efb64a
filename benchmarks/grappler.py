"""Nodes left in real frozen graphs by `prune` and `fold`, and by TensorFlow's Grappler."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.corpus import Listed, models_that_run
from graphwright.formats.write import graphdef_pieces
from graphwright.graph.blob import join
from graphwright.graph.body import producer
from graphwright.graph.model import Model
from graphwright.graph.traits import Trait
from graphwright.passes.sequence import apply_rewrites
from graphwright.rewrites.fold.rewrite import Fold
from graphwright.rewrites.prune import Prune
from support.shared import CORPUS


def with_grappler(model: Model, outputs: list[str]) -> Any:
    import tensorflow as tf
    from tensorflow.python.grappler import tf_optimizer

    meta = tf.compat.v1.MetaGraphDef()
    meta.graph_def.ParseFromString(join(graphdef_pieces(model.graphs[0])))
    meta.collection_def["train_op"].node_list.value.extend(map(producer, outputs))
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    # Its defaults, less the two optimisers that make ops for one kind of device.
    options.remapping = options.layout_optimizer = options.OFF
    options.fail_on_optimizer_errors = True
    options.min_graph_nodes, options.meta_optimizer_iterations = -1, options.TWO
    return tf_optimizer.OptimizeGraph(config, meta)


def _agrees(listed: Listed, source: Model, output: Model) -> bool:
    gone = frozenset(n for n in listed.entry["feed"] if producer(n) not in output.graphs[0].main)
    for ours, theirs in zip(listed.run(output, gone), listed.run(source), strict=True):
        if ours.shape != theirs.shape:
            return False
        if ours.dtype.kind != "f":
            same = np.array_equal(ours, theirs)
        else:
            size = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            same = np.allclose(ours, theirs, rtol=0, atol=1e-4 * size, equal_nan=True)
        if listed.entry["repeatable"] and not same:
            return False
    return True


def run(scratch: Path) -> None:
    import tensorflow as tf

    if not (CORPUS / "manifest.json").exists():
        print(f"Skipped: there is no manifest.json in {CORPUS}")
        return
    rows = []
    for listed in models_that_run(CORPUS):
        model, outputs = listed.read(), listed.entry["outputs"]
        if model.container != "graphdef" or any(
            n.op in Trait.VARIABLE for n in model.graphs[0].main
        ):
            continue
        try:
            graph = with_grappler(model, outputs)
        except (tf.errors.OpError, ValueError):
            print(f"  {listed.name:<60}Grappler fails")
            continue
        theirs = len(graph.node) + sum(len(each.node_def) for each in graph.library.function)
        output = apply_rewrites(model, [Prune(), Fold()], outputs).model
        rows.append((model.node_count(), output.node_count(), theirs))
        note = "" if _agrees(listed, model, output) else "  DIFFERENT RESULTS"
        print(f"  {listed.name:<60}{rows[-1][0]:>7}{rows[-1][1]:>7}{theirs:>7}{note}", flush=True)
    before, ours, theirs = map(sum, zip(*rows, strict=True))
    print(f"{len(rows)} models, {before:,} nodes: graphwright leaves {ours:,}, Grappler {theirs:,}")
    print(f"  graphwright's is smaller on {sum(row[1] < row[2] for row in rows)}")
    print(f"  Grappler's is smaller on {sum(row[1] > row[2] for row in rows)}")
    print(f"  more than a tenth above Grappler's on {sum(row[1] > 1.1 * row[2] for row in rows)}")

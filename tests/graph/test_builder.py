import numpy as np
import pytest
import tensorflow as tf

from graphwright.errors import ModelError
from graphwright.graph.builder import Builder
from graphwright.graph.dtypes import DTYPES
from graphwright.graph.model import Graph
from graphwright.graph.node import CONTROL, Edge
from graphwright.graph.outline import Outliner, set_results


def run(graph, fetch, feeds, functions=()):
    graph_def = tf.compat.v1.GraphDef()
    for node in graph.main:
        graph_def.node.add().ParseFromString(node.raw)
    for function in functions:
        message = graph_def.library.function.add()
        message.ParseFromString(function.header.SerializeToString())
        for node in function:
            message.node_def.add().ParseFromString(node.raw)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return session.run(f"{fetch.node}:{fetch.port}", feeds)


@pytest.mark.parametrize("name", ["float16", "float64", "int64"])
def test_types_and_counts_follow_from_the_operands(name):
    graph = Graph()
    op = Builder(graph.main, "layer")
    x = op.named("x", "Placeholder", dtype=DTYPES[name])
    joined = op("ConcatV2", [7], op("Mul", 2, x), x, 0)
    chosen = op("SelectV2", op("Greater", joined, 2), joined, 0)
    both = op("IdentityN", op("Shape", x), chosen)

    result = run(graph, Edge(both.node, 1), {"layer/x:0": [1, 3]})

    assert result.dtype == name
    assert result.tolist() == [7, 0, 6, 0, 3]


def test_a_whole_number_is_a_float_for_an_op_that_takes_no_integers():
    graph = Graph()
    assert run(graph, Builder(graph.main)("Sqrt", 4), {}) == np.float32(2)


def test_an_outlined_function_computes_what_its_nodes_do_in_any_order():
    graph = Graph()
    op = Builder(graph.main)
    x = op("Placeholder", dtype=DTYPES["float32"])
    first, before = op("Unique", x), op("NoOp")
    total = op("AddV2", Edge(first.node, 1), 10, Edge(before.node, CONTROL))
    outliner = Outliner(graph.main, {"argument": x})
    outliner.copy({name: graph.main[name] for name in (total.node, "Const", first.node)})
    set_results(outliner.function, {"result": outliner.edge(total)})
    outliner.function.header.signature.name = "Outlined"

    result = run(graph, op("Outlined", x), {"Placeholder:0": [5, 6, 5]}, [outliner.function])

    assert result.tolist() == [10, 11, 10]
    with pytest.raises(ModelError, match="not given the tensor 'Unique:1'"):
        Outliner(graph.main, {}).copy({"sum": graph.main[total.node]})

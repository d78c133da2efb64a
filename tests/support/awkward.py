"""Graphs on which a careless walk is quadratic or worse. Each has the output `y`."""

import tensorflow as tf

from support.graphs import const, graph, node, placeholder, v1

INPUTS = placeholder("x", [4]), placeholder("flag", [], tf.bool)


def rates(count):
    """Each dropout has a placeholder of its own."""
    nodes = [*INPUTS, const("dims", [4]), node("h0", "Neg", "x")]
    for n in range(count):
        nodes += [
            placeholder(f"rate{n}", []),
            node(f"u{n}", "RandomUniform", "dims", T=tf.int32, dtype=tf.float32),
            node(f"keep{n}", "GreaterEqual", f"u{n}", f"rate{n}"),
            node(f"mask{n}", "Cast", f"keep{n}", SrcT=tf.bool, DstT=tf.float32),
            node(f"h{n + 1}", "Mul", f"h{n}", f"mask{n}"),
        ]
    return graph(*nodes, node("y", "Neg", f"h{count}"))


def conds(count):
    """They all feed one node."""
    nodes = list(INPUTS)
    for n in range(count):
        nodes += [
            node(f"switch{n}", "Switch", "x", "flag"),
            node(f"on{n}", "Sin", f"switch{n}:1"),
            node(f"merge{n}", "Merge", f"switch{n}", f"on{n}", N=2),
        ]
    return graph(*nodes, node("y", "AddN", *(f"merge{n}" for n in range(count)), N=count))


def nested(depth):
    """Each function calls the next twice, so there are 2**depth paths to the last."""

    def call(name, level, x):
        types = {"Tin": [tf.float32, tf.bool], "Tout": [tf.float32]}
        return node(
            name, "PartitionedCall", x, "flag", f=v1.NameAttrList(name=f"f{level}"), **types
        )

    source = graph(*INPUTS, call("y", 0, "x"))
    for level in range(depth + 1):
        function = source.library.function.add(ret={"y": "last:output:0"})
        function.signature.name = f"f{level}"
        function.signature.input_arg.add(name="x", type=tf.float32.as_datatype_enum)
        function.signature.input_arg.add(name="flag", type=tf.bool.as_datatype_enum)
        function.signature.output_arg.add(name="y", type=tf.float32.as_datatype_enum)
        function.node_def.extend(
            [call("first", level + 1, "x"), call("last", level + 1, "first:output:0")]
            if level < depth
            else [node("sine", "Sin", "x"), node("last", "Select", "flag", "x", "sine:y:0")]
        )
    return source

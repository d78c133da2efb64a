"""Builds weights with BCQ bundles."""

import numpy as np
import tensorflow as tf

from support.graphs import const, graph, node, placeholder


def bundle(name, sizes=(4, 12), qbits=(3, 2), *, do_w_x=True, dequant=False, **replaced):
    """A weight of 32 columns and its constants. A keyword replaces a kind's node, or drops it."""
    random = np.random.default_rng(sum(name.encode()))
    planes = np.repeat(qbits, sizes)
    alpha = random.uniform(0.1, 1, planes.sum()).astype(np.float32)
    codes = random.integers(-(2**31), 2**31, (planes.sum(), 1), np.int32)
    terms = [
        [a if int(word) >> j & 1 else -a for j in range(32)]
        for a, [word] in zip(alpha, codes, strict=True)
    ]
    weight = np.add.reduceat(np.float32(terms), np.cumsum(planes) - planes)
    weight = weight if do_w_x else weight.T
    values = {
        "do_w_x": [do_w_x],
        "alpha": alpha,
        "packed_binary_code": codes,
        "number_of_clusters": [len(sizes)],
        "size_of_clusters": list(sizes),
        "qbits_of_clusters": list(qbits),
        **({"dequant_weight": weight} if dequant else {}),
        **replaced,
    }
    weight = values.pop("weight", weight)
    kinds = [const(f"{name}/bcqinfo_{k}", v) for k, v in values.items() if v is not None]
    return [const(name, weight), *kinds]


def quantised(*nodes):
    """`y = x + 1`, beside these nodes."""
    return graph(placeholder("x", [1]), const("one", [1.0]), node("y", "AddV2", "x", "one"), *nodes)


def two_dense_layers():
    """Their cluster layouts are equal, which is what makes the TFLite converter merge them."""
    return graph(
        placeholder("x", [1, 32]),
        *bundle("a", [32], [3], do_w_x=False),
        node("hidden", "MatMul", "x", "a"),
        *bundle("b", [32], [3], do_w_x=False),
        node("y", "MatMul", "hidden", "b", T=tf.float32),
    )

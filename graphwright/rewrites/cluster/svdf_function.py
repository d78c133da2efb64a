"""The fused SVDF op's arithmetic, as a function that stock TensorFlow can run."""

from dataclasses import dataclass

from graphwright.graph.builder import Builder
from graphwright.graph.dtypes import DType
from graphwright.graph.node import Edge
from graphwright.graph.outline import new_function, set_results
from graphwright.rewrites.cluster.fusion import Definition

SVDF = "Svdf"


@dataclass(frozen=True)
class SvdfKind:
    """All that the function depends on. Cells of one kind share it."""

    dtype: DType
    units: int
    rank: int
    memory: int
    activation: str
    has_bias: bool
    takes_state: bool
    gives_state: bool

    def attrs(self) -> dict[str, object]:
        return {"Rank": self.rank, "ActivationFunction": self.activation}

    def definition(self) -> Definition:
        """(x [B,I], feature [F,I], time [F,M], bias [U], state) -> (y [B,U], next_state)"""
        names = ["x", "feature", "time", *["bias"] * self.has_bias, *["state"] * self.takes_state]
        function = new_function(dict.fromkeys(names, self.dtype))
        add = Builder(function).named
        filters, kept = self.units * self.rank, self.memory - 1
        filtered = add("filtered", "MatMul", Edge("x"), Edge("feature"), transpose_b=True)
        newest = add("newest", "ExpandDims", filtered, 2)
        if self.takes_state:
            past = add("past", "Reshape", Edge("state"), [-1, filters, kept])
            memory = add("memory", "ConcatV2", past, newest, 2)
        else:
            memory = add("memory", "Pad", newest, [[0, 0], [0, 0], [kept, 0]])
        weighted = add("weighted", "Mul", memory, Edge("time"))
        by_filter = add("by_filter", "Sum", weighted, 2)
        by_rank = add("by_rank", "Reshape", by_filter, [-1, self.units, self.rank])
        y = add("by_unit", "Sum", by_rank, 2)
        if self.has_bias:
            y = add("biased", "BiasAdd", y, Edge("bias"))
        if self.activation != "None":
            y = add("activated", self.activation, y)
        results = {"y": y}
        if self.gives_state:
            recent = add("recent", "Slice", memory, [0, 0, 1], [-1, -1, -1])
            results["next_state"] = add("packed", "Reshape", recent, [-1, filters * kept])
        set_results(function, results)
        return Definition.of(SVDF, self.attrs(), function)

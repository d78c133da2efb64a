"""Writes new nodes as expressions, such as `op("Mul", x, op("Sigmoid", x))`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from graphwright.graph.attrs import Shape
from graphwright.graph.body import Body
from graphwright.graph.dtypes import FLOAT32, INT32, DType, dtype_of
from graphwright.graph.editor import Editor
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.schema import Message, op_definition
from graphwright.graph.tensor import Tensor


@dataclass
class Builder:
    """Adds nodes to a body under a name scope, as TensorFlow's own Python API would.

    An operand is a data or control edge, or a value that becomes a Const. A plain value takes the
    type of the operands beside it. With none, a fraction is a `dtype` and a whole number an int32.
    Attrs that give the inputs' types or their count are filled in.

    With no `editor` nothing is journalled, which suits only a body that is not in a model's output.
    `waits` gives the control inputs of each Const, which are all that keep it in a branch or loop.
    """

    body: Body
    scope: str = ""
    editor: Editor | None = None
    reason: str = ""
    _: KW_ONLY
    dtype: DType = FLOAT32
    waits: Callable[[], Iterable[Edge]] = tuple
    before: str | None = None
    origins: Sequence[str] = ()
    device: str = ""

    @classmethod
    def at(cls, editor: Editor, body: Body, name: str, reason: str) -> "Builder":
        """For nodes that come from the one of this name, and go ahead of it."""
        return cls(body, name, editor, reason, before=name, origins=[name])

    def __call__(self, op: str, /, *operands: object, **attrs: object) -> Edge:
        """A node that is named for its op."""
        return self._add(op, self._node(op, operands, attrs))

    def named(self, name: str, op: str, /, *operands: object, **attrs: object) -> Edge:
        """Its constants are named for it and for their positions."""
        return self._add(name, self._node(op, operands, attrs, name))

    def constant(self, value: object, dtype: DType | None = None, name: str = "Const") -> Edge:
        if not isinstance(value, Tensor):
            value = Tensor.of(value, dtype or (self.dtype if _is_fraction(value) else INT32))
        waits = self.body.spell_all(self.waits())
        return self._add(name, Node.constant("", value, waits, self.device))

    def placeholder(self, name: str, dtype: DType) -> Edge:
        """It takes any shape."""
        return self.named(name, "Placeholder", dtype=dtype, shape=Shape(None))

    def after(self, *edges: Edge) -> "Builder":
        """One whose constants wait for the nodes of these edges."""
        return replace(self, waits=lambda: [Edge(edge.node, CONTROL) for edge in edges])

    def put(self, name: str, op: str, /, *operands: object, **attrs: object) -> Edge:
        """A node in the place of the one that has this whole name."""
        node = self._node(op, operands, attrs).changed(name=name)
        if self.editor:
            self.editor.replace(self.body, node, self.reason, origins=self.origins)
        else:
            self.body.store(name, node)
        return Edge(name)

    def _add(self, name: str, node: Node) -> Edge:
        name = self.body.unique_name(f"{self.scope}/{name}" if self.scope else name)
        node = node.changed(name=name)
        if self.editor:
            self.editor.add(self.body, node, self.reason, before=self.before, origins=self.origins)
        else:
            self.body.store(name, node)
        return Edge(name)

    def _node(
        self, op: str, operands: Sequence[object], attrs: Mapping[str, object], name: str = ""
    ) -> Node:
        controls = [each for each in operands if isinstance(each, Edge) and each.is_control]
        data = [each for each in operands if not (isinstance(each, Edge) and each.is_control)]
        definition = op_definition(op)
        declared = arguments_of(definition, len(data)) if definition else [None] * len(data)
        types: dict[str, object] = dict(attrs)
        edges: dict[int, Edge] = {}
        # Plain values come last, to take the type of the operands beside them.
        for at in sorted(range(len(data)), key=lambda at: not isinstance(data[at], Edge | Tensor)):
            operand, argument = data[at], declared[at]
            if not isinstance(operand, Edge):
                dtype = argument and self._wanted(definition, argument, types, operand)
                operand = self.constant(operand, dtype, f"{name}/{at}" if name else "Const")
            edges[at] = operand
            if argument and argument.type_attr and types.get(argument.type_attr) is None:
                types[argument.type_attr] = self.body.dtype(operand)
        if any(each and each.type_attr == "T" for each in declared) and types.get("T") is None:
            types["T"] = self.dtype  # A custom op does not say what it returns.
        for argument in definition.input_arg if definition else ():
            own = [edges[at] for at, each in enumerate(declared) if each == argument]
            if argument.number_attr:
                types.setdefault(argument.number_attr, len(own))
            elif argument.type_list_attr:
                types.setdefault(argument.type_list_attr, list(map(self.body.dtype, own)))
        inputs = self.body.spell_all([*(edges[at] for at in sorted(edges)), *controls])
        return Node.build("", op, inputs, types, self.device)

    def _wanted(
        self, definition: Message, argument: Message, types: Mapping[str, object], value: object
    ) -> DType | None:
        """The type that the op needs a plain value to have, if it needs one."""
        if isinstance(beside := types.get(argument.type_attr), DType):
            return beside
        if argument.type:
            return dtype_of(argument.type)
        attr = next((each for each in definition.attr if each.name == argument.type_attr), None)
        if attr is None or _is_fraction(value):
            return None
        allowed = attr.allowed_values.list.type
        return self.dtype if allowed and INT32.enum not in allowed else None


def _is_fraction(value: object) -> bool:
    array = np.asarray(value)
    return array.dtype.kind == "f" and array.size > 0  # To numpy, an empty list is of floats.


def arguments_of(definition: Message, count: int) -> list[Message | None]:
    """The op's argument for each data input. Those that are lists share the spare inputs."""
    arguments = definition.input_arg
    lists = [bool(each.number_attr or each.type_list_attr) for each in arguments]
    length = (count - lists.count(False)) // max(sum(lists), 1)
    lengths = (length if is_list else 1 for is_list in lists)
    found = [each for each, times in zip(arguments, lengths, strict=True) for _ in range(times)]
    return (found + [None] * count)[:count]

"""Carries constants into the functions whose branches they decide."""

from graphwright.analysis.deciders import Deciders
from graphwright.analysis.values import CallKey, call_key
from graphwright.graph.body import Body
from graphwright.graph.calls import Binding, Caller, bindings
from graphwright.graph.dtypes import Array
from graphwright.graph.node import Edge, Node
from graphwright.graph.tensor import Tensor
from graphwright.passes.library import Library
from graphwright.passes.workspace import Workspace


class Specialiser:
    """Calls that pass a function the same constants share one copy of it."""

    def __init__(self, library: Library) -> None:
        self._library, self._deciders = library, Deciders(library.editor.graph)
        self._made: dict[CallKey, Body] = {}

    def specialise_calls(self, work: Workspace) -> list[Body]:
        """Returns the functions that were given constants."""
        body, values, specialised = work.body, work.facts.values, []
        for node in body:
            for binding in bindings(body, node) or ():
                constants = self._deciders.constants(values, node, binding)
                if not constants or binding.function.header.signature.attr:
                    continue
                reason = f"{node.name!r} calls the function with a constant that decides a branch."
                key = call_key(binding.function, constants)
                if (made := self._made.get(key)) is None:
                    made = self._specialise(body, node, binding, constants, reason)
                    self._made[key] = made
                    specialised.append(made)
                    continue
                self._library.redirect([Caller(body, node.name, binding)], made, reason)
        return specialised

    def _specialise(
        self, body: Body, call: Node, binding: Binding, constants: dict[str, Array], reason: str
    ) -> Body:
        editor, function = self._library.editor, self._library.own(body, call.name, binding, reason)
        if function is binding.function:  # It no longer suits the calls that it was made for.
            self._made = {key: each for key, each in self._made.items() if each is not function}
        passed = dict(zip(function.arguments, body.data(call)[binding.first_input :], strict=True))
        for argument, value in constants.items():
            name = function.unique_name(f"{argument}/constant")
            constant = Node.constant(name, Tensor.of(value, function.dtype(Edge(argument))))
            editor.add(function, constant, reason, origins=[passed[argument].node])
            editor.rewire(function, {Edge(argument): Edge(name)}, reason)
        self._deciders.add(function)
        return function

"""Inlines a call that is given constants or is its function's only one, and declines the rest."""

from functools import cached_property

from graphwright.graph.body import Body
from graphwright.graph.calls import bindings, called, callees_first, only_forwards
from graphwright.graph.editor import Editor
from graphwright.graph.node import Node
from graphwright.graph.traits import Trait
from graphwright.passes.inline import can_inline, inline
from graphwright.passes.library import Library
from graphwright.passes.sweep import sweep_library, uncalled_functions
from graphwright.passes.workspace import Workspace

_MARKS = ("_implements", "api_implements", "_noinline", "_XlaMustCompile")
# Functions that each call the next twice would double the graph at every level.
_FREE_GROWTH_NODES, _MAX_GROWTH = 10_000, 20


def is_marked(function: Body) -> bool:
    """Whether a converter or a compiler looks for the function as a whole."""
    attrs = function.header.attr
    return any(key in attrs and (attrs[key].b or not attrs[key].HasField("b")) for key in _MARKS)


class Inliner:
    """What it knows of the library is kept from one body to the next, until calls change."""

    def __init__(self, editor: Editor, *, keeps_objects: bool) -> None:
        self._editor, self._keeps_objects = editor, keeps_objects
        self._uncalled = uncalled_functions(editor.graph)
        self._limit = max(_FREE_GROWTH_NODES, _MAX_GROWTH * editor.graph.node_count())

    def inline_calls(self, work: Workspace) -> dict[str, str | None]:
        """Returns, for each call, why it stays, or None where it was inlined."""
        body = work.body
        calls = [node for node in body if node.op in Trait.CALL and node.name not in work.opaque]
        obstacles = {call.name: self._obstacle(work, call) for call in calls}
        for name in (name for name, obstacle in obstacles.items() if obstacle is None):
            function = body.functions[body[name].attr("f").func.name]
            reason = (
                f"{name!r} calls {function.name!r}, which is inlined so that more can be folded."
            )
            inputs = body.edges(body[name])
            inline(self.library, body, body[name], function, inputs, work.protected, reason)
            work.remove_unused((e.node for e in inputs), "The inlined function did not use it.")
        return obstacles

    def sweep(self) -> None:
        """Remove the functions that have lost their last caller, and count the calls afresh."""
        sweep_library(self._editor, spare=self._uncalled)
        for cached in ("library", "_sizes"):
            vars(self).pop(cached, None)

    @cached_property
    def library(self) -> Library:
        return Library(self._editor)

    @cached_property
    def _sizes(self) -> dict[str | None, int]:
        """The nodes that each function would have with all its calls inlined."""
        sizes: dict[str | None, int] = {}
        for function in callees_first(self._editor.graph):
            callees = (name for n in function if n.op in Trait.CALL for name in called(function, n))
            sizes[function.name] = len(function) + sum(sizes.get(name, 0) for name in callees)
        return sizes

    def _obstacle(self, work: Workspace, call: Node) -> str | None:
        body = work.body
        if not (found := bindings(body, call)):
            return "its function is not in the library"
        function = found[0].function
        if is_marked(function):
            return "its function is marked as one unit for XLA or for a converter"
        if self._keeps_objects and (body.name is None or only_forwards(body)):
            return "`tf.saved_model.load` reaches a TF2 model's network through its functions"
        if work.has_dataflow_control:
            return "a constant of its function would end up outside the call's branch or loop"
        if not can_inline(self.library, function):
            return "its function is generic or recursive, or has Switch nodes or unknown ops"
        is_shared = self.library.use_count(function) > 1
        if is_shared and not any(work.constant(edge.node) for edge in body.data(call)):
            return "other callers share its function; the recipe's `signatures` can leave them out"
        if (size := self._sizes[function.name]) > self._limit:
            return f"with the calls in it, it would become {size:,} nodes"
        return None

"""A local rewrite as a pattern, a condition and a replacement."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from difflib import get_close_matches
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from graphwright.analysis.facts import Facts
from graphwright.errors import ModelError
from graphwright.graph.dtypes import DType, dtype_of
from graphwright.graph.editor import Editor
from graphwright.graph.node import Edge, Node
from graphwright.graph.schema import op_definition, op_names
from graphwright.graph.tensor import Tensor
from graphwright.graph.walks import topological
from graphwright.passes.bypass import Shortcut, take_shortcuts, waiting_for
from graphwright.passes.matcher import Found, matches, root_ops
from graphwright.passes.terms import Constant, Input, Literal, Op, Term, ops_in
from graphwright.passes.workspace import Workspace

# A Constant may be as large as a layer's bias or scale.
MAX_CONSTANT_ELEMENTS = 1 << 20


class Rule(BaseModel, ABC):
    """The fields are its options, and the class variable `name` is its name in a recipe."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]

    @abstractmethod
    def pattern(self) -> Term:
        """What to look for."""

    def check(self, found: Found) -> str | None:
        """One sentence on why this match must be left as it is, for the audit log, or None."""
        return None

    @abstractmethod
    def replacement(self, found: Found) -> Term:
        """What computes the same value, from the pattern's Inputs and Constants."""


def find(rule: Rule, facts: Facts) -> Iterator[tuple[Found, str | None]]:
    """At each node, producers first, the first match that the rule accepts, or else its reason."""
    pattern = rule.pattern()
    ops = root_ops(pattern)
    if not any(node.op in ops for node in facts.body.nodes.values()):
        return
    for node in topological(facts.body):
        refused = None
        for found in matches(facts, pattern, node) if node.op in ops else ():
            if (reason := rule.check(found)) is None:
                yield found, None
                break
            refused = refused or (found, reason)
        else:
            if refused:
                yield refused


def warn_of_misspelt_ops(editor: Editor, rule: Rule) -> None:
    """An unknown op may be a custom one, so only a near miss that the model lacks is reported."""
    for name in sorted(ops_in(rule.pattern()) - set(op_names())):
        near = get_close_matches(name, op_names(), n=1, cutoff=0.8)
        if near and not any(node.op == name for body in editor.graph.bodies() for node in body):
            reason = (
                f"The rule {type(rule).__name__} looks for the op {name!r}, which neither "
                f"TensorFlow nor this model has; did you mean {near[0]!r}?"
            )
            editor.warn(editor.graph.main, None, reason)


def apply_rule(work: Workspace, rule: Rule, reason: str) -> bool:
    """Put the replacement in the place of each match. Returns whether anything changed."""
    body, facts = work.body, work.facts(MAX_CONSTANT_ELEMENTS)
    shortcuts: dict[str, Shortcut] = {}
    replaced: set[str] = set()
    leftovers: list[str] = []
    for found, refusal in list(find(rule, facts)):
        root = found.root
        term = None if refusal else rule.replacement(found)
        if isinstance(term, Op) and any(node.name in replaced for node in found.members):
            continue
        if term is None or (refusal := _used_outside(work, found, isinstance(term, Op))):
            work.decline(root.name, str(refusal))
            continue
        leftovers += [edge.node for edge in body.edges(root)]
        if isinstance(term, Input | Constant):
            shortcuts[root.name] = Shortcut(found[term.name], found.controls(), reason)
        else:
            _Builder(work, found, reason).put(term, facts.dtype(Edge(root.name)), root.name)
            replaced.add(root.name)
    bypassed = take_shortcuts(work.editor, body, shortcuts, work.protected, facts.values.is_inert)
    work.remove_unused(leftovers, reason)
    return bypassed or bool(replaced)


def _used_outside(work: Workspace, found: Found, computes: bool) -> str | None:
    """A replacement that computes something would only add to what must stay."""
    names = {node.name for node in found.members}
    if work.other_ports_are_used(found.root.name):
        return f"Another output of {found.root.name!r} is used."
    for node in found.members[:-1] if computes else ():
        if node.name in work.protected or node.name in work.body.returned():
            return f"Its inner value {node.name!r} is an output."
        if user := next((n for n in work.body.readers(node.name) if n.name not in names), None):
            return f"Its inner value {node.name!r} is also read by {user.name!r}."
    return None


class _Builder:
    """Makes the nodes of one replacement."""

    def __init__(self, work: Workspace, found: Found, reason: str) -> None:
        self._work, self._found, self._reason = work, found, reason
        self._controls = found.controls()

    def put(self, term: Term, dtype: DType | None, name: str | None = None) -> Edge:
        """`dtype` is for a plain number. Without a name, the node is a new one."""
        if isinstance(term, Input | Constant):
            return self._found[term.name]
        body, editor, root = self._work.body, self._work.editor, self._found.root
        if isinstance(term, Op):
            node = self._node(term, dtype)
        elif isinstance(term, Literal):
            tensor = Tensor.of(term.value, dtype if isinstance(term.value, int | float) else None)
            # A Const with no input is outside every branch and loop.
            first = body.data(self._found.members[0])[:1] if self._work.has_dataflow_control else ()
            waits = [wait for edge in first for wait in waiting_for(editor, body, edge)]
            node = Node.constant("", tensor, body.spell_all(waits), root.device)
        else:
            raise ModelError("a replacement cannot hold `either`")
        origins = [member.name for member in self._found.members]
        node = node.changed(name=name or body.unique_name(f"{root.name}/{node.op}"))
        if name:
            editor.replace(body, node, self._reason, origins=origins)
        else:
            editor.add(body, node, self._reason, before=root.name, origins=origins)
        return Edge(node.name)

    def _node(self, term: Op, dtype: DType | None) -> Node:
        """Type attrs follow from the operands, as they do in TensorFlow's own Python API."""
        body, definition = self._work.body, op_definition(term.op)
        if definition is None or len(definition.input_arg) != len(term.operands):
            raise ModelError(f"TensorFlow has no op {term.op!r} of {len(term.operands)} inputs")
        defaults = {attr.name: attr.default_value.type for attr in definition.attr}
        types: dict[str, DType | None] = {}
        edges: dict[int, Edge] = {}
        # Numbers come last, to take the type of the operands beside them.
        for at, operand in sorted(
            enumerate(term.operands), key=lambda e: isinstance(e[1], Literal)
        ):
            argument = definition.input_arg[at]
            enum = argument.type or defaults.get(argument.type_attr)
            wanted = types.get(argument.type_attr) or (dtype_of(enum) if enum else dtype)
            edges[at] = self.put(operand, wanted)
            if argument.type_attr:
                types[argument.type_attr] = body.dtype(edges[at])
        inputs = body.spell_all([*(edges[at] for at in sorted(edges)), *self._controls])
        return Node.build("", term.op, inputs, {**types, **term.attrs}, self._found.root.device)

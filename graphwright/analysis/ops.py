"""What running an op can do. `is_stateful` alone does not say: ReadFile, for one, is stateless."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from graphwright.analysis.batch_statistics import SQUARING_OPS, is_batch_variance, is_layer_norm
from graphwright.graph.body import Body
from graphwright.graph.calls import CALL_OPS, CASE_OPS, IF_OPS, called, reachable_functions
from graphwright.graph.model import Graph
from graphwright.graph.node import Node
from graphwright.graph.schema import Message, op_definition

SWITCH_OPS = frozenset({"Switch", "RefSwitch"})
BRANCHING_OPS = SWITCH_OPS | {"_SwitchN"}
MERGE_OPS = frozenset({"Merge", "RefMerge"})
ENTER_OPS = frozenset({"Enter", "RefEnter"})
# Dataflow control: these make values dead, or move them between a loop's iterations.
FLOW_OPS = (
    BRANCHING_OPS
    | MERGE_OPS
    | ENTER_OPS
    | {"Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond"}
    | {"ControlTrigger"}
)
FUSED_BATCH_NORM_OPS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
BATCH_MATMUL_OPS = frozenset({"BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"})
ADD_OPS = frozenset({"Add", "AddV2"})
DIVIDE_OPS = frozenset({"Div", "RealDiv"})
COMPARING_OPS = frozenset({"Greater", "GreaterEqual", "Less", "LessEqual"})
# To the last bit. Add is not, since it also joins strings.
COMMUTATIVE_OPS = frozenset(
    {"AddV2", "Mul", "SquaredDifference", "Equal", "NotEqual", "LogicalAnd", "LogicalOr"}
)
GATHER_OPS = frozenset({"Gather", "GatherV2", "ResourceGather"})
RESHAPING_OPS = frozenset({"Identity", "Reshape", "Squeeze", "ExpandDims"})
SAVE_OPS = frozenset({"Save", "SaveSlices", "SaveV2"})
SELECT_OPS = frozenset({"Select", "SelectV2"})
CONDITIONAL_OPS = IF_OPS | CASE_OPS
UNIFORM_OPS = frozenset({"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"})
VARIABLE_READ_OPS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"}
)
INITIALISED_TEST_OPS = frozenset({"IsVariableInitialized", "VarIsInitializedOp"})
# Where these give a value at all, it is their first input.
PASSING_OPS = SWITCH_OPS | ENTER_OPS | {"Identity", "StopGradient", "Snapshot", "EnsureShape"}


@cache
def _safe_ops() -> frozenset[str]:
    lines = Path(__file__).with_name("safe_ops.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(op for line in lines if not line.startswith("#") for op in line.split())


def is_safe(op: str) -> bool:
    """Whether the op is known to touch nothing outside its session. Functions it calls may."""
    return op in _safe_ops()


@cache
def is_random(op: str) -> bool:
    """Whether the op draws numbers that change from run to run."""
    definition = op_definition(op)
    if definition is None or not definition.is_stateful or op in CALL_OPS:
        return False
    if op.startswith(("Stateful", "Rng")):
        return True
    # These take a seed, and draw nothing in inference.
    is_exempt = op.startswith("Cudnn") or "Dataset" in op or "Queue" in op
    return _takes_a_seed(definition) and not is_exempt


def _takes_a_seed(definition: Message) -> bool:
    return any(attr.name == "seed" for attr in definition.attr)


@cache
def writes_variable(op: str) -> bool:
    prefixes = ("Assign", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")
    if op.startswith((*prefixes, "ResourceScatter", "Rng")) or op.endswith(
        ("CountUpTo", "SliceAssign")
    ):
        return True
    definition = op_definition(op)
    return op.startswith("Scatter") and definition is not None and definition.input_arg[0].is_ref


def writes_table(op: str) -> bool:
    verbs = ("LookupTableInsert", "LookupTableRemove", "LookupTableImport", "InitializeTable")
    return op.startswith(verbs)


def writes_state(graph: Graph, nodes: Iterable[Node]) -> bool:
    """Whether running these nodes of the main graph may change a variable or a table."""
    ops = {node.op for _, node in with_functions(graph, nodes)}
    return any(writes_variable(op) or writes_table(op) for op in ops)


@cache
def is_pure(op: str) -> bool:
    """Whether its outputs follow from its inputs, and running it has no other effect."""
    definition = op_definition(op)
    if definition is None or definition.is_stateful or op in FLOW_OPS or not is_safe(op):
        return False
    # TensorFlow calls these stateless, but they use a handle, write into an input or draw.
    if op.startswith(("TensorArray", "Stack", "Inplace")) or _takes_a_seed(definition):
        return False
    return not any(argument.is_ref for argument in definition.input_arg)


def has_dataflow_control(body: Body) -> bool:
    """In such a body a new Const with no inputs would lie outside its branch or its loop."""
    return any(node.op in FLOW_OPS for node in body.nodes.values())


def may_hold_training_op(graph: Graph) -> bool:
    """Told from the ops alone. If not, no node `draws` or `uses_batch_statistics`."""
    ops = {node.op for body in graph.bodies() for node in body.nodes.values()}
    return any(op in FUSED_BATCH_NORM_OPS or op in SQUARING_OPS or draws(op) for op in ops)


@cache
def draws(op: str) -> bool:
    """Whether the op gives random numbers, even if a seed among its inputs fixes them."""
    # Keras 3 draws a dropout's mask with a stateless op, whose seed it keeps in a variable.
    seeded = ("StatelessRandom", "StatelessTruncated", "StatelessMultinomial")
    return (op.startswith(seeded) and "Get" not in op) or is_random(op)


def uses_batch_statistics(body: Body, node: Node) -> bool:
    """Whether it is a batch norm in training mode, or the variance that an unfused one takes."""
    if node.op in FUSED_BATCH_NORM_OPS:
        return node.get_bool("is_training") and not is_layer_norm(body, node)
    return is_batch_variance(body, node)


def with_functions(graph: Graph, nodes: Iterable[Node]) -> Iterator[tuple[Body, Node]]:
    """These nodes of the main graph, then every node of the functions that they call."""
    nodes = list(nodes)
    yield from ((graph.main, node) for node in nodes)
    for body in reachable_functions(graph, nodes, gradients=False).values():
        yield from ((body, node) for node in body)


def unsafe_ops(body: Body, node: Node) -> list[str]:
    """What this one node would run that is neither known to be safe nor a library function."""
    if node.op == "Print" or (
        node.op == "PrintV2" and "://" not in node.get_string("output_stream")
    ):
        return []  # It writes only to the sandbox's log.
    # A registered op wins over a function of the same name, and a call may name an op.
    return [
        op
        for op in (node.op, *called(body, node))
        if not is_safe(op) and (op not in body.functions or op_definition(op) is not None)
    ]

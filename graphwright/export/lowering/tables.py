"""A lookup table that is filled once from constants, as a search through those constants."""

from graphwright.export.lowering.spelling import spellings
from graphwright.graph.body import Body
from graphwright.graph.calls import past_identities
from graphwright.graph.dtypes import BOOL, INT32
from graphwright.graph.editor import Editor
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait

# Each input is compared with every key.
_MAX_KEYS = 1 << 16


def lower_tables(editor: Editor) -> None:
    """An export has no loader to fill a table."""
    main = editor.graph.main
    fillers = [node for node in main if node.op in Trait.FILL_TABLE]
    for op in spellings(editor, ("LookupTableFindV2",)):
        handle, x, default = op.inputs
        table = _origin(main, handle) if op.body is main else None
        found = [each for each in fillers if _origin(main, main.data(each)[0]) is table]
        if table is None or table.op != "HashTableV2" or len(found) != 1:
            continue
        if len(main.data(found[0])) != 3:  # It is filled from a file or a dataset.
            continue
        keys, values = (_origin(main, edge) for edge in main.data(found[0])[1:])
        if not (keys.op == values.op == "Const" and 0 < keys.get_tensor().size <= _MAX_KEYS):
            continue
        matches = op("Equal", op("ExpandDims", x, -1), Edge(keys.name))
        hits = op("Cast", matches, SrcT=BOOL)
        dtype = values.get_type("dtype")
        chosen = op(
            "GatherV2",
            Edge(values.name),
            op("ArgMax", hits, -1, output_type=INT32),
            0,
            Tparams=dtype,
        )
        op.finish(op("SelectV2", op("Greater", op("Max", hits, -1), 0), chosen, default, T=dtype))


def _origin(body: Body, edge: Edge) -> Node:
    return body[past_identities(body, edge).node]

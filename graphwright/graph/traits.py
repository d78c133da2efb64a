"""What each of TensorFlow's ops is for, in one table. Ask with `node.op in Trait.ADD`.

`analysis/ops.py` answers what follows from an op's definition, such as whether it is pure.
"""

Ops = frozenset[str]


class Trait:
    """Each is the set of the ops that the table gives it to."""

    # Functions
    CALL: Ops  # Runs one function, once.
    IF: Ops
    CASE: Ops
    CONDITIONAL: Ops  # An If or a Case.
    WHILE: Ops
    # Dataflow control
    FLOW: Ops  # Makes values dead, or moves them between a loop's iterations.
    BRANCH: Ops  # Only one of its outputs is live.
    SWITCH: Ops  # A branch on a bool.
    MERGE: Ops
    ENTER: Ops
    EXIT: Ops
    BACK_EDGE: Ops
    # Inputs and state
    PLACEHOLDER: Ops
    REQUIRED_INPUT: Ops  # A placeholder with no default.
    DEQUEUE: Ops  # Takes the next examples from an input pipeline.
    VARIABLE: Ops
    ASSIGN: Ops  # Gives a variable a whole new value.
    UPDATE: Ops  # Assigns to a resource variable, adds to it or subtracts from it.
    UPDATE_REF: Ops  # The same, for a reference variable.
    READ: Ops  # Reads a resource variable.
    TEST_INITIALISED: Ops
    SAVE: Ops
    RESTORE: Ops
    FILL_TABLE: Ops
    IMPORT_TABLE: Ops  # Fills a table as a saver does.
    FILE_TABLE: Ops  # Fills a table from a file.
    # Values that are only handed on or moved about
    PASS: Ops  # Where it gives a value at all, that is its first input.
    PASS_REF: Ops  # Hands on a reference. Less its `Ref`, the op does so for a value.
    COPY: Ops  # Gives its input, and changes neither a gradient nor a stated shape.
    WATCH: Ops  # Returns its first input, after checking or printing it.
    RESHAPE: Ops  # Keeps the elements and their order.
    MOVE: Ops  # Gives elements of its first input, picked, repeated, padded or cast.
    JOIN: Ops  # Gives elements of any of its inputs.
    KEEP_CHANNELS: Ops  # A move for which `channels_after` knows where the channels go.
    GATHER: Ops
    SELECT: Ops
    # Shapes
    MEASURE: Ops  # Reads only the shape of its input.
    SAME_SHAPE: Ops  # Its first output has the shape of its first input.
    SHAPE_GIVEN: Ops  # Its first input is the shape of its output.
    # Arithmetic
    ADD: Ops
    SHIFT: Ops  # Adds or subtracts.
    DIVIDE: Ops
    SCALE: Ops  # Multiplies or divides.
    SQUARE: Ops
    COMMUTE: Ops  # To the last bit. Add does not, since it also joins strings.
    COMPARE: Ops  # By order.
    DECIDE: Ops  # Picks or saturates, and so can hide a change in its input.
    PREPARE_LOSS: Ops  # What a loss or a metric does to a prediction before it meets the labels.
    LAYER: Ops  # A convolution or a dense layer, which is linear in its weights.
    BATCH_MATMUL: Ops
    BATCH_NORM: Ops
    FUSED_BATCH_NORM: Ops
    UNIFORM: Ops  # Draws from [0, 1).
    # Corners, at which runtimes may differ
    EQUAL: Ops  # Tests for equality, or for its lack.
    DIVIDE_WHOLE: Ops  # Gives a whole quotient, or a remainder.
    BITWISE: Ops
    ROUND: Ops
    CLIP: Ops
    PICK: Ops  # Gives some elements of its first input, or their magnitudes, in another order.
    RANK: Ops  # Gives positions in order of value, so ties matter.
    SUPPRESS: Ops  # Non-max suppression.
    FILTER: Ops  # How many results it gives depends on the values.
    ACCUMULATE: Ops  # Combines the elements that share an index or a value.
    UNSORTED_SEGMENT: Ops
    LOOKUP: Ops  # Finds keys in a table.
    GUARD: Ops  # Can keep a NaN or an infinity out of its result.
    PARTIAL: Ops  # Is not finite where its last input is zero or negative.
    SQUASH: Ops  # Gives nearly the same result for all large inputs.
    SIZED: Ops  # An integer input sets the size of its result, or how long it runs.
    RESIZE: Ops
    WINDOW: Ops  # Needs an input of some least size.
    SPECTRUM: Ops
    # Strings
    PARSE_EXAMPLE: Ops
    DECODE_IMAGE: Ops


_TABLE = {
    "PartitionedCall StatefulPartitionedCall": "CALL",
    "If StatelessIf": "IF CONDITIONAL",
    "Case StatelessCase": "CASE CONDITIONAL",
    "While StatelessWhile": "WHILE",
    "Switch": "FLOW BRANCH SWITCH PASS MOVE SAME_SHAPE PREPARE_LOSS",
    "RefSwitch": "FLOW BRANCH SWITCH PASS PASS_REF MOVE SAME_SHAPE",
    "_SwitchN": "FLOW BRANCH",
    "Merge RefMerge": "FLOW MERGE JOIN",
    "Enter": "FLOW ENTER PASS MOVE SAME_SHAPE",
    "RefEnter": "FLOW ENTER PASS PASS_REF MOVE SAME_SHAPE",
    "Exit RefExit": "FLOW EXIT",
    "NextIteration RefNextIteration": "FLOW BACK_EDGE",
    "LoopCond ControlTrigger": "FLOW",
    "Placeholder PlaceholderV2": "PLACEHOLDER REQUIRED_INPUT",
    "PlaceholderWithDefault": "PLACEHOLDER",
    "IteratorGetNext IteratorGetNextSync": "DEQUEUE",
    "QueueDequeueV2 QueueDequeueManyV2 QueueDequeueUpToV2": "DEQUEUE",
    "Variable VariableV2 VarHandleOp": "VARIABLE",
    "AssignVariableOp": "ASSIGN UPDATE",
    "AssignAddVariableOp AssignSubVariableOp": "UPDATE",
    "Assign": "ASSIGN UPDATE_REF",
    "AssignAdd AssignSub": "UPDATE_REF",
    "ReadVariableOp ResourceGatherNd VariableShape": "READ",
    "ResourceGather": "READ GATHER",
    "VarIsInitializedOp": "READ TEST_INITIALISED",
    "IsVariableInitialized": "TEST_INITIALISED",
    "Save SaveSlices SaveV2": "SAVE",
    "Restore RestoreSlice RestoreV2": "RESTORE",
    "InitializeTable InitializeTableV2 InitializeTableFromDataset": "FILL_TABLE",
    "InitializeTableFromTextFile InitializeTableFromTextFileV2": "FILL_TABLE FILE_TABLE",
    "LookupTableImport LookupTableImportV2": "FILL_TABLE IMPORT_TABLE",
    "Identity": "COPY PASS RESHAPE MOVE KEEP_CHANNELS SAME_SHAPE",
    "RefIdentity": "PASS_REF",
    "EnsureShape": "PASS MOVE KEEP_CHANNELS SAME_SHAPE",
    "Snapshot": "COPY PASS MOVE SAME_SHAPE",
    "StopGradient": "PASS MOVE SAME_SHAPE",
    "CheckNumerics CheckNumericsV2 Print DebugIdentity DebugIdentityV2 DebugIdentityV3": "WATCH",
    "Reshape": "RESHAPE MOVE KEEP_CHANNELS PREPARE_LOSS",
    "Squeeze ExpandDims": "RESHAPE MOVE KEEP_CHANNELS",
    "Cast": "MOVE KEEP_CHANNELS SAME_SHAPE PREPARE_LOSS",
    "Transpose BatchToSpaceND": "MOVE KEEP_CHANNELS",
    "Slice StridedSlice Unpack Unique Tile BroadcastTo Pad": "MOVE",
    "Pack ConcatV2 Split IdentityN": "JOIN",
    "Gather GatherV2": "GATHER",
    "Select SelectV2": "SELECT",
    "Shape Size Rank": "MEASURE",
    "OnesLike Relu Relu6 LeakyRelu Elu Selu Exp Rsqrt": "SAME_SHAPE",
    "ZerosLike Log": "SAME_SHAPE PREPARE_LOSS",
    "Neg Max": "PREPARE_LOSS",
    "Tanh Sigmoid Softmax": "SAME_SHAPE DECIDE",
    "Fill RandomStandardNormal TruncatedNormal": "SHAPE_GIVEN",
    "RandomUniform StatelessRandomUniform StatelessRandomUniformV2": "SHAPE_GIVEN UNIFORM",
    "Add": "ADD SHIFT",
    "AddV2": "ADD SHIFT COMMUTE",
    "Sub": "SHIFT",
    "BiasAdd": "SHIFT SAME_SHAPE",
    "Mul": "SCALE COMMUTE",
    "Div RealDiv": "DIVIDE SCALE",
    "Square": "SQUARE SAME_SHAPE",
    "SquaredDifference": "SQUARE COMMUTE",
    "Equal NotEqual LogicalAnd LogicalOr": "COMMUTE",
    "Greater GreaterEqual Less LessEqual": "COMPARE DECIDE",
    "ArgMax": "DECIDE PREPARE_LOSS",
    "LogSoftmax ArgMin TopKV2 Sign Round CTCGreedyDecoder CTCBeamSearchDecoder": "DECIDE",
    "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4": "DECIDE",
    "NonMaxSuppressionV5 CombinedNonMaxSuppression": "DECIDE",
    "Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Conv3DBackpropInputV2": "LAYER",
    "MatMul Einsum": "LAYER",
    "BatchMatMul BatchMatMulV2 BatchMatMulV3": "LAYER BATCH_MATMUL",
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": "BATCH_NORM FUSED_BATCH_NORM SAME_SHAPE",
    "BatchNormWithGlobalNormalization": "BATCH_NORM",
    "Equal NotEqual": "EQUAL",
    "FloorDiv TruncateDiv FloorMod TruncateMod Mod Div": "DIVIDE_WHOLE",
    "BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift": "BITWISE",
    "Round Rint Floor Ceil": "ROUND",
    "Maximum Minimum ClipByValue": "CLIP",
    "Max Min Abs TopKV2 ReverseV2 Roll GatherNd SplitV PadV2 MirrorPad": "PICK",
    "TensorListFromTensor TensorListGetItem": "PICK",
    "ArgMax ArgMin TopKV2 InTopKV2": "RANK",
    "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3": "RANK SUPPRESS FILTER",
    "NonMaxSuppressionV4 NonMaxSuppressionV5 CombinedNonMaxSuppression": "RANK SUPPRESS FILTER",
    "Where DynamicPartition ListDiff": "FILTER",
    "Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 ScatterNd DynamicStitch": "ACCUMULATE",
    "TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin": "ACCUMULATE",
    "Bincount DenseBincount SegmentSum SegmentMean SegmentMax SegmentMin": "ACCUMULATE SIZED",
    "SegmentProd SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN": "ACCUMULATE SIZED",
    "UnsortedSegmentSum UnsortedSegmentProd": "ACCUMULATE UNSORTED_SEGMENT SIZED",
    "UnsortedSegmentMax UnsortedSegmentMin": "ACCUMULATE UNSORTED_SEGMENT SIZED",
    "LookupTableFind LookupTableFindV2": "LOOKUP",
    "Select SelectV2 DivNoNan MulNoNan Xdivy Xlogy Xlog1py": "GUARD",
    "Div RealDiv Reciprocal Log Sqrt Rsqrt": "PARTIAL",
    "Sigmoid Tanh Softmax": "SQUASH",
    "Fill Range LinSpace Tile BroadcastTo Pad PadV2 OneHot ScatterNd SparseToDense": "SIZED",
    "TensorListReserve TensorArrayV3 While StatelessWhile RaggedRange RandomUniform": "SIZED",
    "ResizeNearestNeighbor ResizeBilinear ResizeBicubic ResizeArea ScaleAndTranslate": "RESIZE",
    "Conv2D Conv3D DepthwiseConv2dNative MaxPool AvgPool MaxPool3D AvgPool3D": "WINDOW",
    "RFFT FFT AudioSpectrogram AudioMicrofrontend": "WINDOW SPECTRUM",
    "ParseExample ParseExampleV2 ParseSingleExample": "PARSE_EXAMPLE",
    "ParseSequenceExample ParseSequenceExampleV2 ParseSingleSequenceExample": "PARSE_EXAMPLE",
    "DecodeJpeg DecodeAndCropJpeg DecodePng DecodeImage DecodeBmp": "DECODE_IMAGE",
}

for _trait in Trait.__annotations__:
    _rows = (ops.split() for ops, traits in _TABLE.items() if _trait in traits.split())
    setattr(Trait, _trait, frozenset().union(*_rows))

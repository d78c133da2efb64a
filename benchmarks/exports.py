"""How many real models reach each runtime with the right numbers, beside the stock converters.

Everyone gets the same hints: the outputs, the inputs' shapes, and the values of flags and rates.
A file counts if its own runtime gives TensorFlow's outputs on the manifest's input.
"""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.corpus import Listed, models_that_run
from graphwright.config.recipe import parse_recipe
from graphwright.errors import GraphwrightError
from graphwright.graph.dtypes import Array
from graphwright.graph.traits import Trait
from graphwright.graph.variables import checkpoint_prefix
from graphwright.graph.walks import upstream
from graphwright.pipeline.one_model import rewrite_model
from graphwright.runtime.sandbox import in_sandbox
from support.shared import CORPUS

SUFFIXES = {"litert": ".tflite", "onnx": ".onnx", "openvino": ".xml"}
WAYS = ("stock", "grappler", "graphwright")
_DECODERS = {"DecodeWav", "DecodeJpeg", "DecodeBase64"}
# What a target has no op or no type for, in any spelling that keeps the model's interface.
_BEYOND = {
    "litert": {*_DECODERS, "bfloat16"},
    "onnx": _DECODERS,
    "openvino": _DECODERS,
}
Tensors = dict[str, Array]


def run(scratch: Path) -> None:
    _compress_efficientnet(scratch)
    if not (CORPUS / "manifest.json").exists():
        print(f"Skipped: there is no manifest.json in {CORPUS}")
        return
    counts = Counter[tuple[str, str]]()
    for number, listed in enumerate(filter(_is_deployable, models_that_run(CORPUS))):
        (folder := scratch / str(number)).mkdir()
        needs, right = _needs(listed), _convert_each_way(listed, folder)
        for target in SUFFIXES:
            ways = [way for way in WAYS if right[target, way] is True]
            is_expressible = bool(ways) or needs.isdisjoint(_BEYOND[target])
            is_lost = "stock" in ways and "graphwright" not in ways
            marks = ["all", *ways, *["expressible"] * is_expressible, *["lost"] * is_lost]
            marks += [f"{way} wrong" for way in WAYS if right[target, way] is False]
            counts.update((target, mark) for mark in marks)
            if is_expressible and "graphwright" not in ways:
                print(f"  {listed.name}, {target} {ways}: {right[target, 'graphwright']!s:.200}")
    columns = ["all", "expressible", *WAYS, "lost", *(f"{way} wrong" for way in WAYS)]
    for target in SUFFIXES:
        print(target, ", ".join(f"{column} {counts[target, column]}" for column in columns))


def _compress_efficientnet(scratch: Path) -> None:
    import keras

    keras.utils.set_random_seed(0)
    keras.applications.EfficientNetB0(weights=None).export(str(scratch / "b0"), verbose=False)
    for weights in ("float16", "int8"):
        recipe = {
            "rewrites": ["prune", "freeze_variables", "fold", {"compress": {"weights": weights}}],
            "verify": {"budget": {"max_error": 0.02, "agreement": 0.99}},
            "export": list(SUFFIXES),
        }
        result = rewrite_model(str(scratch / "b0"), str(scratch / weights), parse_recipe(recipe))
        sizes = {"source": result.bytes_before, "output": result.bytes_after}
        sizes |= {row["target"]: row["bytes"] for row in result.exports}
        figures = ", ".join(f"{name} {(size or 0) / 2**20:.1f} MiB" for name, size in sizes.items())
        print(f"EfficientNetB0 in {weights}: {result.error or result.verification}; {figures}")


def _is_deployable(listed: Listed) -> bool:
    """It takes an input, has its weights, and is not random."""
    is_whole = _needs(listed).isdisjoint(Trait.VARIABLE) or checkpoint_prefix(listed.read())
    takes_input = listed.entry["feed"].keys() - _flags(listed).keys()
    return bool(takes_input and is_whole and listed.entry.get("repeatable") is not False)


def _needs(listed: Listed) -> set[str]:
    """Its ops, and its inputs' types."""
    feeds = listed.entry["feed"]
    nodes = upstream(listed.read().graphs[0].main, listed.entry["outputs"], feeds)
    return {node.op for node in nodes.values()} | {each["dtype"] for each in feeds.values()}


def _flags(listed: Listed) -> dict[str, Any]:
    feeds = listed.entry["feed"].items()
    return {name: each["value"] for name, each in feeds if "value" in each and not each["shape"]}


def _convert_each_way(listed: Listed, folder: Path) -> dict[tuple[str, str], bool | str]:
    """Whether each file is right, or else why there is none that runs."""
    model, flags = listed.read(), _flags(listed)
    graph, source = model.graphs[0], listed.folder / listed.name
    outputs = [name if ":" in name else f"{name}:0" for name in listed.entry["outputs"]]
    expected = dict(zip(outputs, listed.run(model), strict=True))
    feeds = listed.feeds(model, frozenset(flags))
    key, signature = listed.signature(model)
    infos = [*signature.inputs.items(), *signature.outputs.items()] if signature else []
    keys = [(name, info.name) for name, info in infos]
    right = {}

    recipe = {
        "outputs": listed.entry["outputs"],
        "inputs": [name for name in feeds if "Placeholder" not in graph.main[name[:-2]].op],
        "rewrites": [{"freeze": {"values": flags}}] if flags else [],
        "verify": {"feeds": {name: {"shape": list(each.shape)} for name, each in feeds.items()}},
        "export": [{target: {"required": False, "signature": key}} for target in SUFFIXES],
    }
    result = rewrite_model(str(source), str(folder / "ours" / source.name), parse_recipe(recipe))
    rows = {row["target"]: row for row in result.exports}
    for target in SUFFIXES:
        row = rows.get(target, {"uri": None, "error": result.error})
        ours = row["uri"] and _attempt(_is_right, Path(row["uri"]), feeds, expected, keys)
        right[target, "graphwright"] = str(row["error"]) if ours is None else ours

    frozen = _attempt(_freeze, listed, key, feeds, outputs, flags, folder)
    for target, way in ((target, way) for target in SUFFIXES for way in WAYS[:2]):
        path = folder / f"{way}{SUFFIXES[target]}"
        if isinstance(frozen, str):
            right[target, way] = frozen
            continue
        fed = dict(zip(frozen[0], feeds.values(), strict=True))
        wanted = dict(zip(frozen[1], (expected[name] for name in outputs), strict=True))
        failure = _attempt(_stock, folder / f"{way}.pb", path, fed, list(wanted))
        right[target, way] = failure or _attempt(_is_right, path, fed, wanted, [])
    return right


def _attempt(function: Any, *arguments: Any) -> Any:
    try:
        return in_sandbox(_caught, function, *arguments)
    except GraphwrightError as error:
        return str(error)


def _caught(function: Any, *arguments: Any) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _freeze(
    listed: Listed, key: str | None, feeds: Tensors, outputs: list[str], flags: Any, folder: Path
) -> tuple[list[str], list[str]]:
    """By TensorFlow's own tools, as stock.pb and grappler.pb. Returns the tensors' names there."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
    from tensorflow.python.grappler.tf_optimizer import OptimizeGraph

    v1, model, inputs = tf.compat.v1, listed.read(), list(feeds)
    if "object_graph_def" in model.graphs[0].parts:
        # Without Keras 2 installed, the loader cannot revive its optimisers, which are not needed.
        tf.__internal__.tracking.AutoTrackable.add_slot = lambda _, var, **__: tf.Variable(
            tf.zeros(var.shape)
        )
        loaded = tf.saved_model.load(str(listed.folder / listed.name))
        function = convert_variables_to_constants_v2(
            loaded.signatures[key], lower_control_flow=False
        )
        graph_def = function.graph.as_graph_def()
        inputs, outputs = (
            [each.name for each in side] for side in (function.inputs, function.outputs)
        )
    else:
        with listed.session(model) as session:
            nodes = [name.partition(":")[0] for name in outputs]
            graph_def = v1.graph_util.convert_variables_to_constants(
                session, session.graph_def, nodes
            )
    fed = dict(zip(inputs, feeds.values(), strict=True))
    for node in graph_def.node:
        with tf.Graph().as_default():
            if node.name in flags:
                value = tf.constant(flags[node.name], node.attr["dtype"].type, name=node.name)
                node.CopyFrom(value.op.node_def)
            elif (array := fed.get(f"{node.name}:0")) is not None:
                node.CopyFrom(v1.placeholder(array.dtype, array.shape, node.name).op.node_def)
    graph_def = v1.graph_util.extract_sub_graph(
        graph_def, [n.partition(":")[0] for n in outputs + inputs]
    )
    (folder / "stock.pb").write_bytes(graph_def.SerializeToString())
    with tf.Graph().as_default():
        meta = v1.train.export_meta_graph(graph_def=graph_def)
    meta.collection_def["train_op"].node_list.value.extend(inputs + outputs)
    config = v1.ConfigProto()
    # Its fused kernels are TensorFlow's own, and no converter has them.
    config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF
    (folder / "grappler.pb").write_bytes(OptimizeGraph(config, meta).SerializeToString())
    return inputs, outputs


def _stock(source: Path, path: Path, feeds: Tensors, outputs: list[str]) -> None:
    import tensorflow as tf

    if path.suffix == ".tflite":
        arrays = ([name.removesuffix(":0") for name in side] for side in (feeds, outputs))
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(source), *arrays)
        path.write_bytes(converter.convert())
    elif path.suffix == ".onnx":
        import tf2onnx

        graph_def = tf.compat.v1.GraphDef.FromString(source.read_bytes())
        names = {"input_names": list(feeds), "output_names": outputs}
        tf2onnx.convert.from_graph_def(graph_def, output_path=str(path), **names)
    else:
        import openvino

        model = openvino.convert_model(source, output=outputs)
        openvino.save_model(model, path, compress_to_fp16=False)


def _is_right(path: Path, feeds: Tensors, expected: Tensors, keys: list[tuple[str, str]]) -> bool:
    """`keys` are the signature's, each with its tensor."""

    def public(values: Tensors) -> Tensors:
        keyed = {key: values[tensor] for key, tensor in keys if tensor in values}
        return keyed or {name.removesuffix(":0"): each for name, each in values.items()}

    found, wanted = _outputs(path, public(feeds)), public(expected)
    # A stock converter may rename an output, and then its position is all that there is.
    pairs = [(each, found.get(name)) for name, each in wanted.items()]
    if any(actual is None for _, actual in pairs):
        pairs = list(zip(wanted.values(), found.values(), strict=True))
    return all(
        np.shape(actual) == each.shape
        and np.allclose(
            np.float64(actual),
            np.float64(each),
            2e-3,
            2e-3 * np.abs(np.float64(each)).max(initial=0),
        )
        for each, actual in pairs
    )


def _outputs(path: Path, feeds: Tensors) -> Tensors:
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        lite = Interpreter(str(path))
        if lite.get_signature_list():
            runner = lite.get_signature_runner()
            return dict(runner(**{name: feeds[name] for name in runner.get_input_details()}))
        lite.allocate_tensors()
        for each in lite.get_input_details():
            lite.set_tensor(each["index"], feeds[each["name"]])
        lite.invoke()
        return {each["name"]: lite.get_tensor(each["index"]) for each in lite.get_output_details()}
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(str(path))
        fed = {each.name: feeds[each.name.removesuffix(":0")] for each in session.get_inputs()}
        names = [each.name.removesuffix(":0") for each in session.get_outputs()]
        return dict(zip(names, session.run(None, fed), strict=True))
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    fed = {
        at: next(feeds[short] for name in each.names if (short := name.removesuffix(":0")) in feeds)
        for at, each in enumerate(compiled.inputs)
    }
    values = compiled(fed)
    return {
        min(each.names, key=len).removesuffix(":0"): np.array(values[each])
        for each in compiled.outputs
    }

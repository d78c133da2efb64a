"""Models that use common ops at the edges of their domains, each judged in the real runtimes.

Many share one file, because converting is what takes the time.
"""

import re

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

from support.runtimes import TARGETS, exported, file_of, interpreter, litert_ops, normal, run_file


def saved(folder, serve, **specs):
    """`serve` takes the inputs by name, and returns the outputs by name."""
    signature = [tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in specs.items()]
    function = tf.function(
        lambda *given: serve(**dict(zip(specs, given, strict=True))),
        input_signature=signature,
        autograph=False,
    )
    tf.saved_model.save(tf.Module(), str(folder / "m"), function)
    return folder / "m"


def assert_right(path, serve, **feeds):
    found = run_file(path, feeds)
    for key, expected in serve(**{name: tf.constant(each) for name, each in feeds.items()}).items():
        np.testing.assert_allclose(
            found[key], expected, rtol=1e-4, atol=1e-30, strict=True, err_msg=f"{path.name}: {key}"
        )


def all_right(folder, serve, specs, feeds, targets=TARGETS, **recipe):
    result = exported(folder, saved(folder, serve, **specs), export=list(targets), **recipe)
    for at in range(len(targets)):
        for each in feeds:
            assert_right(file_of(result, at), serve, **each)
    return result


def test_integers_divide_count_and_pad_as_in_tensorflow(tmp_path):
    def serve(seconds, words):
        ones = tf.ones_like(words, tf.float32)
        mask = tf.cast(words >= 0, tf.float32)
        count = tf.reduce_sum(mask, 1)
        bins = tf.reshape(tf.maximum(words, 0) % 16, [-1, 1])
        return {
            "hour": seconds // 3600,
            "minute": seconds // 60 % 60,
            "towards_zero": tf.truncatediv(seconds, 7),
            "present": tf.reduce_sum(tf.one_hot(words, 6), 1),
            "counts": tf.scatter_nd(bins, tf.reshape(ones, [-1]), [16]),
            "by_word": tf.math.unsorted_segment_sum(ones, tf.minimum(words, 5), 6),
            "distinct": tf.unique(tf.reshape(words, [-1])).y,
            "commonest": tf.argmax(tf.reduce_sum(tf.one_hot(words, 6), 1), 1),
            "mean": tf.where(count > 0, tf.reduce_sum(mask * 3, 1) / count, 0.0),
        }

    specs = {"seconds": ([None], tf.int32), "words": ([None, 4], tf.int32)}
    seconds = np.int32([-100, -3600, -3601, 0, 59, 20_000_001, 1_700_003_599, -2_000_000_001])
    words = np.int32([[5, 5, 2, -1], [-1] * 4, [4, 1, 1, 4]])
    all_right(tmp_path, serve, specs, [{"seconds": seconds, "words": words}])


def test_small_values_keep_their_size(tmp_path):
    def serve(x):
        return {
            "log_softplus": tf.math.log(tf.nn.softplus(tf.minimum(x, 60.0) - 1)),
            "log_sigmoid": tf.math.log(tf.sigmoid(tf.minimum(x, -1.0))),
            "log1p": tf.math.log1p(tf.abs(x)),
            "expm1": tf.math.expm1(x / 8),
            "sinh": tf.sinh(x / 8),
            "tail": tf.math.erfc(x / 8),
        }

    x = np.float32([-60, -20, -17, -1e-6, 1e-12, 3e-5, 0.4, 30, 60])
    verify = {"feeds": {"x": {"range": [-60, 60]}}}
    all_right(tmp_path, serve, {"x": ([None], tf.float32)}, [{"x": x}], verify=verify)


def test_a_nearest_resize_takes_tensorflows_pixels_at_any_size(tmp_path):
    def serve(image):
        return {
            "centred": tf.image.resize(image, [24, 20], "nearest"),
            "cornered": tf.compat.v1.image.resize_nearest_neighbor(image, [23, 46], True),
        }

    feeds = [{"image": normal(1, *size, 1)} for size in ((224, 224), (80, 14), (480, 650), (3, 1))]
    all_right(tmp_path, serve, {"image": ([1, None, None, 1], tf.float32)}, feeds)


def test_a_detector_returns_only_the_boxes_that_it_found(tmp_path):
    anchors = np.float32([[at, 0, at + 1.5, 1] for at in range(40)])

    def serve(logits):
        scores = tf.sigmoid(logits)
        kept = tf.image.non_max_suppression(anchors, scores, 8, 0.1, 0.6)
        return {"boxes": tf.gather(anchors, kept), "scores": tf.gather(scores, kept)}

    empty = np.full(40, -5, np.float32)
    few = np.where(np.isin(np.arange(40), [11, 12, 30]), np.arange(40) / 10, empty).astype("f")
    feeds = [{"logits": each} for each in (few, empty, normal(40) * 2)]
    all_right(tmp_path, serve, {"logits": ([40], tf.float32)}, feeds)


def test_openvino_refuses_int64_beyond_32_bits_unless_a_range_rules_it_out(tmp_path):
    def serve(user):
        return {"row": tf.gather(normal(89, 2), tf.math.floormod(user, 89, name="bucket"))}

    source = saved(tmp_path, serve, user=([None], tf.int64))
    result = exported(
        tmp_path, source, export=["litert", "onnx", {"openvino": {"required": False}}]
    )
    for at in (0, 1):
        assert_right(
            file_of(result, at), serve, user=np.int64([-3, 2**24 + 1, 9_007_199_254_740_993])
        )
    assert result.exports[2]["status"] == "failed"
    assert re.search(
        r"FloorMod \(node '\S*bucket'\).* beyond 32 bits.*`range`", result.exports[2]["error"]
    )

    (bounded := tmp_path / "bounded").mkdir()
    verify = {"feeds": {"user": {"range": [0, 2_000_000_000]}}}
    result = exported(bounded, source, export=["openvino"], verify=verify)
    assert_right(file_of(result), serve, user=np.int64([3, 2**24 + 1, 1_999_999_999]))


def test_openvino_takes_the_int64_ids_masks_and_times_of_ordinary_models(tmp_path):
    def serve(ids, mask, label, milliseconds):
        rows = tf.gather(normal(30, 2), tf.where(ids < 0, ids + 30, ids))
        return {
            "rows": rows * tf.cast(mask[..., None], tf.float32),
            "padding": ids == 0,
            "label": tf.one_hot(label, 3),
            "capped": tf.clip_by_value(label, 0, 9),
            "days": tf.cast(tf.reshape(milliseconds, [-1, 1]), tf.float32) / 86_400_000,
        }

    specs = dict.fromkeys(("ids", "mask", "label", "milliseconds"), ([None], tf.int64))
    values = [29, -1, 0], [1, 1, 0], [2**32 + 1, -1, 2], [1_700_000_000_000, 0, -5]
    feeds = dict(zip(specs, map(np.int64, values), strict=True))
    all_right(tmp_path, serve, specs, [feeds], ["openvino"])


def test_onnx_takes_a_table_of_strings(tmp_path):
    lookup = keras.layers.StringLookup(vocabulary=["café", "tea", "water"], mask_token="")
    network = keras.Sequential([keras.Input((2,), dtype="string", name="drink"), lookup])
    network.export(str(tmp_path / "m"), verbose=False)
    path = file_of(exported(tmp_path, tmp_path / "m", export=["onnx"]))
    drinks = np.array([["water", "café"], ["", "milk"]], object)
    assert run_file(path, {"drink": drinks})["output_0"].tolist() == [[4, 2], [0, 1]]


def test_one_key_names_an_input_and_an_output(tmp_path):
    def serve(x, memory):
        memory = memory * 0.5 + x
        return {"level": memory * memory, "memory": memory}

    specs = dict.fromkeys(("x", "memory"), ([None, 3], tf.float32))
    all_right(tmp_path, serve, specs, [{"x": normal(2, 3), "memory": normal(2, 3) ** 2}])


def test_fake_quant_around_a_convolution(tmp_path):
    rounded, limits = tf.quantization.fake_quant_with_min_max_vars, np.float32([0.5, 1, 2])

    def serve(x):
        kernel = tf.quantization.fake_quant_with_min_max_vars_per_channel(
            normal(2, 2, 2, 3) / 3, -limits, limits, narrow_range=True
        )
        y = tf.nn.conv2d(rounded(x, -2.0, 2.5), kernel, 1, "VALID") + normal(3)
        return {"y": rounded(tf.nn.relu(y), 0.0, 6.0)}

    all_right(tmp_path, serve, {"x": ([None, 5, 5, 2], tf.float32)}, [{"x": normal(2, 5, 5, 2)}])


@pytest.mark.parametrize("unroll", [True, False])
def test_a_stateful_rnn_keeps_its_state_in_litert(tmp_path, unroll):
    rnn = keras.layers.LSTM(3, stateful=True, unroll=unroll)
    network = keras.Sequential([keras.Input(batch_shape=(1, 2, 4), name="x"), rnn])
    network(normal(1, 2, 4))  # So that the state which is saved is not all zeros.
    spec = tf.TensorSpec((1, 2, 4), name="x")
    network.export(str(tmp_path / "m"), verbose=False, input_signature=[spec])
    result = exported(tmp_path, tmp_path / "m", export=["litert", {"onnx": {"required": False}}])
    assert "ONNX keeps no state" in result.exports[1]["error"]
    assert "ASSIGN_VARIABLE" in litert_ops(file_of(result))
    call = interpreter(file_of(result)).get_signature_runner()
    for x in normal(4, 1, 2, 4):
        np.testing.assert_allclose(call(x=x)["output_0"], network(x), rtol=1e-4, atol=1e-6)


def test_a_spectrogram_reaches_onnx(tmp_path):
    def serve(audio):
        return {"power": tf.abs(tf.signal.stft(audio, 20, 8, fft_length=32)) + 1}

    specs, feeds = {"audio": ([None, None], tf.float32)}, [{"audio": normal(2, 101)}]
    all_right(tmp_path, serve, specs, feeds, ["onnx"])


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_a_recipe_accepts_the_cut_that_is_advised_inside_a_function(tmp_path, side):
    def layers(x):
        return tf.tanh(tf.tanh(x @ normal(3, 3)) @ normal(3, 3))

    @tf.function
    def lacking(x):
        return tf.math.bessel_i0e(x) * 2

    def serve(x):
        return {"y": layers(lacking(x)) if side == "inputs" else lacking(layers(x))}

    source = saved(tmp_path, serve, x=([None, 3], tf.float32))
    error = exported(tmp_path, source, export=["onnx"]).error
    assert "ONNX lacks BesselI0e" in error
    [name] = re.findall(rf"`{side}: \[(\S+)\]`", error)
    path = file_of(exported(tmp_path, source, export=["onnx"], **{side: [name]}))
    import onnxruntime

    session, x = onnxruntime.InferenceSession(str(path)), normal(2, 3)
    [found] = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(found, layers(x * 2 if side == "inputs" else x), rtol=1e-4)


def test_litert_takes_a_3d_network_as_2d_layers(tmp_path):
    def serve(scan):
        y = tf.nn.conv3d(scan, normal(3, 2, 3, 2, 4), [1, 2, 1, 2, 1], "SAME")
        y = tf.nn.conv3d(tf.nn.max_pool3d(y, 2, 1, "SAME"), normal(2, 1, 2, 4, 1), [1] * 5, "VALID")
        return {"y": y + 100}

    specs, feeds = {"scan": ([None, 6, 5, 7, 2], tf.float32)}, [{"scan": normal(2, 6, 5, 7, 2)}]
    assert "CONV_3D" not in litert_ops(
        file_of(all_right(tmp_path, serve, specs, feeds, ["litert"]))
    )


def test_a_keras_transformer_layer_is_fused_and_its_argmax_converts(tmp_path):
    import onnxruntime
    import openvino

    x = keras.Input((5, 8), name="x")
    norm = keras.layers.LayerNormalization(gamma_initializer="uniform", beta_initializer="uniform")
    y = norm(keras.layers.Dense(8, "gelu")(x))
    network = keras.Model(x, {"y": y, "best": keras.ops.argmax(y, -1)})
    network.export(str(tmp_path / "m"), verbose=False)
    result = exported(tmp_path, tmp_path / "m", export=list(TARGETS))
    for at in range(len(TARGETS)):
        found = run_file(file_of(result, at), {"x": normal(2, 5, 8)})
        for key, expected in network(normal(2, 5, 8)).items():
            np.testing.assert_allclose(found[key], expected, rtol=1e-4, atol=1e-6)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(str(file_of(result, 1)), options)
    optimised = onnx.load(tmp_path / "optimised.onnx").graph.node
    assert "Shape" not in {node.op_type for node in optimised}
    assert {"Gelu", "LayerNormalization"} <= {node.op_type for node in optimised}
    layers = openvino.Core().read_model(file_of(result, 2)).get_ops()
    assert {"Gelu", "MVN"} <= {each.get_type_name() for each in layers}
    assert "GELU" in litert_ops(file_of(result))

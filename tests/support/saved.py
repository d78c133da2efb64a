"""Saves small models with TensorFlow's own savers, and calls them through its own loaders."""

import numpy as np
import tensorflow as tf

from support.graphs import v1


def _session(build, functional):
    if not functional:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            tensors = build()
            session = v1.Session(graph=graph)
            session.run([v1.global_variables_initializer(), v1.tables_initializer()])
            # The checkpoint must differ from the initialisers, or using those would pass.
            floats = [each for each in v1.global_variables() if each.dtype.base_dtype.is_floating]
            values = [np.abs(value) + 0.25 for value in session.run(floats)]
            for variable, value in zip(floats, values, strict=True):
                session.run(variable.initializer, {variable.initializer.inputs[1]: value})
    finally:
        v1.enable_control_flow_v2()
    return session, tensors


def save_checkpoint(folder, build, *, functional=True):
    """Returns the .meta file, and a function that runs the saved session."""
    session, _ = _session(build, functional)
    with session.graph.as_default():
        prefix = v1.train.Saver().save(session, str(folder / "model.ckpt"))
    return folder / f"{prefix}.meta", session.run


def save_v1(folder, build, *, tags=(["serve"],), as_text=False):
    """`build` returns the signature's inputs and outputs. Each MetaGraph gets the same ones."""
    session, (inputs, outputs) = _session(build, functional=False)
    with session.graph.as_default():
        options = {
            "signature_def_map": {
                "serving_default": v1.saved_model.predict_signature_def(inputs, outputs)
            },
            "assets_collection": v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            "main_op": v1.tables_initializer(),
        }
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, tags[0], **options)
        for more in tags[1:]:
            builder.add_meta_graph(more, **{**options, "main_op": None})
        builder.save(as_text)
    return folder


def save_v2(folder, module, function, **specs):
    tf.saved_model.save(module, str(folder), tf.function(function).get_concrete_function(**specs))
    return folder


def call(folder, key="serving_default", tags=None, **inputs):
    """A signature's outputs through `tf.saved_model.load`, once the v1 loader has agreed."""
    loaded = tf.saved_model.load(str(folder), tags)
    tensors = {name: tf.constant(value) for name, value in inputs.items()}
    outputs = {name: each.numpy() for name, each in loaded.signatures[key](**tensors).items()}
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, tags or ["serve"], str(folder)).signature_def[key]
        assert set(signature.inputs) == set(inputs)
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        np.testing.assert_equal(
            {name: np.shape(value) for name, value in outputs.items()},
            {
                name: np.shape(session.run(info.name, feeds))
                for name, info in signature.outputs.items()
            },
        )
    return outputs


def restore_and_run(meta, outputs, feeds):
    with tf.Graph().as_default(), v1.Session() as session:
        if saver := v1.train.import_meta_graph(str(meta)):
            saver.restore(session, str(meta).removesuffix(".meta"))
        return session.run(outputs, feeds)

"""Keras files as Keras 2 wrote them, made by hand, and edits of the files that Keras saves."""

import json
import zipfile

import h5py
import numpy as np


def layer(kind, name, *inbound, call=None, **settings):
    nodes = [[[each, 0, 0, call or {}] for each in inbound]] if inbound else []
    config = {"name": name, **settings}
    return {"class_name": kind, "name": name, "config": config, "inbound_nodes": nodes}


def tensorflow_call(name, function, inbound, **keywords):
    made = layer("TFOpLambda", name, function=function)
    return made | {"inbound_nodes": [[inbound, 0, 0, keywords]]}


def functional(shape, *layers):
    """One input, `x`. Each layer is an output."""
    start = layer("InputLayer", "x", batch_input_shape=[None, *shape], dtype="float32")
    ends = {
        "input_layers": [["x", 0, 0]],
        "output_layers": [[each["name"], 0, 0] for each in layers],
    }
    return {"class_name": "Model", "config": {"name": "m", "layers": [start, *layers], **ends}}


def write_keras_2(path, config, weights=None, version="2.2.4", backend="tensorflow"):
    """`weights` has each layer's arrays, in the layer's order."""
    with h5py.File(path, "w") as file:
        told = {"keras_version": np.bytes_(version), "backend": np.bytes_(backend)}
        file.attrs.update(told, model_config=json.dumps(config))
        everything = file.create_group("model_weights")
        everything.attrs.update(told, layer_names=[each.encode() for each in weights or {}])
        for name, arrays in (weights or {}).items():
            group = everything.create_group(name)
            group.attrs["weight_names"] = [f"w{at}" for at in range(len(arrays))]
            group.update({f"w{at}": each for at, each in enumerate(arrays)})
    return path


def edit_member(path, name, edit, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for each, content in members.items():
            archive.writestr(each, edit(content) if each == name else content)
    return path

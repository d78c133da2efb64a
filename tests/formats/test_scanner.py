"""The scanner against the protobuf library, on unusual and on damaged encodings."""

import random

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError

from graphwright.errors import ModelError
from graphwright.formats import binary
from graphwright.formats.write import model_pieces
from graphwright.graph import wire
from graphwright.graph.blob import Blob, join
from graphwright.graph.editor import Editor
from graphwright.graph.node import Node
from support.graphs import traced, v1


def build():
    x = v1.placeholder(tf.float32, [40], name="x")
    weights = tf.constant(np.arange(1600, dtype=np.float32).reshape(40, 40), name="w")
    tf.cond(x[0] > 0, lambda: tf.linalg.matvec(weights, x), lambda: x + np.ones([30, 40], "f")[0])


GRAPH = traced(build)
UNKNOWN_FIELDS = [b"\xf8\x07\x05", b"\xfa\x07\x02hi", b"\xfb\x07\x08\x01\xfc\x07", b"\xfd\x07abcd"]


def padded(value, chance):
    encoded = wire.varint(value)
    if len(encoded) < 4 and chance.random() < 0.1:
        return encoded[:-1] + bytes([encoded[-1] | 0x80, 0])
    return encoded


def respell(message, chance):
    """The same message: fields reordered, overwritten, split in two, padded, and added to."""
    runs = []
    for field, value in message.ListFields():
        if field.message_type is None:
            alone = type(message)(**{field.name: value}).SerializeToString()
            stale = type(message)(**{field.name: value[::-1]}) if isinstance(value, bytes) else None
            runs.append(
                [stale.SerializeToString(), alone] if stale and chance.random() < 0.2 else [alone]
            )
            continue
        if field.message_type.GetOptions().map_entry:
            alone = type(message)(**{field.name: value}).SerializeToString()
            entries = wire.children(Blob.of(alone), field.number)
            children = [
                respell(value.GetEntryClass().FromString(e.read()), chance) for e in entries
            ]
        elif field.is_repeated:
            children = [respell(item, chance) for item in value]
        else:
            whole = respell(value, chance)
            cut = chance.choice([0, *(each[2] for each in wire.fields(Blob.of(whole)))])
            children = [whole[:cut], whole[cut:]] if chance.random() < 0.2 else [whole]
        tag = field.number << 3 | wire.DELIMITED
        runs.append([padded(tag, chance) + padded(len(each), chance) + each for each in children])
    if chance.random() < 0.1 and not message.DESCRIPTOR.GetOptions().map_entry:
        runs.append([chance.choice(UNKNOWN_FIELDS)])
    order = [run for run in runs for _ in run]
    chance.shuffle(order)
    return b"".join(run.pop(0) for run in order)


def scanned(data):
    model = binary.scan(Blob.of(data), "graphdef", {})
    graph = model.graphs[0]
    expected = v1.GraphDef.FromString(data)
    assert graph.producer == expected.versions.producer
    bodies = {None: expected.node} | {
        f.signature.name: f.node_def for f in expected.library.function
    }
    assert {body.name for body in graph.bodies()} == bodies.keys()
    for body in graph.bodies():
        for ours, theirs in zip(body, bodies[body.name], strict=True):
            assert (ours.name, ours.op, ours.inputs) == (theirs.name, theirs.op, theirs.input)
            respliced = Node(ours.raw, ours.payload)
            assert v1.NodeDef.FromString(join(respliced.pieces())) == theirs
    assert join(model_pieces(model)) == data
    return model


@pytest.mark.parametrize("seed", range(60))
def test_any_spelling_reads_the_same_and_survives_an_edit(seed):
    data = respell(GRAPH, random.Random(seed))
    expected = v1.GraphDef.FromString(data)
    model = scanned(data)
    editor = Editor(model, 0, [])
    function = expected.library.function[0]
    for name, nodes in ((None, expected.node), (function.signature.name, function.node_def)):
        body = editor.graph.body(name)
        editor.replace(body, body[nodes[1].name].changed(attrs={"_mark": True}), "A test.")
        nodes[1].attr["_mark"].b = True
    assert v1.GraphDef.FromString(join(model_pieces(model))) == expected


def test_damaged_bytes_are_read_as_protobuf_reads_them_or_refused():
    chance, accepted = random.Random(0), 0
    for _ in range(1500):
        data = bytearray(GRAPH.SerializeToString(deterministic=True))
        for _ in range(chance.randint(1, 2)):
            at = chance.choice([chance.randrange(200), chance.randrange(len(data))])
            data[at : at + chance.choice([0, 1, 1, 1])] = chance.randbytes(
                chance.choice([0, 1, 1, 1])
            )
        try:
            v1.GraphDef.FromString(data)
        except DecodeError:
            with pytest.raises((DecodeError, wire.WireError, ModelError)):
                binary.scan(Blob.of(bytes(data)), "graphdef", {})
            continue
        try:
            scanned(bytes(data))
            accepted += 1
        except ModelError as error:
            assert "named" in str(error) or "lacks a name" in str(error)
    assert accepted > 200

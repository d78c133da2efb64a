"""A folder of real models with a manifest.json, and TensorFlow's own answer for each."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphwright.formats.read import read_model
from graphwright.formats.write import graphdef_pieces
from graphwright.graph.blob import join
from graphwright.graph.dtypes import DTYPES, Array
from graphwright.graph.interface import Claim, Intent
from graphwright.graph.model import Model
from graphwright.graph.ports import entry_points
from graphwright.graph.variables import checkpoint_prefix
from graphwright.passes.recipe_tensors import resolve_interfaces
from graphwright.pipeline.fetch import fetch_model


@dataclass(frozen=True)
class Listed:
    """An entry of the manifest: `file`, `outputs`, `runs`, `repeatable`, and inputs in `feed`."""

    folder: Path
    entry: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.entry["file"])

    def read(self) -> Model:
        return read_model(fetch_model(str(self.folder / self.name), self.folder))

    def claims(self, model: Model) -> list[Claim]:
        """With no hint but the outputs."""
        indexes = range(len(model.graphs))
        interfaces = resolve_interfaces(model, indexes, self.entry["outputs"], ())
        return [Claim(index, each, Intent()) for index, each in enumerate(interfaces)]

    def signature(self, model: Model) -> tuple[str | None, Any]:
        """The one that returns the outputs, with its key."""
        signatures, first = entry_points(model.graphs[0]), _tensor(self.entry["outputs"][0])
        for key in sorted(signatures, key=lambda key: key != "serving_default"):
            if first in {info.name for info in signatures[key].outputs.values()}:
                return key, signatures[key]
        return None, None

    def feeds(self, model: Model, without: frozenset[str] = frozenset()) -> dict[str, Array]:
        """The manifest's inputs, by tensor name."""
        graph = model.graphs[0]
        _, signature = self.signature(model)
        keys = {key: info.name for key, info in signature.inputs.items()} if signature else {}
        generator = np.random.default_rng(0)
        values = {name: _value(each, generator) for name, each in self.entry["feed"].items()}
        return {
            _tensor(name if name.partition(":")[0] in graph.main else keys[name]): value
            for name, value in values.items()
            if name not in without
        }

    @contextmanager
    def session(self, model: Model) -> Iterator[Any]:
        """In plain TensorFlow, with the variables restored and none of verify's code."""
        import tensorflow as tf

        graph = model.graphs[0]
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
            graph_def = tf.compat.v1.GraphDef.FromString(join(graphdef_pieces(graph)))
            tf.import_graph_def(graph_def, name="")
            if (saver := graph.saver) and (prefix := checkpoint_prefix(model)):
                session.run(saver.restore_op_name, {saver.filename_tensor_name: str(prefix)})
            yield session

    def run(self, model: Model, without: frozenset[str] = frozenset()) -> list[Array]:
        """The outputs on the manifest's inputs."""
        feeds = self.feeds(model, without)
        with self.session(model) as session:
            outputs = session.run(list(map(_tensor, self.entry["outputs"])), feeds)
        return [np.asarray(each) for each in outputs]


def models_that_run(folder: Path) -> list[Listed]:
    entries = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))["entries"]
    return [Listed(folder, entry) for entry in entries if entry["runs"]]


def _tensor(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _value(feed: dict[str, Any], generator: np.random.Generator) -> Array:
    import tensorflow as tf

    dtype, shape, fill = DTYPES[feed["dtype"]], feed["shape"], feed.get("fill", "")
    if "value" in feed:
        return np.full(shape, feed["value"], dtype.numpy)
    if fill == "wav":
        signal = generator.uniform(-0.5, 0.5, (16000, 1)).astype(np.float32)
        return np.full(shape, tf.audio.encode_wav(signal, 16000).numpy(), object)
    if "jpeg" in fill:
        pixels = generator.integers(0, 256, list(map(int, fill.split()[-1].split("x"))), np.uint8)
        return np.full(shape, base64.urlsafe_b64encode(tf.io.encode_jpeg(pixels).numpy()), object)
    values = generator.uniform(0, 1 if dtype.kind == "float" else 2, shape)
    return np.asarray(values).astype(dtype.numpy)

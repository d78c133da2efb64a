"""The sentence encoder all-MiniLM-L6-v2, as a SavedModel, from its weights on Hugging Face."""

import re
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from graphwright.graph.dtypes import Array

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 32
_BLOCKS, _HEADS, _WIDTH = 6, 12, 384


def save(folder: Path) -> Path:
    """It takes `ids` and `mask`, and returns `embedding`. The batch size is open."""
    import keras
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights, layers, ops = (
        load_file(hf_hub_download(NAME, "model.safetensors")),
        keras.layers,
        keras.ops,
    )

    def applied(layer: Any, x: Any, name: str) -> Any:
        y = layer(x)
        main, bias = weights[f"{name}.weight"], weights.get(f"{name}.bias")
        layer.set_weights([main] if bias is None else [main.T, bias])
        return y

    def dense(x: Any, name: str, activation: str | None = None) -> Any:
        units = len(weights[f"{name}.bias"])
        return applied(layers.Dense(units, activation, name=name.replace(".", "_")), x, name)

    def normalised(x: Any, name: str) -> Any:
        return applied(layers.LayerNormalization(epsilon=1e-12), x, f"{name}.LayerNorm")

    def heads(x: Any) -> Any:
        return ops.transpose(ops.reshape(x, (-1, TOKENS, _HEADS, _WIDTH // _HEADS)), (0, 2, 1, 3))

    ids, mask = (keras.Input((TOKENS,), dtype="int32", name=name) for name in ("ids", "mask"))
    words = "embeddings.word_embeddings"
    x = applied(layers.Embedding(*weights[f"{words}.weight"].shape), ids, words)
    x += (
        weights["embeddings.position_embeddings.weight"][:TOKENS]
        + weights["embeddings.token_type_embeddings.weight"][0]
    )
    x, present = normalised(x, "embeddings"), ops.cast(mask, "float32")
    hidden = ops.reshape((1 - present) * -1e4, (-1, 1, 1, TOKENS))
    for block in (f"encoder.layer.{at}" for at in range(_BLOCKS)):
        q, k, v = (
            heads(dense(x, f"{block}.attention.self.{n}")) for n in ("query", "key", "value")
        )
        scores = q @ ops.transpose(k, (0, 1, 3, 2)) * (_WIDTH // _HEADS) ** -0.5
        mixed = ops.transpose(ops.softmax(scores + hidden) @ v, (0, 2, 1, 3))
        mixed = dense(ops.reshape(mixed, (-1, TOKENS, _WIDTH)), f"{block}.attention.output.dense")
        x = normalised(x + mixed, f"{block}.attention.output")
        wide = dense(x, f"{block}.intermediate.dense", "gelu")
        x = normalised(x + dense(wide, f"{block}.output.dense"), f"{block}.output")
    present = ops.expand_dims(present, -1)
    pooled = ops.sum(x * present, 1) / ops.maximum(ops.sum(present, 1), 1e-9)
    model = keras.Model({"ids": ids, "mask": mask}, {"embedding": pooled})
    model.export(str(folder), verbose=False)
    return folder


def samples(count: int) -> dict[str, Array]:
    """Sentences of Python's own manual, less any word that is not one whole token."""
    from huggingface_hub import hf_hub_download

    words = Path(hf_hub_download(NAME, "vocab.txt")).read_text(encoding="utf-8").splitlines()
    numbers = {word: number for number, word in enumerate(words)}
    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"[A-Z][a-z][^.]{30,}\.", text)))
    ids = np.zeros((min(count, len(sentences)), TOKENS), np.int32)
    for row, sentence in zip(ids, np.random.default_rng(0).permutation(sentences), strict=False):
        known = [each for each in re.findall(r"\w+|\S", sentence.lower()) if each in numbers]
        tokens = ["[CLS]", *known[: TOKENS - 2], "[SEP]"]
        row[: len(tokens)] = [numbers[each] for each in tokens]
    return {"ids": ids, "mask": (ids != 0).astype(np.int32)}

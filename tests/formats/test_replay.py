import hashlib
from dataclasses import replace

import numpy as np
import pytest

from graphwright.errors import ModelError
from graphwright.formats.files import combined_sha256, hash_files
from graphwright.formats.replay import replay
from graphwright.graph.editor import Editor
from graphwright.graph.node import Node
from graphwright.graph.tensor import Tensor
from graphwright.rewrites.const_import import ConstImport
from graphwright.rewrites.fold.rewrite import Fold
from graphwright.rewrites.prune import Prune
from support.graphs import const, files_of, graph, node, placeholder, rewritten

SOURCE = files_of(
    graph(
        placeholder("x"),
        const("small", 2.0),
        const("w", np.arange(5000, dtype=np.float32)),
        node("negative", "Neg", "w"),
        node("scaled", "Mul", "x", "small"),
        node("y", "Mul", "scaled", "negative"),
    )
)


def test_rows_hold_a_large_tensor_as_its_hash():
    done = rewritten(SOURCE, Fold())
    assert max(len(change.patch) for change in done.changes) < 400
    assert replay(SOURCE, done.changes, done.files) == hash_files(done.files)


def test_a_payload_that_does_not_survive_is_not_needed():
    done = rewritten(SOURCE)
    editor = Editor(done.model, 0, [])
    editor.add(editor.graph.main, Node.constant("brief", Tensor.of(np.ones(9000))), "A test.")
    editor.remove(editor.graph.main, ["brief"], "A test.")
    assert replay(SOURCE, editor.journal, done.files) == hash_files(SOURCE)


def test_a_missing_row_gives_another_hash():
    done = rewritten(SOURCE, Prune(), outputs=["scaled"])
    assert replay(SOURCE, done.changes[:-1], done.files) != hash_files(done.files)


@pytest.mark.parametrize(
    "lie", [{"value_after": "3.0"}, {"node": "w"}, {"max_before": 1.0}, {"action": "added"}]
)
def test_readable_columns_must_agree_with_the_patch(lie):
    done = rewritten(SOURCE, ConstImport())
    with pytest.raises(ModelError, match=f"row 0 .*its {next(iter(lie))} is"):
        replay(SOURCE, [replace(done.changes[0], **lie)], done.files)


@pytest.mark.parametrize("patch", [None, b"\x0a\x04node", b"\xff"])
def test_a_damaged_patch_is_named(patch):
    done = rewritten(SOURCE, ConstImport())
    with pytest.raises(ModelError, match="row 0 "):
        replay(SOURCE, [replace(done.changes[0], patch=patch)], done.files)


def test_several_files_hash_as_their_sorted_lines():
    hashes = {"saved_model.pb": "b" * 64, "variables/v": "a" * 64, "../config.pbtxt": "c" * 64}
    lines = f"{'a' * 64}  variables/v\n{'b' * 64}  saved_model.pb\n"
    assert combined_sha256(hashes) == hashlib.sha256(lines.encode()).hexdigest()
    assert combined_sha256({"m.pb": "a", "m.pb.output_arrays.txt": "b"}) == "a"

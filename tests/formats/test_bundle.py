import shutil

import numpy as np
import pytest
import tensorflow as tf

from graphwright.errors import ModelError
from graphwright.formats.bundle import plain_tensors, require_whole
from graphwright.formats.read import read_model
from support.graphs import files_of, v1
from support.saved import save_v1

SHARD = "variables/variables.data-00000-of-00001"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    (folder / "words.txt").write_text("a\n")

    def build():
        v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, tf.constant(str(folder / "words.txt")))
        x = v1.placeholder(tf.float32, [4])
        return {"x": x}, {"y": x * tf.Variable(np.ones(4, "f")) + tf.Variable(np.ones(4, "f"))}

    return save_v1(folder / "model", build)


def check(folder):
    require_whole(read_model(files_of(folder)), "saved_model.pb")


@pytest.mark.parametrize(
    ("path", "size", "cause"),
    [
        (SHARD, None, f"its checkpoint is missing {SHARD}"),
        (SHARD, 31, "has 31 of its 32 bytes"),
        ("variables/variables.index", None, "its checkpoint is missing variables/variables.index"),
        ("variables/variables.index", 60, "variables.index is truncated"),
        ("assets/words.txt", None, "assets/words.txt is missing"),
    ],
)
def test_a_half_uploaded_model_is_refused(whole, tmp_path, path, size, cause):
    folder = shutil.copytree(whole, tmp_path / "model")
    check(folder)
    content = (folder / path).read_bytes()
    (folder / path).unlink()
    if size:
        (folder / path).write_bytes(content[:size])
    with pytest.raises(ModelError, match=f"still uploading, or broken: .*{cause}"):
        check(folder)


@pytest.mark.parametrize(
    "last",
    [np.ones(9, "float32"), np.array([b"a", b"b" * 200, b"", b"the last"], object), b"one string"],
)
@pytest.mark.parametrize("is_sliced", [False, True])
def test_a_shard_whose_tail_is_zeros_is_refused(whole, tmp_path, last, is_sliced):
    folder = shutil.copytree(whole, tmp_path / "model")
    size = np.size(last)
    tf.raw_ops.SaveV2(
        prefix=str(folder / "variables/variables"),
        tensor_names=["a", "z"],
        shape_and_slices=["", f"{2 * size} 0,{size}" if is_sliced and np.ndim(last) else ""],
        tensors=[tf.ones(3), last],
    )
    check(folder)
    (folder / SHARD).write_bytes((folder / SHARD).read_bytes()[:-2] + bytes(2))
    with pytest.raises(ModelError, match=f"in {SHARD} does not match its checksum"):
        check(folder)


def test_an_asset_outside_the_folder_is_refused(whole, tmp_path):
    main = shutil.copytree(whole, tmp_path / "model") / "saved_model.pb"
    main.write_bytes(main.read_bytes().replace(b"words.txt", b"../../s.x"))
    with pytest.raises(ModelError, match="outside its own folder"):
        check(main.parent)


def test_a_flipped_bit_in_the_index_is_refused(whole, tmp_path):
    index = shutil.copytree(whole, tmp_path / "model") / "variables/variables.index"
    index.write_bytes(index.read_bytes().replace(b"Variable", b"Wariable", 1))
    with pytest.raises(ModelError, match=r"variables\.index is truncated or damaged"):
        check(tmp_path / "model")


def test_plain_tensors_are_what_tensorflow_reads(whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / "model")
    numbers = np.random.default_rng(0).uniform(-100, 100, (3, 5))
    kinds = [
        "float32",
        "float64",
        "float16",
        "bfloat16",
        "int8",
        "uint16",
        "int64",
        "bool",
        "complex64",
    ]
    plain = {kind: tf.cast(numbers, kind) for kind in kinds}
    plain |= {"scalar": tf.constant(1.5), "empty": tf.zeros([0, 2])}
    others = {
        "text": tf.constant([b"a"]),
        "sliced": tf.ones([2, 2]),
        "damaged": tf.constant([7.25]),
    }
    saved, prefix = plain | others, str(folder / "variables/variables")
    slices = ["4 2 0,2:-" if key == "sliced" else "" for key in saved]
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=[*saved], shape_and_slices=slices, tensors=[*saved.values()]
    )
    content = (folder / SHARD).read_bytes()
    (folder / SHARD).write_bytes(content.replace(np.float32(7.25).tobytes(), bytes(4)))

    found, reader = (
        plain_tensors(read_model(files_of(folder)), saved),
        tf.train.load_checkpoint(prefix),
    )
    assert found.keys() == plain.keys()
    for key, tensor in found.items():
        np.testing.assert_array_equal(tensor.array(), reader.get_tensor(key), strict=True)

"""Files of samples, as people save them."""

import pickle
import tracemalloc

import numpy as np
import pytest

from graphwright.data.samples import Samples
from graphwright.data.spec import InputSpec
from graphwright.errors import ConfigError
from graphwright.graph.dtypes import DTYPES

IMAGES = np.random.default_rng(0).integers(0, 256, (70, 5, 6, 1)).astype("float32")
CLASSES = np.arange(70) % 3


def spec(name="x", dims=(-1, 5, 6, 1), dtype="float32", **more):
    return InputSpec((f"serving_default_{name}", name), DTYPES[dtype], dims, (), **more)


@pytest.fixture
def dataset(tmp_path):
    def dataset(arrays, inputs=None, outputs=("y",), save=np.savez):
        save(tmp_path / "samples.npz", **arrays)
        samples = Samples(tmp_path / "samples.npz")
        found = samples.dataset(inputs or [spec()], outputs)
        samples.check_used()
        return pickle.loads(pickle.dumps(found))

    return dataset


def fed(dataset, name="x"):
    return [batch.feeds[f"serving_default_{name}"] for batch in dataset.batches()]


def labels(dataset, output="y"):
    return np.concatenate([batch.labels[output] for batch in dataset.batches()]).tolist()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"x": IMAGES.astype("uint8")},
        {"x": IMAGES.astype("float64")},
        {"x": IMAGES.astype("int64")},
        {"x": IMAGES.astype(">f4")},
        {"x": IMAGES[..., 0]},
        {"x": IMAGES[..., None]},
        {"x": np.asfortranarray(IMAGES)},
        {"x": IMAGES.reshape(7, 10, 5, 6, 1), "labels": CLASSES.reshape(7, 10)},
        {"x": None, "arr_0": IMAGES},
        {"x": None, "serving_default_x": IMAGES},
        {"labels": CLASSES[:, None]},
        {"labels": CLASSES[None]},
        {"labels": CLASSES.astype("float64")},
        {"labels": CLASSES.astype("uint8")},
        {"labels": np.eye(3)[CLASSES]},
        {"labels": np.asfortranarray(np.eye(3, dtype=bool)[CLASSES])},
        {"labels": None, "labels/y": CLASSES},
    ],
)
def test_every_way_to_save_them_gives_the_same_samples(dataset, change, save):
    arrays = {"x": IMAGES, "labels": CLASSES} | change
    found = dataset({name: each for name, each in arrays.items() if each is not None}, save=save)
    assert (found.count, found.is_labelled, found.classes) == (70, True, {"y": 3})
    np.testing.assert_array_equal(np.concatenate(fed(found)), IMAGES, strict=True)
    assert labels(found) == CLASSES.tolist()


@pytest.mark.parametrize(
    ("dims", "stored", "count", "shapes"),
    [
        ((-1, 4), (70, 4), 70, [(32, 4), (32, 4), (6, 4)]),
        ((-1, 4), (4,), 1, [(1, 4)]),
        ((-1, 1), (3,), 3, [(3, 1)]),
        ((1, 4), (2, 4), 2, [(1, 4)] * 2),
        ((8, 64), (8, 64), 8, [(8, 64)]),
        ((8, 64), (10, 8, 64), 80, [(8, 64)] * 10),
        ((8, 64), (80, 64), 80, [(8, 64)] * 10),
        ((100,), (3, 100), 3, [(100,)] * 3),
        ((-1,), (16000,), 16000, [(16000,)]),
        ((-1,), (2, 900), 2, [(900,)] * 2),
        ((16000, 1), (2, 16000), 2, [(16000, 1)] * 2),
        ((20, 20, 3), (2, 20, 20, 3), 2, [(20, 20, 3)] * 2),
        ((-1, -1, -1, 3), (2, 300, 300, 3), 2, [(1, 300, 300, 3)] * 2),
        ((), (3,), 3, [()] * 3),
        ((), (), 1, [()]),
        (None, (40, 2), 40, [(32, 2), (8, 2)]),
        (None, (20, 20, 3), 1, [(20, 20, 3)]),
    ],
)
def test_batches_suit_the_inputs_shape(dataset, dims, stored, count, shapes):
    values = np.arange(np.prod(stored, dtype=int)).reshape(stored)
    found = dataset({"x": values}, [spec(dims=dims)])
    assert (found.count, [each.shape for each in fed(found)]) == (count, shapes)
    assert np.concatenate(fed(found), axis=None).tolist() == values.ravel().tolist()


def test_labels_say_whether_the_first_axis_counts_samples(dataset):
    arrays = {"x": np.zeros((3, 49, 10)), "labels": [2, 0, 1]}
    found = dataset(arrays, [spec(dims=(49, 10))])
    assert [each.shape for each in fed(found)] == [(49, 10)] * 3
    assert labels(found) == [2, 0, 1]


def test_the_last_batch_of_a_fixed_size_is_filled_up(dataset):
    arrays = {"x": np.arange(5)[:, None], "w": np.arange(5), "labels": [0, 1, 0, 1, 1]}
    found = dataset(arrays, [spec(dims=(3, 1)), spec("w", (-1,))])
    assert [each.tolist() for each in fed(found)] == [[[0], [1], [2]], [[3], [4], [3]]]
    assert [each.tolist() for each in fed(found, "w")] == [[0, 1, 2], [3, 4, 3]]
    assert [each[2:] for each in found.batches()] == [(3, [0, 1, 2], 0), (2, [3, 4], 1)]
    assert labels(found) == [0, 1, 0, 1, 1]


def test_an_input_may_have_one_value_or_one_for_each_batch(dataset):
    inputs = [spec(dims=(2, 3)), spec("rate", ()), spec("text", (), "string")]
    found = dataset({"x": np.zeros((3, 2, 3)), "rate": [1, 2, 3], "text": "é"}, inputs)
    assert found.count == 6
    assert [each.item() for each in fed(found, "rate")] == [1, 2, 3]
    assert [each.item() for each in fed(found, "text")] == ["é".encode()] * 3


def test_a_flag_does_not_count_as_a_second_input(dataset):
    found = dataset({"images": IMAGES}, [spec(), spec("training", (), "bool", is_setting=True)])
    assert found.given == ["serving_default_x"]
    assert [len(each) for each in fed(found.singly())] == [1] * 70


def test_each_output_has_its_own_labels(dataset):
    arrays = {"x": IMAGES, "labels/kind": CLASSES, "labels/good": CLASSES > 1}
    found = dataset(arrays, outputs=["kind", "good", "embedding"])
    assert found.classes == {"kind": 3, "good": 2}
    assert labels(found, "good")[:4] == [0, 0, 1, 0]


def test_an_array_need_only_fit_one_signature(tmp_path):
    np.savez(tmp_path / "samples.npz", x=IMAGES, text=["a"])
    samples = Samples(tmp_path / "samples.npz")
    assert samples.dataset([spec(dims=(-1,), dtype="string")], ["y"]).count == 0
    assert samples.dataset([spec()], ["y"]).count == 70
    assert samples.unused == ["text"]
    assert samples.dataset([spec("text", (-1,), "string")], ["y"]).count == 1
    assert samples.unused == []


IDS = [spec("ids", (-1, 2), "int32"), spec("mask", (-1, 2), "int32")]
ROWS = [[7654321, 1]] * 3


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": ROWS, "masks": ROWS}, r"'masks', and no input .* 'mask' \(int32 \[-1, 2\]\)\.$"),
        ({"ids": [[7654321, 1, 1]]}, r"shape \[1, 3\], which does not fit 'ids'. The inputs are"),
        ({"ids": [[7654321.5, 1]]}, "'ids' has values that are not int32"),
        ({"ids": [[7654321_000, 1]]}, "'ids' has values that are not int32"),
        ({"ids": [["7654321", "1"]]}, "'ids' has values that are not int32"),
        ({"ids": np.zeros((0, 2))}, "'ids' is empty"),
        ({}, "no input's array"),
        ({"labels": [1]}, "no input's array"),
        ({"ids": ROWS, "mask": ROWS[:2]}, "numbers of samples: 3 in 'ids', 2 in 'mask'"),
        ({"ids": ROWS, "labels": [0, 1]}, r"shape \[2\], and the inputs have 3 samples"),
        ({"ids": ROWS, "labels": ["7654321"] * 3}, "it holds text"),
        ({"ids": ROWS, "labels": [0, -7654321, 1]}, "row 1 is neither"),
        ({"ids": ROWS, "labels": [0, 1, np.nan]}, "row 2 is neither"),
        ({"ids": ROWS, "labels": [[0, 1], [1, 1], [1, 0]]}, "row 1 is neither"),
        ({"ids": ROWS, "labels/z": [0, 1, 1]}, "'labels/z' fits no one output.* 'labels/y'"),
        ({"ids": np.array([[7654321], []], object)}, "'ids' holds Python objects"),
    ],
)
def test_what_fits_nothing_is_named_and_its_values_are_not_shown(dataset, arrays, message):
    with pytest.raises(ConfigError, match=message) as raised:
        dataset(arrays, IDS)
    assert "7654321" not in str(raised.value)


def test_plain_labels_do_not_say_which_of_two_outputs_they_are_for(dataset):
    with pytest.raises(ConfigError, match="one of 'labels/a', 'labels/b'"):
        dataset({"x": IMAGES, "labels": CLASSES}, outputs=["a", "b"])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("damage", [lambda b: b[:-99], lambda b: b[:900] + b"abcd" + b[904:]])
def test_a_damaged_file_is_an_error(tmp_path, save, damage):
    path = tmp_path / "samples.npz"
    save(path, x=IMAGES)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ConfigError, match="damaged"):
        fed(Samples(path).dataset([spec()], []))


@pytest.mark.parametrize("first", [-1, 1, 7])
@pytest.mark.parametrize("classes", [np.arange(1000) // 100, np.arange(1000) % 10])
def test_the_parts_of_a_split_are_disjoint_and_have_every_class(dataset, first, classes):
    arrays = {"x": np.arange(1000)[:, None], "labels": classes}
    whole = dataset(arrays, [spec(dims=(first, 1), dtype="int32")], save=np.savez_compressed)
    parts, seen = whole.split(200), []
    assert 194 <= parts[0].count <= 203
    assert parts == whole.split(200)
    for part in (parts[0], *parts[1].split(400)):
        rows = [row for b in part.batches() for row in b.feeds["serving_default_x"][: b.rows, 0]]
        assert rows == [number for batch in part.batches() for number in batch.numbers]
        assert (len(rows), labels(part)) == (part.count, classes[rows].tolist())
        assert np.bincount(labels(part), minlength=10).min() >= 10
        seen += rows
    assert sorted(seen) == list(range(1000))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_file_is_never_held_whole(tmp_path, save):
    save(tmp_path / "samples.npz", x=np.zeros((4000, 1000)), labels=np.zeros(4000))
    tracemalloc.start()
    try:
        found = Samples(tmp_path / "samples.npz").dataset([spec(dims=(-1, 1000))], ["y"])
        assert sum(batch.rows for batch in found.split(100)[1].batches()) == 3900
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 << 20
    assert len(pickle.dumps(found)) < 2000

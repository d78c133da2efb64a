"""What a listing says of a repository."""

from itertools import product

import pytest

from graphwright.config.globs import GlobIndex, Globs
from graphwright.config.pipeline import Repository
from graphwright.pipeline.planning.discover import discover
from graphwright.storage.store import Entry

SHARD = "variables/variables.data-00000-of-00001"
INDEX = "variables/variables.index"


def look(*keys, **settings):
    repository = Repository(name="r", source="/in", destination="/out", recipe="r", **settings)
    return discover([Entry(key, 1, "token", 0) for key in keys], repository)


def files(discovery):
    return {found.model: sorted(entry.key for entry in found.entries) for found in discovery.found}


def models(*keys, **settings):
    return list(files(look(*keys, **settings)))


def saved_model(folder, *others):
    return sorted(f"{folder}/{name}" for name in ("saved_model.pb", SHARD, INDEX, *others))


def checkpoint(prefix):
    return [f"{prefix}.data-00000-of-00001", f"{prefix}.index", f"{prefix}.meta"]


def test_every_layout_side_by_side():
    serving = saved_model("deep/er/kws/3", "fingerprint.pb", "assets/a.pb", "assets.extra/warm.pb")
    triton = ["t/config.pbtxt", "t/configs/gpu.pbtxt", "t/labels.txt", "t/warmup/raw"]
    found = look(
        *("a.pb", "a.pb.output_arrays.txt", "b.pbtxt", "c.graphdef", "UPPER.PB", "notes.txt"),
        *serving,
        *checkpoint("run/m.ckpt"),
        *("run/checkpoint", "run/graph.pbtxt", "old/m.ckpt", "old/m.ckpt.meta"),
        *triton,
        *("t/1/model.graphdef", "t/1/init_ops.json"),
        *saved_model("t/2/model.savedmodel"),
    )
    assert files(found) == {
        "UPPER.PB": ["UPPER.PB"],
        "a.pb": ["a.pb", "a.pb.output_arrays.txt"],
        "b.pbtxt": ["b.pbtxt"],
        "c.graphdef": ["c.graphdef"],
        "deep/er/kws/3": serving,
        "old/m.ckpt.meta": ["old/m.ckpt", "old/m.ckpt.meta"],
        "run/graph.pbtxt": ["run/graph.pbtxt"],
        "run/m.ckpt.meta": checkpoint("run/m.ckpt"),
        "t/1/model.graphdef": ["t/1/init_ops.json", "t/1/model.graphdef", *triton],
        "t/2/model.savedmodel": [*saved_model("t/2/model.savedmodel"), *triton],
    }
    assert [each.problem for each in found.found] == [None] * 10
    assert (found.passed_over, found.warnings) == ({}, [])


def test_a_saved_model_keeps_its_notes_and_not_its_neighbours():
    found = look(
        *("saved_model.pbtxt", "README.md", "frozen.pb", "small.tflite"),
        *("assets/inner/saved_model.pb", "v2/saved_model.pb", "v2/saved_model.pbtxt", "v2/NOTES"),
    )
    assert files(found) == {
        ".": ["README.md", "assets/inner/saved_model.pb", "saved_model.pbtxt"],
        "frozen.pb": ["frozen.pb"],
        "v2": ["v2/NOTES", "v2/saved_model.pb"],
    }
    assert list(found.passed_over) == ["small.tflite"]


def test_other_kinds_are_passed_over_and_litter_is_not_seen():
    others = ["a.h5", "a.keras", "a.onnx", "a.tar.gz", "a.tflite", "a.zip", "weights.index"]
    litter = ["._a.pb", "__MACOSX/m/._saved_model.pb", ".git/x.pb", "a.zip.meta", "x/config.pbtxt"]
    found = look(*others, *litter, "weights.data-00000-of-00001", "scratch/b.h5", exclude="scratch")
    assert (found.found, list(found.passed_over), found.warnings) == ([], others, [])


@pytest.mark.parametrize(
    ("keys", "missing"),
    [
        (["m/saved_model.pb", f"m/{SHARD}"], INDEX),
        (["m/saved_model.pb", f"m/{INDEX}"], "variables/variables.data-*"),
        (["c.meta", "c.index", "c.data-00001-of-00002"], "c.data-00000-of-00002"),
        (["c.meta", "c.index", "c.data-00000-of-99999999999"], "c.data-00001-of-99999999999"),
        (["d/c.meta", "d/c.data-00000-of-00001"], "c.index"),
    ],
)
def test_a_half_uploaded_model_says_what_is_missing(keys, missing):
    (found,) = look(*keys).found
    assert found.problem == f"{missing} is missing: still uploading, or broken"


def test_a_stray_shard_of_an_earlier_save_does_no_harm():
    (found,) = look(*checkpoint("c"), "c.data-00001-of-00002").found
    assert found.problem is None


@pytest.mark.parametrize(
    "early", [["fingerprint.pb"], ["keras_metadata.pb"], [INDEX, "assets/a.pb"]]
)
def test_the_parts_of_a_saved_model_are_never_models(early):
    found = look(*(f"m/{name}" for name in early))
    assert (found.found, found.passed_over) == ([], {"m": "it has no saved_model.pb"})
    assert found.warnings == ["passed over m: it has no saved_model.pb"]


def test_a_meta_file_alone_is_a_model_only_if_included():
    assert look("m.meta").warnings == [
        "passed over m.meta: it has no .index and .data files beside it"
    ]
    assert models("m.meta", include=["*.meta"]) == ["m.meta"]


def test_the_latest_of_each_series():
    names = ["a/m-9", "a/m-10", "a/best-3", "a/m", "b/m-2"]
    keys = [key for name in names for key in checkpoint(name)]
    assert models(*keys) == ["a/best-3.meta", "a/m-10.meta", "a/m.meta", "b/m-2.meta"]
    assert len(models(*keys, checkpoints="all")) == 5
    assert "a/m-9.meta" in models(*keys, exclude=["m-10.meta"])


def test_a_checkpoint_that_is_being_saved_gives_way_to_the_last_whole_one():
    found = look(*checkpoint("m-1"), "m-2.meta", "m-2.index")
    assert list(files(found)) == ["m-1.meta"]
    assert found.warnings[0].startswith("passed over m-2.meta: it is not whole")


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        (["kws/**"], ["a.pb", "x/kws/b.pb"]),
        (["kws"], ["a.pb"]),
        (["*.pb"], ["kws/3"]),
        (["/*.pb"], ["kws/3", "x/kws/b.pb"]),
        (["./kws/3/"], ["a.pb", "x/kws/b.pb"]),
        (["*.pb", "!b.pb"], ["kws/3", "x/kws/b.pb"]),
    ],
)
def test_globs_are_gitignores(exclude, left):
    assert models("a.pb", "x/kws/b.pb", *saved_model("kws/3"), exclude=exclude) == left


def test_include_adds_files_that_are_no_part_of_a_model():
    keys = ["u/a.bytes", "u/b.bytes", *saved_model("u/m"), *checkpoint("u/c")]
    assert models(*keys, include=["u/**"], exclude=["b.*"]) == ["u/a.bytes", "u/c.meta", "u/m"]


def test_a_glob_that_matches_nothing_draws_a_warning():
    overrides = [{"match": "a.pb"}, {"match": "vad/*"}]
    found = look("a.pb", include=["*.bytes"], exclude=["tmp/**"], overrides=overrides)
    assert found.unused == [
        "include '*.bytes' matches no model",
        "exclude 'tmp/**' matches nothing",
        "the override for 'vad/*' matches no model",
    ]


@pytest.mark.parametrize(
    "keys", [["../a.pb"], ["a//b.pb"], ["/a.pb"], ["m/saved_model.pb", "m/assets/../../../x"]]
)
def test_a_key_that_could_leave_its_folder_is_a_problem(keys):
    (found,) = look(*keys).found
    assert found.problem == f"the key {keys[-1]!r} has an empty, '.' or '..' part"


def test_the_index_of_globs_agrees_with_trying_each():
    parts = ["a", "b.pb", "*", "**", "*.pb", "[ab]", "?", "a b", "\\a", "a ", "."]
    globs = [f"{a}/{b}" for a, b in product(["", *parts], [*parts, ""]) if a or b] + parts
    globs = [glob for glob in globs if glob != "./"]
    paths = ["/".join(each) for n in (1, 2, 3) for each in product(["a", "b.pb", "a b"], repeat=n)]
    index, each = GlobIndex(globs), [Globs([glob]) for glob in globs]
    for path in (*paths, "a/", "./"):
        assert index.matching(path) == {n for n, glob in enumerate(each) if glob.match(path)}

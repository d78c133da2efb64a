"""Publishing models of several files: the order, stale files, formats and Triton's config."""

import hashlib

import pytest
import tensorflow as tf

from support.containers import TRITON_CONFIG, checkpoint, graph_file, saved_model

SHARD = "variables/variables.data-00000-of-00001"
INDEX = "variables/variables.index"
FREEZE = {"rewrites": [{"freeze": {"values": {"scale": 1}, "missing": "skip"}}], "verify": "off"}
TRITON = {"config.pbtxt": TRITON_CONFIG, "labels.txt": b"no\nyes\n"}


def test_a_mixed_repository_is_mirrored(site):
    site.upload(saved_model() | {"assets.extra/warmup": b"w", "README.md": b"r"}, under="kws/3/")
    site.upload(checkpoint("m.ckpt-20"), under="run/")
    site.upload(TRITON | {"1/model.graphdef": graph_file()}, under="t/")
    expected = [entry.key for entry in site.raw.list()]
    site.upload(checkpoint("m.ckpt-3"), under="run/")
    done = site.run()
    assert done.published == ["kws/3", "run/m.ckpt-20.meta", "t/1/model.graphdef"]
    outputs = site.outputs()
    assert list(outputs) == expected
    lines = [
        f"{hashlib.sha256(content).hexdigest()}  {key.removeprefix('kws/3/')}\n"
        for key, content in outputs.items()
        if key.startswith("kws/3/")
    ]
    digest = hashlib.sha256("".join(sorted(lines)).encode()).hexdigest()
    assert done.results[0].output_sha256 == digest
    assert (site.plan().jobs, site.audit_outcomes()) == ([], ["replayed"] * 3)


def test_a_repository_that_is_one_saved_model(local_site):
    local_site.upload(saved_model())
    local_site.recipe = FREEZE
    assert local_site.run().published == ["."]
    loaded = tf.saved_model.load(local_site.ready.uri())
    assert loaded.signatures["serving_default"](x=tf.ones(2))["y"].numpy().tolist() == [2.5, 3.5]
    assert (local_site.plan().jobs, local_site.audit_outcomes()) == ([], ["replayed"])


def test_the_graph_goes_last_of_all(s3_site, proxy):
    s3_site.upload(saved_model() | {"assets/old.txt": b"", "NOTES": b""}, under="m/")
    s3_site.run()
    s3_site.ready.put("m/theirs.txt", b"")
    s3_site.raw.delete(["m/assets/old.txt", "m/NOTES"])
    s3_site.upload(saved_model(7.0), under="m/")
    proxy.requests.clear()
    s3_site.run()
    notice, *variables, stale, graph, _, _ = proxy.seen("PUT ready/m/|POST")
    assert sorted(variables) == [f"PUT ready/m/{name}" for name in (SHARD, INDEX)]
    assert [notice, graph, stale] == [*["PUT ready/m/saved_model.pb"] * 2, "POST ?delete"]
    assert list(s3_site.outputs()) == [
        "m/saved_model.pb",
        "m/theirs.txt",
        f"m/{SHARD}",
        f"m/{INDEX}",
    ]
    assert s3_site.plan().jobs == []


def test_only_the_files_that_differ_are_written_again(site):
    site.upload(saved_model(), under="m/")
    site.run()
    graph, *variables = site.ready.list()
    site.recipe = FREEZE
    site.run()
    # In a folder they become hard links, which changes only the ctime in their tokens.
    before, after = (
        [e.token.split("-")[::3] for e in es] for es in (variables, site.ready.list()[1:])
    )
    assert before == after
    assert site.ready.list()[0].token != graph.token


@pytest.mark.parametrize("absent", [[SHARD], [INDEX], [SHARD, INDEX], ["saved_model.pb"]])
def test_a_half_uploaded_model_is_published_only_once_it_is_whole(local_site, absent):
    files = saved_model()
    local_site.upload({key: files[key] for key in files if key not in absent}, under="m/")
    done = local_site.run()
    assert local_site.outputs() == {}
    (said,) = done.errors or done.plan.warnings[:1]
    assert "still uploading" in said or "has no saved_model.pb" in said
    local_site.upload(files, under="m/")
    assert local_site.run().published == ["m"]


def test_a_new_format_takes_the_last_outputs_place(site):
    site.upload({"a.graphdef": graph_file(), "a.b.pb": graph_file()})
    site.ready.put("a.theirs", b"")
    for format, names in [
        (None, ["a.b.pb", "a.graphdef"]),
        ("graphdef_text", ["a.b.pbtxt", "a.pbtxt"]),
        ("saved_model", ["a.b/saved_model.pb", "a/saved_model.pb"]),
        ("graphdef", ["a.b.pb", "a.pb"]),
    ]:
        site.recipe["format"] = format
        assert len(site.run().published) == 2
        assert list(site.outputs()) == sorted([*names, "a.theirs"])
        assert site.plan().jobs == []


def test_a_checkpoint_becomes_a_saved_model(local_site):
    local_site.upload(checkpoint("m.ckpt"))
    local_site.recipe = {"outputs": ["y"], "format": "saved_model", "verify": "off"}
    assert local_site.run().errors == []
    assert list(local_site.outputs()) == [f"m.ckpt/{key}" for key in saved_model()]
    assert local_site.plan().jobs == []


def test_an_old_output_that_is_now_another_models_stays(local_site):
    site = local_site
    site.upload({"a.pb": graph_file()})
    site.recipe["format"] = "graphdef_text"
    site.run()
    site.recipe["format"] = None
    site.upload({"a.pbtxt": site.outputs()["a.pbtxt"]})
    site.run(only="a.pbtxt")
    assert site.run().published == ["a.pb"]
    assert list(site.outputs()) == ["a.pb", "a.pbtxt"]


@pytest.mark.parametrize(
    ("format", "first", "second"),
    [
        ("graphdef", "a.graphdef", "a.pb"),
        ("graphdef", "a.graphdef", "a.pb/b.pb"),
        ("saved_model", "a.pb", "a/variables.pb"),
    ],
)
def test_models_that_would_share_a_path_are_refused(local_site, format, first, second):
    local_site.upload(dict.fromkeys([first, second, "z.pb"], graph_file()))
    local_site.recipe["format"] = format
    assert local_site.run(only=f"/{first}").statuses[first] == "failed"
    done = local_site.run()
    assert done.statuses == {first: "failed", second: "failed", "z.pb": "published"}
    assert done.errors[0].startswith(f"{first}: it and {second} would share the output")
    assert [key[0] for key in local_site.outputs()] == ["z"]


def test_tritons_versions_share_one_config(site):
    site.recipe = FREEZE
    site.upload(TRITON | {"1/model.graphdef": graph_file()}, under="t/")
    site.upload(saved_model(), under="t/2/model.savedmodel/")
    assert len(site.run().published) == 2
    config = site.outputs()["t/config.pbtxt"]
    assert (b'"x"' in config, b'"scale"' in config) == (True, False)
    assert site.plan().jobs == []
    site.upload({"t/3/model.graphdef": graph_file(3)})
    assert site.run().published == ["t/3/model.graphdef"]
    site.ready.delete(["t/config.pbtxt"])
    assert len(site.run().published) == 3
    assert (site.outputs()["t/config.pbtxt"], site.plan().jobs) == (config, [])

    site.raw.delete(["t/labels.txt"])
    site.upload({"t/config.pbtxt": TRITON_CONFIG.replace(b"labels", b"words"), "t/words.txt": b""})
    assert len(site.run().published) == 3
    assert [key for key in site.outputs() if key.count("/") == 1] == [
        "t/config.pbtxt",
        "t/words.txt",
    ]
    assert site.plan().jobs == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_version_that_never_had_the_frozen_input_agrees_with_the_rest(local_site, order):
    site = local_site
    site.recipe = FREEZE
    versions = {"9/model.graphdef": graph_file(scale="other"), "10/model.graphdef": graph_file()}
    site.upload(TRITON | versions)
    plan = site.plan()
    plan.jobs = plan.jobs[::order]
    assert len(site.run(plan).published) == 2
    assert site.run(force=True, only="9").published == ["9/model.graphdef"]
    assert b'"scale"' not in site.outputs()["config.pbtxt"]
    assert site.plan().jobs == []


def test_a_format_keeps_tritons_names_and_its_platform(local_site):
    local_site.upload(TRITON | {"1/model.graphdef": graph_file()}, under="t/")
    local_site.recipe["format"] = "graphdef"
    assert local_site.run().errors == []
    published = local_site.outputs()
    assert list(published) == ["t/1/model.graphdef", "t/config.pbtxt", "t/labels.txt"]
    local_site.recipe["format"] = "saved_model"
    (error,) = local_site.run().errors
    assert ("Triton" in error, local_site.outputs()) == (True, published)

"""Archives of models: what is published, and what is refused before it is unpacked."""

import gzip
import io
import stat
import tarfile
import time
import zipfile

import numpy as np
import pytest

from graphwright import apply_recipe, load_model
from graphwright.formats import archive, packing
from support.containers import TRITON_CONFIG, graph_file, saved_model
from support.manual import run_commands
from support.saved import call

RECIPE = {"rewrites": [{"freeze": {"values": {"scale": 1}}}, "prune", "freeze_variables"]}
OTHERS = {"code/inference.py": b"import json", "label_map.pbtxt": b"item { id: 1 }", "é.txt": b""}


def tar(files, *extra, prefix="./"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as made:
        for info in extra:
            made.addfile(info)
        for name, content in files.items():
            info = tarfile.TarInfo(prefix + name)
            info.size, info.mode, info.mtime = len(content), 0o755, 10**9
            made.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files, mode=stat.S_IFREG | 0o755):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as made:
        made.mkdir("empty")
        for name, content in files.items():
            info = zipfile.ZipInfo(name, (2020, 1, 2, 3, 4, 6))
            info.external_attr = mode << 16
            made.writestr(info, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def members(content):
    """Each member's metadata and content, by its name as stored."""
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as read:
            return {
                i.filename: (i.external_attr, i.date_time, read.read(i)) for i in read.infolist()
            }
    with tarfile.open(fileobj=io.BytesIO(content)) as read:
        return {i.name: (i.mode, i.mtime, read.extractfile(i).read()) for i in read}


def contents():
    return OTHERS | {f"1/{key}": each for key, each in saved_model().items()}


def special(kind, name="x", **fields):
    info = tarfile.TarInfo(name)
    info.type = kind
    for key, value in fields.items():
        setattr(info, key, value)
    return info


@pytest.fixture
def fleet(local_site):
    local_site.recipe, local_site.settings = dict(RECIPE), {"formats": ["archive"]}
    return local_site


@pytest.mark.parametrize(("name", "make"), [("m.tar.gz", tar), ("m.zip", zipped)])
def test_the_models_are_rewritten_and_the_rest_is_intact(site, tmp_path, name, make):
    site.upload({name: make(contents())})
    site.recipe = RECIPE
    assert "add archive to the repository's `formats`" in site.run().plan.passed_over[name]
    site.settings = {"formats": ["archive"]}
    (result,) = site.run().results
    assert (result.status, result.verification) == ("published", "equivalent")

    published = site.outputs()[name]
    before, after = members(site.raw.read(name)), members(published)
    assert [key for key in before if "variables" not in key] == list(after)
    assert all(after[key] == before[key] for key in after if "1/" not in key)
    (graph,) = (each[2] for key, each in after.items() if key.endswith("saved_model.pb"))
    (tmp_path / "saved_model.pb").write_bytes(graph)
    assert call(tmp_path, x=[1.0, 2.0])["y"].tolist() == [2.5, 6.5]
    assert (site.plan().jobs, site.audit_outcomes()) == ([], ["replayed"])
    (reason,) = site.sql("SELECT reason FROM changes WHERE action = 'declined' AND seq = 0")[0]
    assert "'label_map.pbtxt' stays as it is" in reason
    site.run(force=True)
    assert site.outputs()[name] == published


def test_the_bytes_do_not_depend_on_the_time_or_the_name(tmp_path, monkeypatch):
    (source := tmp_path / "m.tgz").write_bytes(tar({"m.pb": graph_file()}))
    recipe = {"rewrites": ["const_import"]}
    apply_recipe(source, recipe, output=tmp_path / "a.tgz")
    later = time.time() + 1e6
    monkeypatch.setattr(time, "time", lambda: later)
    apply_recipe(source, recipe, output=f"{tmp_path}/b/")
    assert (tmp_path / "a.tgz").read_bytes() == (tmp_path / "b/m.tgz").read_bytes()
    assert (tmp_path / "a.tgz").read_bytes() != source.read_bytes()


def test_several_models_share_tritons_config(fleet):
    versions = {f"t/{number}/model.graphdef": graph_file(number) for number in (1, 2)}
    fleet.upload({"t.zip": zipped({"t/config.pbtxt": TRITON_CONFIG} | versions)})
    assert fleet.run().published == ["t.zip"]
    assert b'"scale"' not in members(fleet.outputs()["t.zip"])["t/config.pbtxt"][2]
    markers = fleet.sql("SELECT fields[1] FROM changes WHERE rewrite = 'archive' ORDER BY seq")
    assert markers == [(f"member/{name}",) for name in versions]
    assert fleet.audit_outcomes() == ["replayed"]


def test_an_archive_can_be_inspected_previewed_and_rolled_back(fleet):
    fleet.upload({"m.zip": zipped(contents()), "labels.txt": b"old"})
    fleet.keep, fleet.settings["carry"] = 1, "labels.txt"
    (first,) = fleet.run().results
    good = fleet.outputs()
    assert load_model(fleet.ready.uri("m.zip")).nodes["scale"] == "Const"

    fleet.recipe["rewrites"] = [{"freeze": {"values": {"scale": 2}}}]
    assert fleet.run(dry_run=True).results[0].live.verdict == "different"
    fleet.upload({"labels.txt": b"new"})
    assert (fleet.run().published, fleet.outputs()["labels.txt"]) == (["m.zip"], b"new")
    run_commands(f"graphwright rollback {fleet.file()} --to {first.result_id}")
    assert (fleet.outputs(), fleet.audit_outcomes()[-1]) == (good, "replayed")


def test_an_archive_in_which_nothing_changes_is_copied(fleet):
    fleet.upload({"m.tgz": tar({"m.pb": graph_file()})})
    fleet.recipe = {}
    fleet.run()
    assert fleet.outputs() == {"m.tgz": fleet.raw.read("m.tgz")}
    assert fleet.audit_outcomes() == ["replayed"]


def test_replay_notices_a_member_that_no_row_changed(fleet, monkeypatch):
    def tampering(source, files, path):
        packing.pack(source, files | {"code/inference.py": files["é.txt"]}, path)

    monkeypatch.setattr(archive, "pack", tampering)
    fleet.upload({"m.zip": zipped(contents())})
    assert (fleet.run().published, fleet.audit_outcomes()) == (["m.zip"], ["fault"])


def header_alone(size):
    return gzip.compress(special(tarfile.REGTYPE, size=size).tobuf())


def cut_tar(after, padding=0):
    """Cut that many bytes into its second header."""
    content = gzip.decompress(tar({"m.pb": graph_file(), "labels.txt": b"cat"}))
    return content[: content.index(b"./labels.txt") + after] + bytes(padding)


def long_header(kind, size):
    return gzip.compress(special(kind, size=size).tobuf(tarfile.GNU_FORMAT))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tar({"../m.pb": b""}), "would lie outside the archive's folder"),
        (lambda: tar({"m.pb": b""}, prefix="/"), "would lie outside the archive's folder"),
        (lambda: zipped({"a\\..\\..\\m.pb": b""}), "would lie outside the archive's folder"),
        (lambda: tar({}, special(tarfile.SYMTYPE, linkname="m.pb")), "'x' is a link or a device"),
        (lambda: tar({}, special(tarfile.LNKTYPE, linkname="m.pb")), "'x' is a link or a device"),
        (lambda: zipped({"x": b"m.pb"}, stat.S_IFLNK), "'x' is a link or a device"),
        (lambda: header_alone(1 << 30), "unpacks to more than the limit"),
        (lambda: tar({"a": b"", "./a": b""}), "is there twice"),
        (lambda: tar({"a": b"", "a/b": b""}), "clashes with another's path"),
        (lambda: tar(contents())[:-200], "is truncated"),
        (lambda: tar(contents())[:-8] + bytes(8), "is truncated"),
        (lambda: zipped(contents())[:-30], "is truncated"),
        (lambda: b"", "is truncated"),
        (lambda: cut_tar(0), "lacks the mark that ends a tar archive"),
        (lambda: cut_tar(100), "lacks the mark that ends a tar archive"),
        (lambda: cut_tar(100, padding=4096), "lacks the mark that ends a tar archive"),
        (lambda: gzip.compress(cut_tar(100)), "lacks the mark that ends a tar archive"),
        (lambda: long_header(tarfile.GNUTYPE_LONGNAME, 3 << 30), "extended headers pass the limit"),
        (lambda: long_header(tarfile.XHDTYPE, 3 << 30), "extended headers pass the limit"),
        (lambda: long_header(tarfile.XGLTYPE, -1024), "extended headers pass the limit"),
        (lambda: zipped(OTHERS), "holds no SavedModel, checkpoint or graph file; label_map.pbtxt"),
        (lambda: zipped({"m.pb": graph_file(scale="s")}), "m.pb: freeze: no placeholder 'scale'"),
    ],
)
def test_a_bad_archive_is_refused_by_its_cause(fleet, make, cause):
    fleet.upload({"m.tar.gz": make()})
    (error,) = fleet.run().errors
    assert (cause in error, fleet.outputs()) == (True, {}), error


@pytest.mark.parametrize("encoding", ["utf-8", "cp932"])
def test_a_zips_names_keep_their_bytes(tmp_path, encoding):
    folder, notes = "表示".encode(encoding), "一覧表".encode(encoding)  # In cp932, 表 ends in \\.
    stand_ins = {b"F" * len(folder): folder, b"N" * len(notes): notes}
    files = {"F" * len(folder) + "/m.pb": graph_file(), "N" * len(notes): b"kept", "é": b""}
    content = zipped(files)
    for stand_in, name in stand_ins.items():
        content = content.replace(stand_in, name)
    (tmp_path / "m.zip").write_bytes(content)
    source = packing.unpack(tmp_path / "m.zip", tmp_path / "in")
    (graph,) = (key for key in source.files if key.endswith("m.pb"))
    packing.pack(source, source.files | {f"{graph}.new": source.files[graph]}, tmp_path / "out.zip")
    after = members((tmp_path / "out.zip").read_bytes())
    assert after.pop((folder + b"/m.pb.new").decode("cp437"))[2] == graph_file()
    assert after == members(content)


def test_a_zip_may_use_bzip2(tmp_path):
    content = np.random.default_rng(0).bytes(5000) * 3
    with zipfile.ZipFile(path := tmp_path / "m.zip", "w", zipfile.ZIP_BZIP2) as made:
        made.writestr("a", content)
    assert packing.unpack(path, tmp_path / "in").files["a"].read_bytes() == content


def test_a_zip_is_measured_before_any_of_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "ALWAYS_ALLOWED_BYTES", 1000)
    (path := tmp_path / "m.zip").write_bytes(zipped({"a": b"a", "zeros": bytes(1 << 20)}))
    with pytest.raises(packing.ModelError, match="100 times its own size"):
        packing.unpack(path, tmp_path / "into")
    assert not (tmp_path / "into").exists()

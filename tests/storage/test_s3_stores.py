"""What differs from one S3 store, policy or network to the next."""

import random
import re
import shutil
import socket

import pytest

from graphwright.errors import StorageError
from graphwright.storage.locations import open_store
from graphwright.storage.store import ABSENT, ConflictError
from support.containers import graph_file, saved_model
from support.faulty_s3 import proxy_to
from support.manual import ROOT
from support.repository import Site
from support.s3 import running_server


@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")
def test_seaweedfs_copies_a_multipart_object_unless_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr("graphwright.storage.s3.PART_BYTES", 5 << 20)
    (large := tmp_path / "large").write_bytes(random.Random(0).randbytes((5 << 20) + 1))
    with running_server("seaweedfs", tmp_path) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        bucket = server.new_bucket()
        store = open_store(bucket.uri())
        entry = store.put("a", large, expect=ABSENT, metadata={"result-id": "1"})
        assert store.copy(entry, "b").token == store.stat("b").token
        assert bucket.get("b") == large.read_bytes()
        assert server.s3.head_object(Bucket=bucket.name, Key="b")["Metadata"] == {"result-id": "1"}
        bucket.put("a", b"changed")
        with pytest.raises(ConflictError):
            store.copy(entry, "c")
        assert bucket.keys() == ["a", "b"]


@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
def test_a_store_that_ignores_a_condition_is_refused(moto_bucket, tmp_path, monkeypatch, header):
    bucket = moto_bucket  # It does not mind that a signed header goes missing.
    bucket.put("raw/m.pb", graph_file())
    with proxy_to(bucket.server.endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        proxy.ignored_headers.append(header)
        (error,) = Site(bucket.uri(), tmp_path).run().errors
    assert f"the store at 127.0.0.1 does not obey {header} on a write" in error
    assert bucket.keys("ready/") == bucket.keys("audit/commits/") == []


def test_a_sound_store_is_probed_once_and_keeps_no_trace(proxy, bucket):
    for key in "ab":
        open_store(bucket.uri(key)).put(key, b"", expect=ABSENT)
    assert (len(set(proxy.seen(r"PUT .*\.probe"))), bucket.keys()) == (1, ["a/a", "b/b"])


def test_a_store_that_has_not_implemented_a_condition_is_refused(proxy, bucket):
    proxy.inject(r"PUT .*\.probe", lambda: proxy.inject(r"PUT .*\.probe", 501))
    with pytest.raises(StorageError, match="does not obey If-None-Match on a write"):
        open_store(bucket.uri()).put("a", b"", expect=ABSENT)


@pytest.mark.parametrize("part_bytes", [1, 256 << 20])
def test_replacing_a_tagged_output_needs_no_more_than_the_policy_allows(
    s3_site, bucket, monkeypatch, part_bytes
):
    """Each request is held to the actions that botocore's model gives for its parameters."""
    monkeypatch.setattr("graphwright.storage.s3.COPY_PART_BYTES", part_bytes)
    s3_site.upload(saved_model(), under="m/")
    s3_site.run()
    for key in bucket.keys("ready/"):
        tags = {"TagSet": [{"Key": "scanned", "Value": "clean"}]}
        bucket.client.put_object_tagging(Bucket=bucket.name, Key=key, Tagging=tags)
    s3_site.upload(saved_model(3.0), under="m/")
    needed, operations = set(), set()

    def note(params, model, **_):
        operations.add(model.name)
        for name, member in model.input_shape.members.items():
            copies_by_default = name in ("TaggingDirective", "AnnotationDirective")
            value = params.get(name, "COPY" if copies_by_default else None)
            if value not in (None, "EXCLUDE", "REPLACE"):
                needed.update(re.findall(r"s3:[A-Z]\w+", member.documentation))
                # The model names these in prose alone.
                needed.update(["s3:PutObjectTagging"] if name.startswith("Tagging") else [])

    events = s3_site.ready._client.meta.events
    events.register("provide-client-params.s3", note)
    try:
        assert s3_site.run().published == ["m"]
    finally:
        events.unregister("provide-client-params.s3", note)
    allowed = (ROOT / "infra/aws/iam.tf").read_text().partition("denials = ")[0]
    assert operations & {"CopyObject", "UploadPartCopy"}
    assert [each for each in operations if re.search("Tagging|Annotation|Acl", each)] == []
    assert needed <= set(re.findall(r'"(s3:\w+)"', allowed))


def test_audit_queries_take_the_proxy_that_publishing_takes(s3_site, bucket, monkeypatch):
    with proxy_to(bucket.server.endpoint) as proxy, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # The endpoint, which only the proxy can reach.
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("http_proxy", proxy.endpoint)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        s3_site.upload({"m.pb": graph_file()})
        assert s3_site.run().published == ["m.pb"]
        assert s3_site.sql("SELECT DISTINCT model FROM changes") == [("m.pb",)]

"""Models that share a file are rewritten by several workers, and published by one."""

import json

from support.fleet import model


def test_they_wait_for_each_other(fleet):
    fleet.configure(workers={"count": 2})
    body = json.loads(fleet.path.read_text())
    body["repositories"][0]["carry"] = "labels.txt"
    fleet.path.write_text(json.dumps(body))
    fleet.upload({f"a/{name}.pbtxt": model() for name in "xyz"} | {"a/labels.txt": b"old"})
    assert fleet.run()["published"] == 3

    fleet.upload({"a/x.pbtxt": model(2), "a/y.pbtxt": b"", "a/labels.txt": b"new"})
    assert fleet.run(status=1)["failed"] == 3
    assert fleet.store.read("ready/a/labels.txt") == b"old"

    fleet.upload({"a/y.pbtxt": model(3)})
    assert len(fleet.run("--dry-run")["would_change"]) == 3
    assert fleet.run()["published"] == 3
    assert fleet.store.read("ready/a/labels.txt") == b"new"

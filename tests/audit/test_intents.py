"""What the check and the repair make of a publication that was cut short."""

import pytest

from graphwright.audit.log import AuditLog
from support.audit import audit, audit_json
from support.containers import graph_file


@pytest.fixture
def killed(local_site, monkeypatch):
    """Its first output is in place, and the run died before the commit."""

    def die(*_):
        raise KeyboardInterrupt

    local_site.upload({"m.pb": graph_file()})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AuditLog, "commit", die)
        local_site.run()
    assert list(local_site.outputs()) == ["m.pb"]
    return local_site


def test_an_output_with_no_commit_is_a_fault_until_the_next_run(killed):
    [finding] = audit_json(killed.log, "check", status=1)
    assert (finding["model"], finding["outcome"]) == ("m.pb", "fault")
    audit(killed.log, "check", "--only", "other", status=2)
    killed.run()
    [recorded] = audit_json(killed.log, "check")
    assert (recorded["result_id"], recorded["outcome"]) == (finding["result_id"], "replayed")


def test_a_damaged_intent_is_set_aside(killed):
    [intent] = killed.log.store.list("attempts/%intents/")
    killed.log.store.put(intent.key, b"{")
    assert "audit repair" in audit(killed.log, "check", status=1).stderr
    assert audit_json(killed.log, "repair")["set_aside"] == [intent.key]
    killed.run()
    assert killed.audit_outcomes() == ["replayed"]

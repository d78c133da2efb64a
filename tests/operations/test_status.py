from datetime import datetime

from click.testing import CliRunner

from graphwright.cli import main
from support.containers import graph_file


def test_every_state_with_what_needs_attention_first(local_site, ask, tmp_path):
    site = local_site
    names = ["fine", "gone", "held", "edited", "lost", "other/recipe"]
    site.upload({f"{name}.pb": graph_file() for name in names})
    site.upload({"broken.pb": b"", "deleted.pb": b"", "mended.pb": b"", "m.tflite": b""})
    site.upload({"strict.pb": graph_file().replace(b"AddV2", b"Atanh")})
    strict = {"match": "strict.pb", "verify": "required", "freeze": {"values": {"scale": 1}}}
    site.settings["overrides"] = [strict]
    site.run()
    ask(site, "withdraw", "--only", "held.pb")
    site.raw.delete(["gone.pb", "deleted.pb"])
    site.ready.delete(["lost.pb"])
    site.upload({"edited.pb": graph_file(7), "new.pb": graph_file(), "mended.pb": graph_file()})
    site.settings["overrides"].append({"match": "other/**", "outputs": ["y"]})

    rows = ask(site, "status")
    expected = [
        ("broken.pb", "failed", "is empty"),
        ("strict.pb", "rejected", "unverified, and verification is required"),
        ("gone.pb", "orphaned", "its source has gone"),
        ("edited.pb", "pending", "its source changed"),
        ("lost.pb", "pending", "its output is missing"),
        ("mended.pb", "pending", "its source or recipe has changed since it failed"),
        ("new.pb", "pending", "it is new"),
        ("other/recipe.pb", "pending", "its recipe changed"),
        ("held.pb", "held", "withdrawn by "),
        ("m.tflite", "passed_over", "it is a LiteRT"),
        ("fine.pb", "up_to_date", ""),
    ]
    for row, (model, state, reason) in zip(rows, expected, strict=True):
        assert (row["repository"], row["model"], row["state"]) == ("fleet", model, state)
        assert (row["reason"] or "").startswith(reason)
    assert site.sql("SELECT verification, finished_at FROM current WHERE model = 'fine.pb'") == [
        (rows[-1]["verification"], datetime.fromisoformat(rows[-1]["published_at"]))
    ]
    assert [row["model"] for row in ask(site, "status", "--only", "other/")] == ["other/recipe.pb"]
    assert "1 failed, 1 rejected, 1 orphaned, 5 pending, 1 held" in ask(site, "status", text=True)

    page = tmp_path / "report.html"
    for option in (["--log", site.log.location], ["--config", str(site.file())]):
        assert (
            CliRunner().invoke(main, ["audit", "report", "-o", str(page), *option]).exit_code == 0
        )
        attention = page.read_text().partition('id="attention"')[2].partition("</section>")[0]
        assert ("broken.pb" in attention, "deleted.pb" in attention) == (True, False)
    for badge in ("1 failed", "1 rejected", "1 orphaned", "5 pending", "1 held", "1 passed over"):
        assert badge in attention


def test_it_reads_no_model(s3_site, proxy, states):
    s3_site.upload({"a.pb": graph_file(), "b.pb": graph_file()})
    proxy.inject("PUT ready/b", 503, 1000)
    s3_site.run()
    proxy.requests.clear()
    assert states(s3_site) == {"a.pb": "up_to_date", "b.pb": "failed"}
    assert proxy.seen(r"GET \?list|GET audit/results") == proxy.requests

import json

from click.testing import CliRunner

from graphwright.cli import main
from support.faulty_s3 import proxy_to
from support.shared import CASES, CORPUS, corpus, needs_shared

QUESTION = """
    SELECT node, op_before, value_before, value_after, rewrite
    FROM changes JOIN current USING (result_id)
    WHERE current.model = 'training/switch_merge.pb' AND op_after = 'Const' AND action = 'modified'
    ORDER BY seq
"""


@needs_shared
def test_every_real_graphdef_is_published_from_s3_once(s3_fleet, bucket, monkeypatch):
    graphdefs = corpus(lambda entry: entry["format"].startswith("graphdef"))
    files = {f"corpus/{each.id}": CORPUS / each.id for each in graphdefs}
    cases = (path for path in CASES.rglob("*.pb") if path.parent.name != "saved_model")
    files |= {f"cases/{path.relative_to(CASES)}": path for path in cases}
    s3_fleet.upload(files)
    freeze = {"freeze": {"values": {"is_training": False, "keep_prob": 1.0}, "missing": "skip"}}
    s3_fleet.configure(
        *(freeze, "bcq", {"cluster": {"patterns": ["svdf"]}}, "const_import"),
        repositories=["corpus", "cases"],
        workers={"count": 2},
    )
    body = json.loads(s3_fleet.path.read_text())
    body["recipes"]["main"]["verify"] = "auto"  # One model computes nothing in inference mode.
    s3_fleet.path.write_text(json.dumps(body))

    assert s3_fleet.run()["published"] == len(files)
    assert set(s3_fleet.outputs()) >= set(files)

    with proxy_to(bucket.server.endpoint) as proxy, monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        again = s3_fleet.run()
    assert (again["up_to_date"], again["results"]) == (len(files), [])
    assert proxy.requests == proxy.seen(r"GET \?.*(list-type=2|uploads)") != []

    log = f"{s3_fleet.root}/audit"
    answer = CliRunner().invoke(main, ["audit", "sql", QUESTION, "--log", log, "--format", "json"])
    rows = [tuple(row.values()) for row in json.loads(answer.stdout)]
    assert [row for row in rows if row[-1] == "freeze"] == [
        ("is_training", "Placeholder", None, "false", "freeze"),
        ("keep_prob", "Placeholder", None, "1.0", "freeze"),
    ]
    assert any(row[-1] == "const_import" and row[2] == row[3] for row in rows)

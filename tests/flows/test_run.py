import json
import os
import re
import socket

import pytest
from click.testing import CliRunner

from graphwright.cli import main
from graphwright.flows.connection import connect
from support.command import graphwright
from support.fleet import ask_prefect, model, of_run, summary_of
from support.processes import wait_for
from support.repository import tree

COUNTS = ("published", "unverified", "up_to_date", "failed", "rejected", "passed_over", "orphaned")


def counts(report):
    return {name: report[name] for name in COUNTS if report[name]}


def test_a_bad_model_fails_alone_and_the_run_says_so_everywhere(fleet):
    fleet.configure(repositories=["a", "b"], workers={"count": 2})
    fleet.upload({"a/x.pbtxt": model(), "a/<b>`.pb": b"", "b/y.pbtxt": model(), "b/z.onnx": b"."})

    done = graphwright("run", fleet.path, "--json", status=1)

    report = json.loads(done.stdout)
    assert counts(report) == {"published": 2, "failed": 1, "passed_over": 1}
    assert fleet.outputs() == ["a/x.pbtxt", "b/y.pbtxt"]
    logged = fleet.sql("SELECT run_id, result_id, trigger FROM results ORDER BY repository, model")
    assert logged == [(report["run_id"], row["result_id"], "manual") for row in report["results"]]
    lines = sorted(re.sub(r"^\[\d/3\] ", "", line) for line in done.stderr.splitlines())
    assert [line for line in lines if not line.startswith("... ")] == [
        "a: 2 to do, 0 up to date",
        "b: 1 to do, 0 up to date",
        f"failed a/{report['results'][0]['error']}",
        "published a/x.pbtxt (1 change, identical)",
        "published b/y.pbtxt (1 change, identical)",
    ]

    run_id = report["run_id"]
    state = ask_prefect(f"flow_runs/{run_id}")["state"]
    assert state["type"] == "FAILED"
    assert state["message"] == "2 published, 0 up to date, 1 failed, 0 rejected, 1 passed over"
    progress = [each["data"] for each in of_run("artifacts", run_id) if each["type"] == "progress"]
    assert progress == [100]
    assert "## New failures (1)\n\n- `` a/<b>`.pb ``" in summary_of(run_id)
    tasks = dict.fromkeys(["plan a", "plan b", "a/x.pbtxt", "b/y.pbtxt"], "COMPLETED")
    tasks["a/<b>`.pb"] = "FAILED"
    wait_for(lambda: {t["name"]: t["state_type"] for t in of_run("task_runs", run_id)} == tasks)


def test_only_force_and_dry_run(fleet):
    fleet.configure()
    fleet.upload({"a/kws/x.pbtxt": model(), "a/y.pbtxt": model(size=1000)})
    assert counts(fleet.run("--only", "kws/**")) == {"published": 1}
    assert counts(fleet.run()) == {"published": 1, "up_to_date": 1}
    assert counts(fleet.run("--force", "--only", "y.*")) == {"published": 1}
    assert fleet.run("--only", "nothing")["warnings"] == ["the glob 'nothing' matches no model"]

    fleet.configure({"const_import": {"max_expanded_bytes": 100}})
    fleet.store.delete(["ready/a/kws/x.pbtxt"])
    fleet.upload({"a/broken.pb": b""})
    before = tree(fleet.root)
    preview = fleet.run("--dry-run", status=1)
    assert preview["would_change"] == ["a/kws/x.pbtxt", "a/y.pbtxt"]
    assert "## Outputs that would change (2)" in summary_of(preview["run_id"])
    assert tree(fleet.root) == before


def test_a_dry_run_tells_a_new_recipe_from_a_new_output(fleet):
    fleet.configure()
    fleet.upload({"a/small.pbtxt": model(), "a/large.pbtxt": model(size=1000)})
    fleet.run()
    fleet.configure({"const_import": {"max_expanded_bytes": 100}})
    done = fleet.invoke("--dry-run")
    assert "would change a/large.pbtxt" in done.stderr
    assert "would not change a/small.pbtxt" in done.stderr
    assert re.search(
        r"^a/large.pbtxt +output +identical +static +\d+ \(-\d+%\)$", done.stdout, re.M
    )
    assert re.search(r"^a/small.pbtxt +output +identical +static +\d+$", done.stdout, re.M)
    assert done.stdout.endswith(
        ": 2 would be published (1 would change), 0 up to date, 0 failed, 0 rejected\n"
    )


def test_a_nightly_run_redoes_what_changed_reports_the_news_and_compacts(fleet):
    names = ("same", "edited", "deleted", "breaks", "mended", "gone")
    fleet.configure()
    fleet.upload({f"a/{name}.pbtxt": model() for name in names} | {"a/mended.pbtxt": b""})
    fleet.run(status=1)
    fleet.upload({"a/edited.pbtxt": model(size=0).replace(b"int_val: 1", b"")})
    fleet.upload({"a/breaks.pbtxt": b"", "a/mended.pbtxt": model()})
    fleet.store.delete(["ready/a/deleted.pbtxt", "raw/a/gone.pbtxt"])

    with connect():
        from graphwright.flows.publish import publish_repositories

        state = publish_repositories(str(fleet.path), trigger="nightly", return_state=True)

    assert state.is_failed()
    assert fleet.sql("SELECT model, status FROM results WHERE trigger = 'nightly' ORDER BY 1") == [
        ("breaks.pbtxt", "failed"),
        ("deleted.pbtxt", "published"),
        ("edited.pbtxt", "published"),
        ("mended.pbtxt", "published"),
    ]
    scorecard, *sections = summary_of(str(state.state_details.flow_run_id)).split("## ")[1:]
    assert re.search(r"^\| ` a/edited.pbtxt ` \| ` output ` \|.*\d+ \(-\d+%\) \|$", scorecard, re.M)
    assert {
        each.partition(" (")[0]: re.findall(r"^- ` a/(\w+)", each, re.M) for each in sections
    } == {
        "New failures": ["breaks"],
        "Rewrites that stopped matching": ["edited"],
        "Changed outputs": ["edited"],
        "Recovered": ["mended"],
        "Failed": ["breaks"],
        "Orphaned outputs": ["gone"],
    }
    files = [entry.key for entry in fleet.store.list("audit/results/")]
    assert len(files) == len({key.split("/")[2] for key in files})


def test_many_models_share_tasks_and_are_still_reported_one_by_one(fleet, monkeypatch):
    monkeypatch.setattr("graphwright.tasks.schedule.TASK_FOR_EACH_MODEL_UP_TO", 5)
    monkeypatch.setattr("graphwright.tasks.schedule._FEWEST_BATCHES", 1)
    fleet.configure()
    fleet.upload({f"a/{number}.pbtxt": model(number) for number in range(11)} | {"a/bad.pb": b""})
    done = fleet.invoke("--json", status=1)
    report = json.loads(done.stdout)
    assert counts(report) == {"published": 11, "failed": 1}
    assert re.findall(r"^\[(\d+)/12\]", done.stderr, re.M) == [str(n) for n in range(1, 13)]
    wait_for(lambda: len(of_run("task_runs", report["run_id"])) >= 5)
    names = [task["name"] for task in of_run("task_runs", report["run_id"])]
    assert sum(name.endswith(" and 2 more") for name in names) == 4


def test_a_repository_that_cannot_be_listed_fails_alone_and_no_secret_is_kept(s3_fleet):
    s3_fleet.configure(repositories=["a", "b"])
    text = s3_fleet.path.read_text().replace(f"{s3_fleet.root}/raw/b", "s3://no-such-bucket/b")
    s3_fleet.path.write_text(text)
    s3_fleet.upload({"a/x.pbtxt": model(), "a/bad.pb": b""})
    done = s3_fleet.invoke("--json", status=1)
    report = json.loads(done.stdout)
    assert counts(report) == {"published": 1, "failed": 1}
    assert report["errors"] == ["b: s3://no-such-bucket/b: cannot list: the bucket does not exist"]

    run_id = report["run_id"]
    wait_for(lambda: "Finished in state" in str(of_run("logs", run_id)))
    kept = [done.output, ask_prefect(f"flow_runs/{run_id}"), s3_fleet.sql("FROM results")]
    kept += [of_run(kind, run_id) for kind in ("logs", "artifacts", "task_runs")]
    assert "no-such-bucket" in str(kept[3])
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in str(kept)


def test_an_audit_log_that_cannot_be_reached_stops_the_run(s3_fleet):
    s3_fleet.configure(audit="s3://no-such-bucket/audit")
    s3_fleet.upload({"a/x.pbtxt": model()})
    assert s3_fleet.invoke(status=1).stderr.endswith("the bucket does not exist\n")
    assert s3_fleet.outputs() == []


@pytest.mark.parametrize(
    ("command", "settings", "cause"),
    [
        (["run"], {"wokers": {}}, "unknown key 'wokers'; did you mean 'workers'"),
        (["run"], {"repositories": ["unmounted"]}, "raw/unmounted is not a folder"),
        (["run", "--only", ""], {}, "'' is not a valid glob"),
        (["serve"], {}, "nothing to serve; add `nightly`, `uploads` or both"),
        (["serve"], {"nightly": {"cron": "61 * * * *"}}, "is not a valid schedule"),
    ],
)
def test_a_wrong_call_exits_2_before_any_work(fleet, command, settings, cause):
    fleet.configure(**settings)
    fleet.upload({"a/x.pbtxt": model()})
    done = CliRunner().invoke(main, [*command, str(fleet.path)])
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert list(tree(fleet.root)) == ["raw/a/x.pbtxt"]


def test_a_prefect_server_that_is_down_is_named_without_its_password(fleet):
    fleet.configure()
    fleet.upload({"a/x.pbtxt": model()})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}/api"
        environment = os.environ | {"PREFECT_API_URL": f"http://user:hunter2@{address}"}
        done = graphwright("run", fleet.path, status=1, env=environment)
    assert done.stderr.startswith(f"Error: cannot use the Prefect server at http://{address}: ")
    assert done.stderr.count("\n") == 1
    assert "hunter2" not in done.stderr

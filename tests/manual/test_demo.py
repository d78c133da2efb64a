import os
import subprocess

import graphwright as api
from graphwright.rewrites.registry import rewrite_names
from support.command import graphwright


def test_every_rewrite_has_work_and_the_query_that_it_suggests_runs(prefect_server, tmp_path):
    printed = graphwright("demo", "a folder", cwd=tmp_path).stdout
    folder = tmp_path / "a folder"
    assert "4 published" in printed
    assert "wake_word.pb" in (folder / "report.html").read_text()
    worked = api.query_audit(folder / "audit", "FROM changes WHERE patch IS NOT NULL")["rewrite"]
    assert set(worked.to_pylist()) >= set(rewrite_names())
    graphwright("audit", "check", "--log", folder / "audit")

    suggested = printed.splitlines()[-1]
    options = {"cwd": tmp_path, "text": True, "env": os.environ | {"COLUMNS": "200"}}
    assert "is_training" in subprocess.check_output(["sh", "-c", suggested], **options)


def test_it_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert str(tmp_path) in graphwright("demo", tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]

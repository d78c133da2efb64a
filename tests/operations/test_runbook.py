"""Follows docs/runbook.md."""

from support.containers import graph_file
from support.fleet import Fleet
from support.graphs import run, v1
from support.manual import blocks, run_commands

PAGE = "docs/runbook.md"


def test_a_bad_night(prefect_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fleet = Fleet(str(tmp_path / "store"), tmp_path / "pipeline.yaml")
    see, restore, mend, remove = blocks(PAGE, "sh")

    def set_scale(value):
        fleet.configure({"freeze": {"values": {"scale": value}}}, keep=2)

    def answers():
        graphs = (v1.GraphDef.FromString(fleet.store.read(f"ready/{k}")) for k in fleet.outputs())
        return [run(each, "y", {"x": [1, 1]})[0] for each in graphs]

    fleet.upload({f"a/{w}.pb": graph_file(w) for w in (1, 2, 3)})
    set_scale(1)
    fleet.run()
    set_scale(0)
    moves, values, _ = fleet.invoke("--dry-run").stdout.splitlines()[-3:]
    assert moves.startswith("3 models (a/3.pb, ...): outputs move, by up to ")
    assert values.partition("): ")[2] in blocks("docs/operations.md", "text")[0]
    fleet.run()
    fleet.store.delete(["raw/a/3.pb"])
    assert answers() == [0.5, 0.5, 0.5]

    status, runs, node = run_commands(see)
    assert "1 orphaned, 2 up to date" in status
    assert (runs.count("the recipe changed"), node.count(" main ")) == (3, 6)
    assert "0 at fault" in run_commands(restore)[-1]
    assert (answers(), fleet.run()["held"]) == ([1.5, 2.5, 3.5], 3)
    set_scale(1)
    assert "(0 would change)" in run_commands(mend)[0]
    assert run_commands(remove)[-1].endswith("\n2 up to date\n")
    assert answers() == [1.5, 2.5]

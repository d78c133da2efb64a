"""The examples of docs/verification.md, and the `verify` command."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from graphwright.cli import main
from graphwright.verify.compare import DEFAULT_TOLERANCES
from graphwright.verify.options import VerifyOptions
from support.containers import graph_file
from support.graphs import graph, node, placeholder
from support.manual import ROOT, blocks, run_commands
from support.verdicts import with_op

PAGE = "docs/verification.md"
TEXT = (ROOT / PAGE).read_text()


def verify(*arguments):
    done = CliRunner().invoke(main, ["verify", *arguments], catch_exceptions=False)
    return done.exit_code, done.output


def test_the_commands_and_the_recipe(folder):
    Path("recipe.yaml").write_text(*blocks(PAGE, "yaml"))
    _, with_recipe, as_json, forced = run_commands(*blocks(PAGE, "sh"))
    assert re.match(r"equivalent: .* of them on samples", with_recipe)
    assert "taken as frozen: scale=2.0" in json.loads(as_json)["verification_detail"]
    assert forced.startswith("equivalent")


def test_the_tables_agree_with_the_code():
    options = TEXT.split("| Option |")[1].split("\n\n")[0]
    assert set(re.findall(r"^\| `(\w+)`", options, re.M)) == set(VerifyOptions.model_fields)
    rows = re.findall(r"^\| `(b?float\d+)` \| (\S+) \| (\S+) \|", TEXT, re.M)
    assert {name: (float(rtol), float(atol)) for name, rtol, atol in rows} == DEFAULT_TOLERANCES


def test_a_copy_is_identical(folder):
    status, printed = verify("model.pb", "models/vad/m.pb")
    assert (status, printed.partition(":")[0]) == (0, "identical")


def test_another_weight_or_frozen_value_is_different(folder):
    Path("other.pb").write_bytes(graph_file(w=3.0))
    status, printed = verify("model.pb", "other.pb")
    assert status == 1
    assert printed.startswith("different: The first node that diverges is 'w' (Const)")
    run_commands("graphwright rewrite model.pb -o frozen.pb --freeze scale=3")
    assert verify("model.pb", "frozen.pb", "--freeze", "scale=3")[0] == 0
    status, printed = verify("model.pb", "frozen.pb", "--freeze", "scale=2")
    assert (status, printed.partition(":")[0]) == (1, "different")


def test_unverified_is_no_pass(folder):
    custom = graph(placeholder("x", [2]), node("y", "Proprietary", "x"))
    Path("custom.pb").write_bytes(custom.SerializeToString())
    Path("other.pb").write_bytes(with_op(custom, "Proprietary", "Secret").SerializeToString())
    status, printed = verify("custom.pb", "other.pb")
    assert status == 1
    assert re.match("unverified: .* Proprietary", printed)


@pytest.mark.parametrize("command", ["verify model.pb", "diff model.pb", "inspect"])
def test_a_missing_model_is_a_wrong_call(folder, command):
    done = CliRunner().invoke(main, [*command.split(), "absent.pb"], catch_exceptions=False)
    assert done.exit_code == 2
    assert "absent.pb" in done.stderr

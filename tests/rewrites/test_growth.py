"""Ten times the graph may cost at most twelve times the work, counted in function calls."""

import cProfile
import pstats

import numpy as np
import pytest

from graphwright.formats.read import read_model
from graphwright.inspection.inspection import inspect_model
from graphwright.passes.sequence import apply_rewrites
from graphwright.rewrites.fold.rewrite import Fold
from graphwright.rewrites.freeze import Freeze
from graphwright.rewrites.prune import Prune
from support.awkward import conds, nested, rates
from support.graphs import files_of, rewritten, run

FROZEN = Freeze(values={"flag": False})


def calls_made(work, *arguments):
    with cProfile.Profile() as profile:
        work(*arguments)
    return pstats.Stats(profile).total_calls


def rewrite(files):
    steps = [FROZEN.merged(Freeze(training="auto")), Prune(), Fold()]
    done = apply_rewrites(read_model(files), steps, ["y"])
    ops = {each.op for body in done.model.graphs[0].bodies() for each in body}
    assert ops.isdisjoint({"RandomUniform", "Switch", "Select"})


@pytest.mark.parametrize("work", [rewrite, inspect_model])
@pytest.mark.parametrize(("build", "size"), [(rates, 40), (conds, 40), (nested, 20)])
def test_the_work_follows_the_size(build, size, work):
    small, large = files_of(build(size)), files_of(build(10 * size))
    work(small)  # So that imports are not counted.
    assert calls_made(work, large) <= 12 * calls_made(work, small)


def test_calls_with_the_same_constants_share_one_specialised_function():
    source, x = nested(4), np.float32([1, 2, 3, 4])
    done = rewritten(source, FROZEN, Prune())
    assert len(done.graph_def.library.function) == 5
    assert "Select" not in done.ops
    expected = run(source, "y", {"x": x, "flag": False})
    np.testing.assert_array_equal(run(done.graph_def, "y", {"x": x}), expected)


def test_a_call_that_would_multiply_the_graph_is_declined():
    done = rewritten(nested(30), FROZEN, Fold())
    assert done.model.node_count() == done.source.node_count()
    assert "it would become 4,294,967,294 nodes" in done.rows("declined")[0].reason

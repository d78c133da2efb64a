"""A dry run against what is live."""

import json

import pytest

from graphwright.pipeline.preview import group_changes
from support.answering import answering
from support.containers import graph_file


def scaled(value):
    feeds = {"x": {"value": [1, 10]}}
    return {"rewrites": [{"freeze": {"values": {"scale": value}}}], "verify": {"feeds": feeds}}


def test_the_values_that_differ_and_how_far_the_outputs_move(site):
    site.upload({"a.pb": graph_file(2), "b.pb": graph_file(5)})
    site.recipe = scaled(1)
    site.run()
    site.upload({"new.pb": graph_file()})
    site.recipe = scaled(0)
    a, b, new = previews = site.run(dry_run=True).results
    assert (a.live.max_abs_change, b.live.max_abs_change, new.live) == (30, 60, None)
    (difference,) = json.loads(json.dumps(a.as_json()))["live"]["differences"]
    assert (difference["name"], difference["fields"][0]["after"]) == ("scale", "float32 [] = 0.0")
    assert [(each["change"][:22], each["models"]) for each in group_changes(previews)] == [
        ("outputs move, by up to", ["fleet/b.pb", "fleet/a.pb"]),
        ("would be published for", ["fleet/new.pb"]),
        ("changed Const scale: a", ["fleet/a.pb", "fleet/b.pb"]),
    ]


def test_new_weights_and_another_format(local_site):
    site = local_site
    site.upload(answering(100, 2), under="m/")
    site.recipe = {"rewrites": [], "verify": {"feeds": {"x": {"value": 1}}}}
    site.run()
    site.upload(answering(100, 7), under="m/")
    assert site.run(dry_run=True).results[0].live.max_abs_change == pytest.approx(5)
    site.recipe |= {"rewrites": ["freeze_variables"], "format": "graphdef"}
    assert site.run(dry_run=True).results[0].live.max_abs_change == pytest.approx(5)


def test_unlike_values_are_one_line_and_a_broken_live_output_is_no_failure(local_site):
    site = local_site
    site.recipe = {"rewrites": []}
    for offset in (0, 100):
        site.upload({f"{w}.pb": graph_file(w + offset) for w in range(6)})
        if not offset:
            site.run()
    site.ready.put("0.pb", b"")
    groups = group_changes(site.run(dry_run=True).results)
    assert [(each["change"].partition(",")[0], len(each["models"])) for each in groups] == [
        ("outputs move", 5),
        ("outputs could not be compared", 1),
        ("changed Const nodes (attr.value)", 5),
    ]

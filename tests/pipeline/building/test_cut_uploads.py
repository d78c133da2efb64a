"""A graph that is cut between two nodes is valid. It must not replace a good output."""

import pytest
import tensorflow as tf
from google.protobuf import text_format

from support.graphs import v1


def network(scope="a", head=tf.nn.softmax, has_versions=True, scale=2.0):
    with tf.Graph().as_default() as graph, tf.name_scope(scope):
        x = v1.placeholder(tf.float32, [2], "x")
        head(tf.identity(x * (tf.constant(scale) + 1)) - 1)
    made = graph.as_graph_def()
    if not has_versions:
        made.ClearField("versions")
    return made


def encoded(graph, name):
    return text_format.MessageToBytes(graph) if name == "m.pbtxt" else graph.SerializeToString()


def cut(graph, count, name):
    start = encoded(v1.GraphDef(node=graph.node[:count]), name)
    assert encoded(graph, name).startswith(start)
    return start


@pytest.fixture
def site(local_site):
    """Its rewrites remove nodes, which a cut can end in."""
    local_site.recipe = {"rewrites": ["fold"], "verify": "off"}
    return local_site


@pytest.mark.parametrize(("name", "has_versions"), [("m.pb", False), ("m.pbtxt", True)])
def test_every_cut_fails_and_force_publishes_one(site, name, has_versions):
    site.upload({name: encoded(network(has_versions=has_versions), name)})
    assert site.run().published == [name]
    assert site.sql("SELECT count(*) FROM changes WHERE action = 'removed'") != [(0,)]
    good, retrained = site.outputs(), network(has_versions=has_versions, scale=3.0)
    for count in range(1, len(retrained.node)):
        site.upload({name: cut(retrained, count, name)})
        (error,) = site.run().errors
        assert f"cut short: it ends after {count} nodes, and lacks 'a/Softmax'" in error
        assert site.outputs() == good
    assert site.run(force=True).published == [name]


def test_a_cut_fails_even_where_retraining_renamed_every_node(site):
    site.upload({"m.pb": encoded(network(), "m.pb")})
    site.run()
    site.upload({"m.pb": cut(network("b"), 5, "m.pb")})
    assert "cut short" in site.run().errors[0]


@pytest.mark.parametrize(
    "retrained",
    [
        {"scope": "b"},
        {"head": lambda logits: logits},
        {"head": tf.sigmoid, "has_versions": False},
        {"scope": "b", "head": lambda logits: logits, "has_versions": False},
    ],
)
def test_a_retrained_model_with_other_leaves_is_published(site, retrained):
    site.upload({"m.pb": encoded(network(has_versions="has_versions" not in retrained), "m.pb")})
    site.run()
    site.upload({"m.pb": encoded(network(**retrained), "m.pb")})
    (result,) = site.run().results
    assert result.status == "published"
    assert result.warnings == ("The source lacks outputs that the last one had: 'a/Softmax'.",)

import numpy as np
import pytest
import tensorflow as tf

from graphwright.errors import ModelError
from graphwright.rewrites.fold.rewrite import Fold
from graphwright.rewrites.freeze_variables import FreezeVariables
from graphwright.rewrites.prune import Prune
from support.graphs import rewritten, run, traced, v1
from support.saved import call, restore_and_run, save_checkpoint, save_v2

X = np.float32([1, 2])
STATEFUL = ("Variable", "VarHandle", "Assign", "Save", "Restore", "Random", "Resource")


def stateful(done):
    return [op for op in done.ops if any(word in op for word in STATEFUL)]


def variable(name="w", shape=(2,), resource=True, **options):
    return v1.get_variable(name, shape, use_resource=resource, **options)


def in_loop(x, w):
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * w + tf.gather(w, i)), (0, x))[
        1
    ]


USES = {
    "read": lambda x, w: x * w,
    "gather": lambda x, w: x * tf.gather(w, [1, 0]) + tf.gather_nd(w, [[0]]),
    "branch": lambda x, w: tf.cond(x[0] > 0, lambda: x * tf.gather(w, 1), lambda: x - w),
    "loop": in_loop,
}


@pytest.mark.parametrize(("resource", "functional"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("use", USES)
def test_variables_become_the_checkpoints_values(tmp_path, use, resource, functional):
    def build():
        y = USES[use](v1.placeholder(tf.float32, [2], "x"), variable(resource=resource))
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.identity(y, "y"))

    meta, original = save_checkpoint(tmp_path, build, functional=functional)
    done = rewritten(meta, FreezeVariables(), outputs=["y"])
    assert not stateful(done)
    assert not done.files.side
    assert (
        restore_and_run(done.files.main, "y:0", {"x:0": X}).tolist()
        == original("y:0", {"x:0": X}).tolist()
    )


def test_partitioned_and_string_variables(tmp_path):
    def build():
        split = variable(shape=(5, 2), partitioner=v1.fixed_size_partitioner(3))
        words = tf.Variable(["a", "bc"])
        tf.identity(tf.strings.as_string(tf.convert_to_tensor(split)) + words, "y")

    meta, original = save_checkpoint(tmp_path, build)
    done = rewritten(meta, FreezeVariables(), outputs=["y"], format="graphdef")
    assert run(done.graph_def, "y").tolist() == original("y:0").tolist()


def remembering(resource):
    def build():
        x, memory = v1.placeholder(tf.float32, [1], "x"), variable("mem", resource=resource)
        kept = v1.assign(memory, tf.concat([memory[1:], x], 0))
        tf.multiply(kept, variable(resource=resource), "y")

    return build


@pytest.mark.parametrize("resource", [False, True])
def test_a_variable_that_the_outputs_write_stays(tmp_path, resource):
    meta, original = save_checkpoint(tmp_path, remembering(resource))
    done = rewritten(meta, FreezeVariables(), Fold(), outputs=["y"])
    (declined,) = done.rows("declined")
    assert (declined.node, "writes it" in declined.reason) == ("mem", True)
    assert [row.node for row in done.rows("added")] == ["w/frozen"]
    asked = "y:0", {"x:0": [3]}
    assert restore_and_run(done.files.main, *asked).tolist() == original(*asked).tolist()
    with pytest.raises(ModelError, match=r"a GraphDef cannot hold 'mem', which stays a variable"):
        rewritten(meta, FreezeVariables(), outputs=["y"], format="graphdef")


def test_a_missing_checkpoint_is_an_error():
    source = traced(lambda: tf.identity(variable(), "y"))
    with pytest.raises(
        ModelError, match=r"the checkpoint is missing, so variable 'w' has no value"
    ):
        rewritten(source, FreezeVariables(), outputs=["y"])


def test_a_damaged_checkpoint_is_an_error(tmp_path):
    meta, _ = save_checkpoint(tmp_path, lambda: tf.identity(variable(), "y"))
    next(tmp_path.glob("*.data-*")).write_bytes(bytes(8))
    with pytest.raises(ModelError, match=r"the checkpoint cannot be read: .*[Cc]hecksum"):
        rewritten(meta, FreezeVariables(), outputs=["y"])


def test_a_graph_past_2_gib_fails_early_and_names_the_largest():
    source = traced(lambda: tf.add(variable("huge", (600_000_000, 1)), variable(), "y"))
    with pytest.raises(ModelError, match=r"2 GiB; the largest variables are 'huge' \(2,288 MiB\)"):
        rewritten(source, FreezeVariables(), outputs=["y"])


def test_one_function_given_a_frozen_and_a_written_variable(tmp_path):
    module = tf.Module()
    module.w, module.count = tf.Variable([2.0, 3.0]), tf.Variable([10.0, 20.0])
    read = tf.function(lambda handle: tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32))

    def serve(x):
        module.count.assign_add(x)
        return {"y": in_loop(x, module.w) + read(module.w.handle) * read(module.count.handle)}

    source = save_v2(tmp_path / "m", module, serve, x=tf.TensorSpec([2]))
    done = rewritten(source, Prune(), FreezeVariables(), Fold())
    assert [row.rewrite for row in done.rows("declined")].count("freeze_variables") == 1
    assert call(done.folder, x=X)["y"].tolist() == call(source, x=X)["y"].tolist()

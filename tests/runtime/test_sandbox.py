"""What goes into the sandbox, and what may come out."""

import os
import pickle
import subprocess
import sys
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest

from graphwright.errors import GraphwrightError
from graphwright.graph.node import Edge
from graphwright.runners.runner import RunError
from graphwright.runners.session import Variable
from graphwright.runtime import plain
from graphwright.runtime.child import Child
from support import processes


@pytest.fixture
def child():
    with closing(Child(quiet=True, trusted=False)) as child:
        yield child


def test_no_credential_reaches_a_child_that_is_not_trusted(child, monkeypatch):
    names = ["AWS_SECRET_ACCESS_KEY", "PREFECT_API_KEY", "TF_TOKEN_example", "OUR_OWN_SECRET"]
    for name in names:
        monkeypatch.setenv(name, "hush")
    assert [child.call(os.getenv, name) for name in names] == [None] * len(names)
    assert child.call(os.getenv, "PATH") == os.environ["PATH"]


def test_an_answer_that_would_run_code_is_refused_unrun(child, tmp_path):
    with pytest.raises(GraphwrightError, match=r"not plain data: it names \w+\.mkdir"):
        child.call(processes.MakesFolderWhenLoaded, str(tmp_path / "made"))
    assert not (tmp_path / "made").exists()
    pickle.loads(pickle.dumps(processes.MakesFolderWhenLoaded(str(tmp_path / "made"))))
    assert (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=np.float32).reshape(2, 3).T,
        np.array([[b"a\0", b""]], object),
        np.array(b"one", object),
        np.ones((2, 0), np.int64),
        np.array([1.5], ml_dtypes.bfloat16),
        np.array([True, False]),
        np.complex64(1j),
    ],
)
def test_arrays_come_back_as_they_were(array):
    back = plain.loads(plain.dumps(array))
    assert (type(back), back.dtype, back.shape) == (type(array), array.dtype, array.shape)
    assert np.array_equal(back, array)


def test_a_bfloat16_answer_reaches_a_parent_that_has_not_met_the_type():
    script = "import sys; from graphwright.runtime.plain import loads; "
    script += "print(loads(sys.stdin.buffer.read()).dtype)"
    answer = plain.dumps(np.array([1.5], ml_dtypes.bfloat16))
    assert subprocess.check_output([sys.executable, "-c", script], input=answer) == b"bfloat16\n"


def test_records_and_errors_come_back_as_they_were():
    value = {Edge("a", 1): [Variable("f", "a", "r"), {1, 2}]}
    back, error = plain.loads(plain.dumps((value, RunError("cause", "node"))))
    assert back == value and next(iter(back)).port == 1
    assert (type(error), error.node) == (RunError, "node")

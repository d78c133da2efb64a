from pathlib import Path

import numpy as np
import pytest

from support.containers import graph_file, saved_model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with the files that the manual's examples name."""
    monkeypatch.chdir(tmp_path)
    files = {"model.pb": graph_file(), "models/vad/m.pb": graph_file()}
    files |= {f"models/kws/1/{name}": content for name, content in saved_model().items()}
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    np.savez("samples.npz", x=np.float32([[1, 2], [3, 4], [5, 6]]))
    return tmp_path

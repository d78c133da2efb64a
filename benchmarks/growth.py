"""What ten times the size costs on awkward graphs, in processor time, with verification off."""

import gc
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from graphwright import apply_recipe
from graphwright.formats.files import ModelFiles
from graphwright.inspection.inspection import inspect_model
from support.awkward import conds, nested, rates

ROUNDS = 5
SIZES = {rates: 500, conds: 500, nested: 40}
_FREEZE = {"freeze": {"values": {"flag": False}, "training": "auto"}}
_RECIPE = {"outputs": ["y"], "rewrites": [_FREEZE, "prune", "fold"], "verify": "off"}


def run(scratch: Path) -> None:
    def rewrite(path: Path) -> None:
        result = apply_recipe(path, _RECIPE, output=scratch / "output.pb").result
        assert result.status == "published", result.error

    def inspect(path: Path) -> None:
        inspect_model(ModelFiles(path, path.name, {}))

    for build, size in SIZES.items():
        paths = {scratch / f"{each}.pb": each for each in (size, 10 * size)}
        for path, each in paths.items():
            path.write_bytes(build(each).SerializeToString())
        for work in (rewrite, inspect):
            rounds = [[_seconds(partial(work, path)) for path in paths] for _ in range(ROUNDS)]
            small, large = map(min, zip(*rounds, strict=True))
            title = f"{build.__name__} of {size} and {10 * size}, {work.__name__}"
            print(f"{title:<36}{small:6.2f} s{large:6.2f} s{large / small:6.1f} times", flush=True)


def _seconds(work: Callable[[], None]) -> float:
    """With no garbage collection, which would walk the TensorFlow that this process holds."""
    gc.disable()
    started = time.process_time()
    work()
    seconds = time.process_time() - started
    gc.enable()
    return seconds

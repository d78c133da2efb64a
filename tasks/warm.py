"""Loads, in a worker, all that its first model would otherwise wait for."""

from importlib import import_module

from graphwright.graph.schema import pool
from graphwright.runtime.sandbox import load_tensorflow

_MODULES = (
    "pipeline.planning.plan",
    "pipeline.process",
    "storage.s3",
    "audit.parquet",
    "verify.running",
)


def warm_up() -> None:
    for name in _MODULES:
        import_module(f"graphwright.{name}")
    pool()
    load_tensorflow()

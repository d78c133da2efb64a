"""Checks a pipeline file against this machine, without importing Prefect."""

from importlib.util import find_spec
from pathlib import Path

from graphwright.config.pipeline import Pipeline, load_pipeline
from graphwright.errors import ConfigError, install_command


def load_runnable(path: Path) -> Pipeline:
    """Load a pipeline file, and check that what it asks for is installed."""
    pipeline = load_pipeline(path)
    if pipeline.workers.dask and not find_spec("prefect_dask"):
        raise ConfigError(f"{path}: workers.dask needs Dask; run {install_command('dask')}")
    for target in (target for recipe in pipeline.recipes.values() for target in recipe.export):
        target.require_installed()
    return pipeline

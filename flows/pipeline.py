"""Runs a pipeline file. Importing this module does not import Prefect."""

import os
from pathlib import Path

from graphwright.config.globs import Globs
from graphwright.config.pipeline import load_installed
from graphwright.errors import ConfigError
from graphwright.flows.connection import connect
from graphwright.flows.summary import Summary
from graphwright.storage.locations import open_store


def run_pipeline(
    path: str | os.PathLike[str],
    *,
    only: str | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Summary:
    """Make one pass over every repository, as a Prefect flow, with progress on standard error.

    `only` is a glob of the models to consider, `force` redoes those that are up to date, and
    `dry_run` rewrites in scratch space and writes nothing. Failed models are in the summary.
    A wrong file raises ConfigError before Prefect starts.
    """
    if only is not None:
        Globs([only])
    for repository in load_installed(Path(path)).repositories:
        if not open_store(repository.source).exists():
            raise ConfigError(f"{path}: the source {repository.source} is not a folder")
    with connect():
        from graphwright.flows.publish import publish_repositories

        state = publish_repositories(
            str(Path(path).absolute()), only=only, force=force, dry_run=dry_run, return_state=True
        )
        outcome: object = state.result(raise_on_failure=False)
    if isinstance(outcome, BaseException):
        raise outcome
    assert isinstance(outcome, Summary)
    return outcome

"""`graphwright withdraw`: remove outputs."""

import sys
from pathlib import Path

import click


@click.command()
@click.argument("pipeline", metavar="PIPELINE.yaml", type=click.Path(path_type=Path))
@click.option("--orphans", is_flag=True, help="Withdraw the models whose source has gone.")
@click.option("--only", metavar="GLOB", help="Withdraw only the models whose path matches.")
@click.option("--force", is_flag=True, help="Empty even a repository whose source lists nothing.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed; write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON.")
def withdraw(
    pipeline: Path, orphans: bool, only: str | None, force: bool, dry_run: bool, as_json: bool
) -> None:
    """Remove outputs from their destination.

    Only files that graphwright published are removed, and `rollback` can bring them back. A model
    that still has a source stays withdrawn until that source or its recipe changes.

    \b
    Example:
      graphwright withdraw pipeline.yaml --orphans --dry-run
    """
    if not orphans and only is None:
        raise click.UsageError("give --orphans, --only GLOB or both")

    from graphwright.cli.actions import print_actions
    from graphwright.config.pipeline import load_pipeline
    from graphwright.operations.withdraw import withdraw_outputs

    operation = withdraw_outputs(
        load_pipeline(pipeline), orphans=orphans, only=only, force=force, dry_run=dry_run
    )
    sys.exit(int(print_actions(operation, "withdrawn", as_json)["failed"] > 0))

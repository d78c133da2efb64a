"""`graphwright rollback`: restore earlier outputs."""

import sys
from pathlib import Path

import click


@click.command()
@click.argument("pipeline", metavar="PIPELINE.yaml", type=click.Path(path_type=Path))
@click.option("--run", metavar="ID|last", help="Undo this run: the start of its id, or 'last'.")
@click.option("--to", metavar="RESULT_ID", help="Restore one model to this result's output.")
@click.option("--only", metavar="GLOB", help="Restore only the models whose path matches.")
@click.option("--dry-run", is_flag=True, help="Say what would be restored; write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON.")
def rollback(
    pipeline: Path, run: str | None, to: str | None, only: str | None, dry_run: bool, as_json: bool
) -> None:
    """Restore the outputs that a run replaced or withdrew.

    Runs then leave each restored model alone until its source or recipe changes, or they are given
    --force. Exits 1 if a model could not be restored, or if every model was skipped.

    \b
    Example:
      graphwright rollback pipeline.yaml --run last --dry-run
    """
    if bool(run) == bool(to):
        raise click.UsageError("give either --run ID|last or --to RESULT_ID")

    from graphwright.cli.actions import print_actions
    from graphwright.config.pipeline import load_pipeline
    from graphwright.operations.rollback import roll_back_run, roll_back_to

    roll_back = roll_back_run if run else roll_back_to
    operation = roll_back(load_pipeline(pipeline), run or to or "", only=only, dry_run=dry_run)
    counts = print_actions(operation, "restored", as_json)
    sys.exit(int(counts["failed"] > 0 or counts["skipped"] == counts.total()))

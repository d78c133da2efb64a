"""`graphwright run`: one pass over every repository."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from graphwright.flows.summary import Summary

_MOST_SCORES = 30


@click.command()
@click.argument("pipeline", metavar="PIPELINE.yaml", type=click.Path(path_type=Path))
@click.option("--only", metavar="GLOB", help="Consider only the models whose path matches.")
@click.option(
    "--force", is_flag=True, help="Redo every model, and replace files in the way, keeping a copy."
)
@click.option("--dry-run", is_flag=True, help="Compare with the live outputs; write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the counts and results as JSON.")
def run(pipeline: Path, only: str | None, force: bool, dry_run: bool, as_json: bool) -> None:
    """Rewrite, verify and publish every model that is out of date.

    Runs as a Prefect flow, on the server at PREFECT_API_URL or else on a temporary one. Exits 1
    if a model failed or was rejected, after the others have been published.

    \b
    Example:
      graphwright run pipeline.yaml --only 'kws/**' --dry-run
    """
    from graphwright.cli.terminal import print_json, print_line
    from graphwright.flows.pipeline import run_pipeline

    summary = run_pipeline(pipeline, only=only, force=force, dry_run=dry_run)
    if as_json:
        print_json(summary.as_json())
    else:
        if summary.dry_run:
            _print_figures(summary)
        for line in summary.preview_lines():
            print_line(line)
        print_line(f"Run {summary.run_id}: {summary}")
    sys.exit(0 if summary.ok else 1)


def _print_figures(summary: "Summary") -> None:
    from graphwright.audit.scorecard import as_table
    from graphwright.cli.terminal import print_line, print_table

    if rows := summary.scorecard:
        title = "The figures that would be live, with the change from today's"
        print_table(*as_table(rows[:_MOST_SCORES]), title=title)
        if len(rows) > _MOST_SCORES:
            print_line(f"and {len(rows) - _MOST_SCORES:,} more rows, which --json gives")
        print_line()

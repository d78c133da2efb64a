"""`graphwright scorecard`: the size, speed and accuracy of everything that is live."""

from pathlib import Path

import click


@click.command()
@click.argument("pipeline", metavar="PIPELINE.yaml", type=click.Path(path_type=Path))
@click.option("--only", metavar="GLOB", help="Show only the models whose path matches.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, one object an artefact.")
def scorecard(pipeline: Path, only: str | None, as_json: bool) -> None:
    """Show each live model's size, speed and accuracy.

    There is a row for each source, output and export. In brackets is the change from the output
    before. It reads only the audit log.

    \b
    Example:
      graphwright scorecard pipeline.yaml --only 'kws/**'
    """
    from graphwright.audit.scorecard import as_table
    from graphwright.cli.terminal import print_json, print_line, print_table
    from graphwright.config.pipeline import load_pipeline
    from graphwright.operations.status import live_scores

    rows = live_scores(load_pipeline(pipeline), only)
    if as_json:
        print_json([each.as_json() for each in rows])
    elif rows:
        print_table(*as_table(rows))
        if cpus := sorted({each.cpu for each in rows if each.cpu}):
            print_line(f"Latency (ms) and memory (MiB) were measured on {', '.join(cpus)}.")
    else:
        print_line("No model is live." if only is None else f"No live model matches {only!r}.")

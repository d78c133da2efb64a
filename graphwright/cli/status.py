"""`graphwright status`: the state of every model."""

from pathlib import Path

import click


@click.command()
@click.argument("pipeline", metavar="PIPELINE.yaml", type=click.Path(path_type=Path))
@click.option("--only", metavar="GLOB", help="Show only the models whose path matches.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, one object a model.")
def status(pipeline: Path, only: str | None, as_json: bool) -> None:
    """Show the state of every model, with what needs attention first.

    It reads listings and the audit log, and changes nothing. The states are failed, rejected,
    orphaned, pending, held, passed_over and up_to_date. The verdict is the weakest among the live
    output and its exports.

    \b
    Example:
      graphwright status pipeline.yaml --only 'kws/**'
    """
    from collections import Counter
    from dataclasses import astuple, fields

    from graphwright.audit.history import ModelState
    from graphwright.cli.terminal import print_line, print_rows, print_table
    from graphwright.config.pipeline import load_pipeline
    from graphwright.operations.status import model_states

    states = model_states(load_pipeline(pipeline), only)
    if as_json:
        print_rows([each.name for each in fields(ModelState)], map(astuple, states), "json")
        return
    if states:
        rows = []
        for each in states:
            verdict = "known wrong" if each.known_wrong else each.verification
            rows.append((each.name, each.state, verdict, each.published_at, each.reason))
        print_table(("model", "state", "verdict", "published (UTC)", "why"), rows)
    counts = Counter(each.state.replace("_", " ") for each in states)
    print_line(
        ", ".join(f"{n:,} {state}" for state, n in counts.items()) or "No models.", bold=True
    )

"""`graphwright rewrite`: one model, with no Prefect."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from graphwright.audit.rows import Result


@click.command()
@click.argument("source")
@click.option("-o", "--output", metavar="DEST", required=True, help="Where the output goes.")
@click.option(
    "--recipe", metavar="RECIPE.yaml", type=click.Path(path_type=Path), help="What to apply."
)
@click.option(
    "--freeze",
    metavar="NAME=VALUE",
    multiple=True,
    help="Make a placeholder a constant, whatever the recipe says. Also takes 'a->1,b->[1 2]'.",
)
@click.option("--audit", metavar="LOCATION", help="Record the result in this audit log.")
@click.option("--json", "as_json", is_flag=True, help="Print the row of results as JSON.")
def rewrite(
    source: str,
    output: str,
    recipe: Path | None,
    freeze: tuple[str, ...],
    audit: str | None,
    as_json: bool,
) -> None:
    """Rewrite and verify one model.

    SOURCE and DEST are paths or s3:// URIs: a graph file, a SavedModel's folder, a checkpoint's
    .meta file, a Keras file, an archive or an MLflow folder. If the model fails or is rejected,
    nothing is written and the exit status is 1.

    \b
    Example:
      graphwright rewrite model.pb -o frozen.pb --freeze is_training=false
    """
    if recipe and os.path.exists(f"{source}/fingerprint.pb"):  # noqa: PTH110  It never raises.
        from graphwright.runtime.sandbox import warm_up

        warm_up()  # A changed TF2 model is loaded, so TensorFlow may start before these imports.
    from graphwright.cli.terminal import print_json, print_line
    from graphwright.config.recipe import Recipe, load_recipe
    from graphwright.pipeline.one_model import rewrite_model
    from graphwright.rewrites.freeze import Freeze
    from graphwright.runtime.progress import following_stages, showing_stages

    chosen = load_recipe(recipe) if recipe else Recipe()
    if freeze:
        chosen = chosen.with_freeze(Freeze.from_flags(list(freeze)))
    with showing_stages(source) as listener, following_stages(listener):
        result = rewrite_model(source, output, chosen, audit)
    if as_json:
        print_json(result.as_json())
    if result.status != "published":
        word = "Error" if result.status == "failed" else "Rejected"
        print_line(f"{word}: {result.error}", err=True)
        sys.exit(1)
    if not as_json:
        print_line(_summary(result))
        for each in (each for each in result.exports if each["uri"]):
            print_line(f"Wrote {each['uri']}: {each['bytes']:,} bytes, {each['verification']}")
    for warning in result.warnings:
        print_line(f"Warning: {warning}", err=True)
    if result.verification == "unverified":
        print_line(f"Warning: not verified: {result.verification_detail}", err=True)


def _summary(result: "Result") -> str:
    rows = f"{result.change_count} change{'' if result.change_count == 1 else 's'}"
    nodes = f"{result.nodes_before} -> {result.nodes_after} nodes"
    return f"Wrote {result.output_uri}: {rows}, {nodes}, {result.verification}"

"""`graphwright verify`: the equivalence check on its own."""

import sys
from dataclasses import asdict
from pathlib import Path

import click


@click.command()
@click.argument("source")
@click.argument("output")
@click.option(
    "--recipe",
    metavar="RECIPE.yaml",
    type=click.Path(path_type=Path),
    help="The recipe that made OUTPUT: its outputs, frozen values and verify options.",
)
@click.option(
    "--freeze",
    metavar="NAME=VALUE",
    multiple=True,
    help="A value that `rewrite` was given to freeze.",
)
@click.option("--execute", is_flag=True, help="Run the graphs even if they are identical.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
def verify(
    source: str,
    output: str,
    recipe: Path | None,
    freeze: tuple[str, ...],
    execute: bool,
    as_json: bool,
) -> None:
    """Check that OUTPUT computes what SOURCE does.

    Each is a path or an s3:// URI: a graph file, a SavedModel's folder, or a checkpoint's .meta
    file. OUTPUT may also be a .tflite, an .onnx or an OpenVINO .xml file, whatever tool made it.
    The exit status is 0 only for `identical`, `equivalent` and `approximate`. With no recipe,
    a placeholder that has become a constant is taken to have been frozen to that value.

    \b
    Example:
      graphwright verify model.pb frozen.pb --recipe recipe.yaml
      graphwright verify model.keras model.tflite --recipe recipe.yaml
    """
    from graphwright.cli.terminal import print_json, print_line
    from graphwright.config.recipe import Recipe, load_recipe
    from graphwright.pipeline.recheck import recheck
    from graphwright.rewrites.freeze import Freeze
    from graphwright.verify.verdict import VERIFIED

    chosen = load_recipe(recipe) if recipe else None
    if freeze:
        chosen = (chosen or Recipe()).with_freeze(Freeze.from_flags(list(freeze)))
    verdict, measurements = recheck(source, output, chosen, force=execute)
    has_passed = verdict.kind in VERIFIED
    if as_json:
        print_json(
            {
                "verification": verdict.kind,
                "verification_detail": verdict.detail,
                "max_abs_error": verdict.max_abs_error,
                "error": verdict.rejection,
                "evidence": verdict.evidence,
                "sample_count": verdict.sample_count,
                "measurements": list(map(asdict, measurements)),
            }
        )
    else:
        print_line(f"{verdict.kind}: {verdict.detail}")
        if verdict.kind in ("equivalent", "approximate"):
            print_line(f"Largest absolute error: {verdict.max_abs_error:.3g}")
        for row in (each for each in measurements if verdict.sample_count or each.cpu):
            interval = "" if row.low is None else f" (95%: {row.low:.4g} to {row.high:.4g})"
            value = f"{row.value:,.0f}" if row.metric == "bytes" else f"{row.value:.4g}"
            print_line(f"{row.artefact} {row.metric}: {value}{interval}")
    if has_passed and verdict.rejection:
        print_line(f"Rejected: {verdict.rejection}", err=True)
    sys.exit(0 if has_passed and not verdict.rejection else 1)

"""Runs the benchmarks that are named, or all of them: `python -m benchmarks [NAME]...`."""

import compileall
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import click

_ROOT = Path(__file__).resolve().parents[1]
NAMES = (
    "startup",
    "baselines",
    "keras_cost",
    "neighbours",
    "keras_fleet",
    "scaling",
    "growth",
    "transfer",
    "fleet",
    "nights",
    "audit_queries",
    "verification",
    "grappler",
    "exports",
    "conformance",
    "quantising",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    # The benchmarks share the tests' servers and model builders.
    sys.path.append(str(_ROOT / "tests"))
    # As an installed package is, whatever PYTHONDONTWRITEBYTECODE says.
    for package in ("graphwright", "flows", "tasks"):
        compileall.compile_dir(_ROOT / package, quiet=1)
    for name in names or NAMES:
        benchmark = import_module(f"benchmarks.{name}")
        print(f"\n{name}: {str(benchmark.__doc__).splitlines()[0]}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            benchmark.run(Path(scratch))


main()

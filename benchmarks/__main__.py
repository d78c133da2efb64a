"""Runs the benchmarks that are named, or all of them: `python -m benchmarks [NAME]...`."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

import click

NAMES = ("startup", "baselines", "scaling", "transfer", "fleet", "audit_queries", "verification")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    # The benchmarks share the tests' servers and model builders.
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    for name in names or NAMES:
        benchmark = import_module(f"benchmarks.{name}")
        print(f"\n{name}: {str(benchmark.__doc__).splitlines()[0]}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            benchmark.run(Path(scratch))


main()

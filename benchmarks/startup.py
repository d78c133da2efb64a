"""How long the commands take when they have next to nothing to do."""

from pathlib import Path

from benchmarks.measure import graphwright, in_turn, python
from benchmarks.models import dense_model, write

ROUNDS = 9


def run(scratch: Path) -> None:
    model, recipe = write(scratch / "model.pb", dense_model(8, 16)), scratch / "recipe.yaml"
    recipe.write_text("rewrites: [const_import]")
    rewrite = ["rewrite", model, "-o", scratch / "out.pb"]
    commands = {
        "--help": graphwright("--help"),
        "inspect": graphwright("inspect", model),
        "rewrite, identical": graphwright(*rewrite, "--recipe", recipe),
        "rewrite, executed": graphwright(*rewrite, "--freeze", "gain=2"),
        "import tensorflow": python("-c", "import tensorflow"),
    }
    for name, each in in_turn(commands, ROUNDS).items():
        print(f"{name:<22}{each.seconds:7.2f} s")

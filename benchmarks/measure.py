"""Times whole processes, and takes their peak memory."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

# A process's peak memory starts from its parent's, so a small parent does the measuring.
_PARENT = """
import resource, subprocess, sys, time
start = time.monotonic()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if done.returncode:
    sys.exit(done.stdout + done.stderr)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.monotonic() - start, peak / (1 << 20 if sys.platform == "darwin" else 1 << 10))
print(done.stdout)
"""


class Measured(NamedTuple):
    """`mebibytes` is the peak of the largest process that was waited for."""

    seconds: float
    mebibytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s{self.mebibytes:7,.0f} MiB"


def python(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def graphwright(*arguments: object) -> list[str]:
    return python("-m", "graphwright", *arguments)


def measure(command: Sequence[str]) -> Measured:
    os.sync()  # Or the last command's writes would be flushed during this one.
    printed = subprocess.check_output(python("-c", _PARENT, *command), text=True)
    figures, _, output = printed.partition("\n")
    seconds, mebibytes = map(float, figures.split())
    return Measured(seconds, mebibytes, output)


def in_turn(
    commands: Mapping[str, Sequence[str]], rounds: int, tidy: Callable[[], object] = lambda: None
) -> dict[str, Measured]:
    """Each command's median time and highest peak. Taking turns spreads any noise over them all."""
    samples: dict[str, list[Measured]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            samples[name].append(measure(command))
            tidy()
    return {
        name: Measured(
            statistics.median(sample.seconds for sample in each),
            max(sample.mebibytes for sample in each),
            each[-1].output,
        )
        for name, each in samples.items()
    }

"""The order in which models run, how they share Prefect tasks, and the memory each may need."""

import sys
from collections.abc import Iterable
from math import ceil

from graphwright.pipeline.planning.job import Job

# Prefect's server records only a few task runs a second, and drops what it cannot keep up with.
TASK_FOR_EACH_MODEL_UP_TO = 200
_FEWEST_BATCHES = 32
_BATCHES_FOR_EACH_WORKER = 4
_LARGEST_BATCH = 100

# Verifying a model by running it holds both graphs, each parsed and again in a session.
_COPIES_IN_MEMORY = 6
# A worker and its TensorFlow process, before they are given a model.
_IDLE_BYTES = 750 << 20


def batches(jobs: Iterable[Job], workers: int) -> list[list[Job]]:
    """The jobs of each task, largest first. Dealing them in turn gives the batches equal work."""
    ordered = sorted(jobs, key=lambda job: job.size, reverse=True)
    count = len(ordered)
    if count > TASK_FOR_EACH_MODEL_UP_TO:
        wanted = (_FEWEST_BATCHES, workers * _BATCHES_FOR_EACH_WORKER, ceil(count / _LARGEST_BATCH))
        count = min(count, max(wanted))
    return [ordered[first::count] for first in range(count)]


def expected_bytes(job: Job) -> int:
    """After a kill it runs alone, so that a second one takes no other model with it."""
    if job.attempts.unfinished:
        return sys.maxsize
    return _IDLE_BYTES + job.size * _COPIES_IN_MEMORY

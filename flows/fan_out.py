"""Submits the models' tasks to this machine's threads, or to a Dask cluster."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prefect.futures import PrefectFuture, as_completed
from prefect.task_runners import ThreadPoolTaskRunner

from graphwright.audit.rows import Result
from graphwright.config.pipeline import Pipeline, Workers
from graphwright.errors import GraphwrightError
from graphwright.flows.connection import describe
from graphwright.flows.reporter import Reporter
from graphwright.pipeline.planning.job import Job, Run
from graphwright.pipeline.publishing.record import Failure
from graphwright.pipeline.publishing.together import Waiting
from graphwright.tasks.models import (
    Batch,
    BatchResults,
    WaitingModels,
    fail,
    publish_models,
    publish_waiting,
    reason,
)
from graphwright.tasks.pool import Pool, PoolClosedError
from graphwright.tasks.schedule import batches

Listener = Callable[[Result | Waiting | None], None]


def publish_jobs(
    jobs: list[Job],
    run: Run,
    pipeline: Pipeline,
    pool: Pool,
    reporter: Reporter,
    threads: ThreadPoolTaskRunner[Any],
) -> None:
    """Each model on its own, and then together those that change a file which they share."""
    waiting: dict[str | None, list[Waiting]] = {}

    def done(outcome: Result | Waiting | None) -> None:
        if isinstance(outcome, Waiting):
            waiting.setdefault(outcome.job.repository, []).append(outcome)
        else:
            reporter.done(outcome)

    if pipeline.workers.dask and jobs:
        _on_dask(jobs, run, pipeline.workers, pool, reporter, done)
    else:
        _on_threads(jobs, run, pipeline.workers, pool, reporter, done, threads)
    pool.require_open()
    tasks = (WaitingModels(models, pipeline, run, pool) for models in waiting.values())
    for future in [threads.submit(publish_waiting, {"waiting": each}) for each in tasks]:
        outcome = _outcome(future, reporter)
        for result in outcome.results if isinstance(outcome, BatchResults) else ():
            done(result)


def _outcome(future: PrefectFuture[Any], reporter: Reporter) -> object:
    outcome: object = future.result(raise_on_failure=False)
    if isinstance(outcome, BaseException) and not isinstance(outcome, PoolClosedError):
        reporter.error("a task crashed", outcome)
    return outcome


def _on_threads(
    jobs: list[Job],
    run: Run,
    workers: Workers,
    pool: Pool,
    reporter: Reporter,
    done: Listener,
    threads: ThreadPoolTaskRunner[Any],
) -> None:
    """Each model is reported as it ends, whatever its batch."""
    futures = [
        threads.submit(publish_models, {"batch": Batch(each, run, workers, pool, done)})
        for each in batches(jobs, workers.count)
    ]
    for future in futures:
        _outcome(future, reporter)


def _on_dask(
    jobs: list[Job], run: Run, workers: Workers, pool: Pool, reporter: Reporter, done: Listener
) -> None:
    """Models are reported a batch at a time. Those of a batch that the cluster loses fail."""
    from prefect_dask import DaskTaskRunner

    with DaskTaskRunner(address=workers.dask) as cluster:
        try:
            threads = sum(cluster.client.nthreads().values())
        except (OSError, ValueError) as error:
            raise GraphwrightError(f"workers.dask: {describe(error)}") from error
        if not threads:
            reporter.warn(f"the Dask cluster at {workers.dask} has no workers yet; waiting")
        submitted: dict[PrefectFuture[Any], list[Job]] = {
            cluster.submit(publish_models, {"batch": Batch(each, run, workers)}): each
            for each in batches(jobs, max(threads, workers.count))
        }
        for future in as_completed(list(submitted)):
            try:
                outcome = future.result(raise_on_failure=False)
            except Exception as error:
                outcome = error
            if isinstance(outcome, BatchResults):
                for result in outcome.results:
                    done(result)
            else:
                for job in submitted[future]:
                    done(_lost(job, run, pool, reason(outcome)))


def _lost(job: Job, run: Run, pool: Pool, cause: str) -> Result | None:
    """Some models of a lost batch may have been published first."""
    with suppress(GraphwrightError):
        now, _ = pool.call(Job.planned_again, job)
        if now.generation > job.generation:
            return None
    return fail(job, run, pool, f"Dask lost its task: {cause}", Failure.PASSING)

"""Submits the models' tasks to this machine's threads, or to a Dask cluster."""

from contextlib import suppress
from typing import Any

from prefect.futures import PrefectFuture, as_completed
from prefect.task_runners import ThreadPoolTaskRunner

from graphwright.audit.rows import Result
from graphwright.config.pipeline import Workers
from graphwright.errors import GraphwrightError
from graphwright.flows.connection import describe
from graphwright.flows.reporter import Reporter
from graphwright.pipeline.planning.job import Job, Run
from graphwright.pipeline.publishing.record import Failure
from graphwright.tasks.models import Batch, BatchResults, fail, publish_models, reason
from graphwright.tasks.pool import Pool, PoolClosedError
from graphwright.tasks.schedule import batches


def publish_on_threads(
    jobs: list[Job],
    run: Run,
    workers: Workers,
    pool: Pool,
    reporter: Reporter,
    threads: ThreadPoolTaskRunner[Any],
) -> None:
    """Each model is reported as it ends, whatever its batch."""
    futures = [
        threads.submit(publish_models, {"batch": Batch(each, run, workers, pool, reporter.done)})
        for each in batches(jobs, workers.count)
    ]
    for future in futures:
        outcome: object = future.result(raise_on_failure=False)
        if isinstance(outcome, BaseException) and not isinstance(outcome, PoolClosedError):
            reporter.error("a task crashed", outcome)


def publish_on_dask(
    jobs: list[Job], run: Run, workers: Workers, pool: Pool, reporter: Reporter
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
                    reporter.done(result)
            else:
                for job in submitted[future]:
                    reporter.done(_lost(job, run, pool, reason(outcome)))


def _lost(job: Job, run: Run, pool: Pool, cause: str) -> Result | None:
    """Some models of a lost batch may have been published first."""
    with suppress(GraphwrightError):
        now, _ = pool.call(Job.planned_again, job)
        if now.generation > job.generation:
            return None
    return fail(job, run, pool, f"Dask lost its task: {cause}", Failure.PASSING)

"""The Prefect task that rewrites and publishes models, each in a worker that can be killed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed

from graphwright.audit.rows import Result, label
from graphwright.config.pipeline import Pipeline, Workers
from graphwright.errors import GraphwrightError, TransientError
from graphwright.pipeline.planning.job import Job, Run
from graphwright.pipeline.process import process
from graphwright.pipeline.publishing.record import Failure, record_failure
from graphwright.pipeline.publishing.together import Waiting, publish_together
from graphwright.runtime.child import ChildLostError
from graphwright.runtime.progress import showing_stages
from graphwright.storage.locations import open_store
from graphwright.tasks.pool import Pool, PoolClosedError, resident_pool
from graphwright.tasks.schedule import expected_bytes


class Batch:
    """One task's work. Prefect walks through lists and dataclasses, but leaves this class alone.

    A batch for Dask has no pool and no listener, as neither can leave this process.
    """

    def __init__(
        self,
        jobs: list[Job],
        run: Run,
        workers: Workers,
        pool: Pool | None = None,
        listener: Callable[[Result | Waiting | None], None] | None = None,
    ):
        self.jobs = jobs
        self.run = run
        self.workers = workers
        self.pool = pool
        self.listener = listener

    @property
    def name(self) -> str:
        first, others = self.jobs[0], len(self.jobs) - 1
        name = label(first.repository, first.model).encode(errors="backslashreplace").decode()
        return f"{name} and {others} more" if others else name


class BatchResults:
    """A result for each job of a batch, or None where a concurrent run published it first."""

    def __init__(self, results: list[Result | Waiting | None]):
        self.results = results


@task(name="publish", task_run_name="{batch.name}", cache_policy=NO_CACHE, persist_result=False)
def publish_models(batch: Batch) -> State[BatchResults]:
    """Fails in Prefect if any model does, and carries the outcomes either way."""
    pool = batch.pool or resident_pool()
    results = []
    for job in batch.jobs:
        with _marked_as_started(job, batch.run):
            results.append(_publish(job, batch, pool))
        if batch.listener:
            batch.listener(results[-1])
    return _state(results)


class WaitingModels:
    """One repository's, for the task that publishes them together."""

    def __init__(self, models: list[Waiting], pipeline: Pipeline, run: Run, pool: Pool):
        self.models, self.pipeline, self.run, self.pool = models, pipeline, run, pool
        self.name = f"{len(models)} of {models[0].job.repository} that share files"


@task(name="publish", task_run_name="{waiting.name}", cache_policy=NO_CACHE, persist_result=False)
def publish_waiting(waiting: WaitingModels) -> State[BatchResults]:
    models, run, pool = waiting.models, waiting.run, waiting.pool
    seconds = waiting.pipeline.workers.timeout_seconds * len(models)
    try:
        results = pool.call(
            publish_together, waiting.pipeline, models, run, timeout_seconds=seconds
        )
    except PoolClosedError:
        raise
    except Exception as error:
        cause = f"its worker {error}" if isinstance(error, ChildLostError) else reason(error)
        results = [fail(each.job, run, pool, cause, Failure.PASSING) for each in models]
    return _state([*results, *[None] * (len(models) - len(results))])


def _state(results: list[Result | Waiting | None]) -> State[BatchResults]:
    bad = [each for each in results if isinstance(each, Result) and each.status != "published"]
    if not bad:
        return Completed(data=BatchResults(results))
    message = f"{len(bad)} of {len(results)} not published: {bad[0].as_row()['error']}"
    return Failed(data=BatchResults(results), message=message)


@contextmanager
def _marked_as_started(job: Job, run: Run) -> Iterator[None]:
    """Only a kill of the whole run leaves the mark, and the planner counts those."""
    if job.audit is None or run.dry_run or job.refusal:
        yield
        return
    attempts = job.attempts
    marks = attempts.unfinished
    with suppress(GraphwrightError):
        marks.append(attempts.mark_start(open_store(job.audit)))
    try:
        yield
    finally:
        with suppress(GraphwrightError):
            attempts.clear(open_store(job.audit), marks)


def _publish(job: Job, batch: Batch, pool: Pool) -> Result | Waiting | None:
    limit = batch.workers.memory_limit_mib
    try:
        with showing_stages(label(job.repository, job.model)) as on_stage:
            return pool.call(
                process,
                job,
                batch.run,
                expected_bytes=expected_bytes(job),
                timeout_seconds=batch.workers.timeout_seconds,
                memory_limit_bytes=limit << 20 if limit else None,
                on_stage=on_stage,
            )
    except PoolClosedError:
        raise
    except ChildLostError as error:
        return fail(job, batch.run, pool, f"its worker {error}", Failure.SURROUNDINGS)
    except Exception as error:
        kind = Failure.PASSING if isinstance(error, TransientError) else Failure.SURROUNDINGS
        return fail(job, batch.run, pool, reason(error), kind)


def fail(job: Job, run: Run, pool: Pool, cause: str, kind: Failure) -> Result:
    """Record a failure that the worker could not. The run hears of it even if the log cannot."""
    try:
        return pool.call(record_failure, job, run, cause, kind)
    except GraphwrightError as error:
        return Result(
            run_id=run.run_id,
            trigger=run.trigger,
            repository=job.repository,
            model=job.model,
            status="failed",
            error=f"{job.model}: {cause} (not in the audit log: {error})",
        )


def reason(error: BaseException) -> str:
    text = str(error).partition("\n")[0]
    return text if isinstance(error, GraphwrightError) else f"{type(error).__name__}: {text}"

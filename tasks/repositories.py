"""The Prefect task that plans one repository."""

from collections.abc import Callable
from functools import partial

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed

from graphwright.errors import GraphwrightError
from graphwright.pipeline.planning.plan import Plan
from graphwright.runtime.child import ChildLostError
from graphwright.tasks.models import reason
from graphwright.tasks.pool import Pool


class Planning:
    """A repository, and once the task has run either its plan or why it has none."""

    def __init__(self, repository: str, pool: Pool, make_plan: "partial[Plan]"):
        self.repository = repository
        self.outcome: Plan | Exception = GraphwrightError("its planning task crashed")
        # In a worker, because Ctrl-C cannot stop a thread in the middle of a long listing.
        self.make_plan: Callable[[], Plan] = partial(pool.call, make_plan)


@task(
    name="plan",
    task_run_name="plan {planning.repository}",
    cache_policy=NO_CACHE,
    persist_result=False,
)
def plan_models(planning: Planning) -> State[None]:
    """A repository that cannot be listed fails alone."""
    try:
        planning.outcome = planning.make_plan()
    except ChildLostError as error:
        planning.outcome = GraphwrightError(f"the worker that was planning it {error}")
    except Exception as error:
        planning.outcome = error
    if isinstance(planning.outcome, Plan):
        return Completed()
    return Failed(message=reason(planning.outcome))

"""What a rollback and a withdrawal share: each commits like a run, and then holds the model."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from graphwright.audit.history import History
from graphwright.audit.log import AuditLog
from graphwright.audit.rows import Result
from graphwright.config.pipeline import Pipeline, Repository
from graphwright.errors import GraphwrightError, ModelError
from graphwright.formats.container import Container
from graphwright.formats.files import is_shared
from graphwright.formats.registry import file_container
from graphwright.formats.saved_model import SavedModel
from graphwright.graph.change import Change
from graphwright.pipeline.actor import actor_for
from graphwright.pipeline.planning.job import held_state
from graphwright.pipeline.planning.placement import Placement, PublishedFile, published_files
from graphwright.pipeline.planning.plan import list_repository
from graphwright.pipeline.publishing.publish import Publication
from graphwright.pipeline.publishing.upkeep import mend_outputs
from graphwright.storage.locations import open_store
from graphwright.storage.store import ConflictError, Entry


@dataclass(frozen=True)
class Action:
    """What was done to one model, or in a dry run would be. `result_id` names its new row."""

    repository: str
    model: str
    outcome: Literal["restored", "withdrawn", "unchanged", "skipped", "failed"]
    detail: str
    result_id: str | None = None


@dataclass
class Operation:
    """One command. Its rows in the audit log share its `run_id`."""

    pipeline: Pipeline
    trigger: str
    dry_run: bool
    run_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    actions: list[Action] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.dry_run:
            mend_outputs(self.pipeline, self.warnings.append)
        self.log = AuditLog(self.pipeline.audit)
        self.history = History(self.log)
        destinations = (each.destination for each in self.pipeline.repositories)
        self._actor = actor_for([self.pipeline.audit, *destinations])

    def own_columns(self) -> dict[str, Any]:
        """What sets a row of this command apart from the one that it is made from."""
        return {
            "result_id": uuid.uuid4().hex,
            "run_id": self.run_id,
            "finished_at": datetime.now(UTC),
            "trigger": self.trigger,
            "actor": self._actor,
        }


@dataclass(frozen=True, kw_only=True)
class _Hold(Placement):
    held: str

    def state(self, destination: dict[str, Entry]) -> str:
        return self.held


class Outputs:
    """One repository's, as an operation finds them."""

    def __init__(self, operation: Operation, repository: Repository):
        self._operation, self._repository = operation, repository
        self.name = repository.name
        self.store = open_store(repository.destination)
        self.listings = list_repository(operation.pipeline, repository)
        self.jobs = {job.model: job for job in self.listings.jobs}

    def files_of(self, result: Result) -> list[PublishedFile]:
        if files := published_files(result, self._repository.destination):
            return files
        raise ModelError(f"its output went to {result.output_uri}, outside today's destination")

    def container_of(self, result: Result, shared: Sequence[str]) -> Container:
        *others, main = self.files_of(result)
        is_file = result.output_uri == self.store.uri(main.key)
        job = self.jobs.get(result.model)
        return replace(
            file_container(main.key) if is_file else SavedModel(main.key),
            side=tuple(file.key for file in others if not is_shared(file.name)),
            shared=tuple(shared),
            host=job.output.host if job else None,
        )

    def is_used_by_others(self, key: str, model: str) -> bool:
        return bool(self._users.get(key, set()) - {model})

    def forget(self, model: str) -> None:
        for users in self._users.values():
            users.discard(model)

    @cached_property
    def _users(self) -> dict[str, set[str]]:
        """For each shared file, the models whose output lists it."""
        history, users = self._operation.history, dict[str, set[str]]()
        for model in history.models(self.name):
            result = history.current(self.name, model)
            for file in published_files(result, self._repository.destination) if result else ():
                if is_shared(file.name):
                    users.setdefault(file.key, set()).add(model)
        return users

    def commit(
        self,
        result: Result,
        changes: Sequence[Change],
        files: dict[str, Path],
        scratch: Path,
        **place: Any,
    ) -> str | None:
        """Publish `files` in a place, hold the model, and return the new row's id."""
        operation, model = self._operation, result.model
        if operation.dry_run:
            return None
        commits = operation.log.commits(self.name, model).get(model, [])
        newest = next(operation.history.committed(self.name, model))
        if all(each.key != newest.commit for each in commits):
            raise ConflictError("another run has just published it")
        job = self.jobs.get(model)
        hold = _Hold(
            repository=self.name,
            model=model,
            destination=self._repository.destination,
            audit=operation.pipeline.audit,
            commits=tuple(commits),
            keeps=operation.pipeline.keep > 0,
            held=held_state(job),
            **place,
        )
        result = replace(result, changes_sha256=AuditLog.seal(result, changes))
        committed = Publication(hold, files, scratch).publish(result, changes, force=False)
        return committed.result_id if committed else None

    def attempt(self, model: str, act: Callable[[], Action]) -> Action:
        """One model's fault does not stop the others."""
        try:
            return act()
        except ConflictError as error:
            return Action(self.name, model, "failed", f"{error}; run this command again")
        except (GraphwrightError, OSError) as error:
            return Action(self.name, model, "failed", str(error))

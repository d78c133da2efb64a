"""One model's work, with everything that planning saw of it."""

from dataclasses import dataclass, field, replace
from typing import Self

from graphwright.audit.attempts import Attempts
from graphwright.audit.log import AuditLog
from graphwright.errors import ModelError
from graphwright.formats.container import Container
from graphwright.formats.listing import Paths
from graphwright.pipeline.actor import actor_for
from graphwright.pipeline.planning.fingerprint import ResolvedRecipe, fingerprint, own_part, state
from graphwright.pipeline.planning.outputs import output_of, own_files, with_exports
from graphwright.pipeline.planning.placement import Placement
from graphwright.pipeline.planning.sources import ListedModel, is_unchanged
from graphwright.storage.locations import open_store
from graphwright.storage.store import ConflictError, Entry, Store

_HELD = "held-"


@dataclass(frozen=True)
class Run:
    """What all the jobs of one pass share."""

    run_id: str
    trigger: str = "manual"
    force: bool = False
    dry_run: bool = False
    actor: str = field(default_factory=actor_for)


@dataclass(frozen=True, kw_only=True)
class Job(Placement):
    """`found` is relative to `source`.

    marks: what earlier attempts on the model left in the log.
    refusal: why the model must fail without being read.
    """

    source: str
    source_uri: str
    found: ListedModel
    recipe: ResolvedRecipe
    recipe_name: str | None = None
    marks: tuple[str, ...] = ()
    refusal: str | None = None

    @property
    def size(self) -> int:
        return self.found.size

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.source, self.found, self.recipe, self.destination, self.output)

    @property
    def attempts(self) -> Attempts:
        return Attempts(self.repository, self.model, self.fingerprint, self.generation, self.marks)

    @property
    def is_held(self) -> bool:
        """Whether it was rolled back or withdrawn, with the source and the recipe as they are."""
        states = [commit.state for commit in self.commits if commit.state.startswith(_HELD)]
        return bool(states) and held_state(self) in states

    def require_unchanged_source(self) -> None:
        if not is_unchanged(open_store(self.source), self.found):
            raise ConflictError(f"{self.source_uri}: changed since it was listed")

    def state(self, destination: dict[str, Entry], paths: Paths | None = None) -> str:
        own = own_files(self.output, paths or Paths(destination))
        shared = [destination[key] for key in self.output.along if key in destination]
        return state(self.fingerprint, map(destination.__getitem__, own), shared)

    def is_up_to_date(self, destination: dict[str, Entry], paths: Paths) -> bool:
        """A host's files belong to its highest model that is published, and concern no other."""
        if self.refusal or self.found.problem or not self.commits:
            return False
        now = self.state(destination, paths)
        if any(main in destination for main in self.newer):
            return any(own_part(commit.state) == own_part(now) for commit in self.commits)
        return any(commit.state == now for commit in self.commits)

    def seeing(self, destination: dict[str, Entry], paths: Paths) -> Self:
        keys = own_files(self.output, paths)
        return replace(self, existing=tuple(map(destination.__getitem__, keys)))

    def planned_again(self) -> tuple[Self, bool]:
        """A repository's job from fresh listings, and whether there is now nothing to do."""
        found = self.found.listed_again(open_store(self.source))
        if found is None:
            raise ModelError("it was removed from the source while it was being rewritten")
        log = AuditLog(self.audit) if self.audit else None
        commits = log.commits(self.repository, self.model).get(self.model, []) if log else []
        recipe = self.recipe.recipe
        output = with_exports(output_of(found.container, recipe.format), recipe)
        job = replace(self, found=found, output=output, commits=tuple(commits))
        destination = list_around(open_store(self.destination), found.container)
        paths = Paths(destination)
        return job.seeing(destination, paths), job.is_held or job.is_up_to_date(destination, paths)


def held_state(job: Job | None) -> str:
    """The state of a commit that holds a model. None stands for one whose source has gone."""
    return _HELD + (job.fingerprint if job else "gone")


def list_around(destination: Store, source: Container) -> dict[str, Entry]:
    """The part of a destination in which a model's output can lie, whatever its format."""
    near = (
        destination.list(source.host.folder) if source.host else destination.list_named(source.stem)
    )
    carried = filter(None, map(destination.stat, source.carried))
    return {entry.key: entry for entry in (*near, *carried)}

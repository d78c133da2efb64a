"""A pipeline of one repository, run with no Prefect, and small models to put in it."""

import json
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from graphwright.audit.log import AuditLog
from graphwright.config.pipeline import load_pipeline
from graphwright.pipeline.planning.plan import plan_repository
from graphwright.pipeline.process import Run, process
from graphwright.pipeline.publishing.together import Waiting, publish_together
from graphwright.pipeline.publishing.upkeep import mend_outputs, sweep
from graphwright.storage.locations import open_store


@dataclass
class Pass:
    plan: object
    results: list

    @property
    def statuses(self):
        return {result.model: result.status for result in self.results if result}

    @property
    def published(self):
        return [model for model, status in self.statuses.items() if status == "published"]

    @property
    def errors(self):
        return [result.error for result in self.results if result and result.error]


@dataclass
class Site:
    """`raw`, `ready` and `audit` under one location. `settings` join the repository's."""

    root: str
    folder: Path
    recipe: dict = field(default_factory=lambda: {"rewrites": ["const_import"]})
    settings: dict = field(default_factory=dict)
    keep: int = 0

    @property
    def raw(self):
        return open_store(f"{self.root}/raw")

    @property
    def ready(self):
        return open_store(f"{self.root}/ready")

    @property
    def log(self):
        return AuditLog(f"{self.root}/audit")

    def upload(self, files, under=""):
        for key, content in files.items():
            self.raw.put(under + key, content)

    def outputs(self):
        return {entry.key: self.ready.read(entry.key) for entry in self.ready.list()}

    def pipeline(self):
        return load_pipeline(self.file())

    def file(self):
        repository = {"name": "fleet", "recipe": "main", "source": f"{self.root}/raw"}
        repository |= {"destination": f"{self.root}/ready", **self.settings}
        body = {"audit": f"{self.root}/audit", "recipes": {"main": self.recipe}}
        path = self.folder / f"pipeline-{uuid.uuid4().hex}.yaml"
        path.write_text(json.dumps(body | {"repositories": [repository], "keep": self.keep}))
        return path

    def plan(self, **options):
        pipeline = self.pipeline()
        return plan_repository(pipeline, pipeline.repositories[0], **options)

    def run(self, plan=None, *, force=False, dry_run=False, trigger="manual", **options):
        """What the flow does, in this process. A `plan` made earlier stands for a slow run."""
        if plan is None and not dry_run:
            mend_outputs(self.pipeline(), print)
            self.log.recover()
            sweep(self.pipeline())
        plan = plan or self.plan(force=force, trigger=trigger, **options)
        run = Run(uuid.uuid4().hex, trigger, force, dry_run)
        return carry_out(self.pipeline, plan, run)

    def sql(self, query):
        from graphwright.audit.queries import query as ask

        return [tuple(row.values()) for row in ask(self.log, query).to_pylist()]

    def audit_outcomes(self):
        """What `audit check` says of each result, oldest first."""
        from graphwright.audit.check import check
        from graphwright.pipeline.fetch import fetch_model

        return [finding.outcome for finding in check(self.log, fetch_model)]


def carry_out(load, plan, run):
    outcomes = [process(job, run) for job in plan.jobs]
    waiting = [each for each in outcomes if isinstance(each, Waiting)]
    late = {each.model: each for each in waiting and publish_together(load(), waiting, run)}
    return Pass(plan, [late.get(e.job.model) if isinstance(e, Waiting) else e for e in outcomes])


def tree(folder):
    """A local folder's files and their content."""
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write_tree(folder, files):
    for key, content in files.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(content)
    return folder


def run_file(path):
    """A pass over each repository of a pipeline file."""
    pipeline, run = load_pipeline(path), Run(uuid.uuid4().hex)
    plans = [plan_repository(pipeline, repository) for repository in pipeline.repositories]
    return [carry_out(lambda: pipeline, plan, run) for plan in plans]

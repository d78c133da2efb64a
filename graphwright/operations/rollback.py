"""Restores the outputs that a run replaced or withdrew, from the copies in the audit log."""

from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow.compute as pc

from graphwright.audit import keys
from graphwright.audit.kept import KeptFiles
from graphwright.audit.rows import Result, label
from graphwright.audit.scope import Scope
from graphwright.config.globs import Globs
from graphwright.config.pipeline import Pipeline, Repository
from graphwright.errors import ConfigError, ModelError
from graphwright.formats.files import is_shared
from graphwright.graph.change import Change
from graphwright.operations.operation import Action, Operation, Outputs
from graphwright.pipeline.planning.outputs import own_files
from graphwright.pipeline.planning.placement import PublishedFile, published_files
from graphwright.pipeline.publishing.publish import fetch_as_published
from graphwright.storage.scratch import scratch_folder
from graphwright.storage.store import in_parallel

_MODELS_AT_ONCE = 8


def roll_back_run(
    pipeline: Pipeline, run: str, *, only: str | None = None, dry_run: bool = False
) -> Operation:
    """`run` is the start of an id, or `last`: the last that changed something, rollbacks aside.

    So the same command can be given again after a kill, and does not undo itself.
    """
    chosen = Globs(["**" if only is None else only])
    operation = Operation(pipeline, "rollback", dry_run)
    rows = operation.history.table
    if run == "last":
        names = [each.name for each in pipeline.repositories]
        is_change = pc.field("commit").is_valid() & (pc.field("trigger") != "rollback")
        rows = rows.filter(is_change & pc.field("repository").isin(names))
    if not len(rows := Scope(run=run).select(rows)):
        raise ConfigError(f"no run has published anything in the log at {pipeline.audit}")
    run_id = rows["run_id"][0].as_py()
    changed = rows.filter(pc.field("commit").is_valid()).select(["repository", "model"]).to_pylist()
    for repository in pipeline.repositories:
        models = {row["model"] for row in changed if row["repository"] == repository.name}
        targets = []
        for model in sorted(each for each in models if chosen.match_model(each)):
            found = _before_run(operation, repository.name, model, run_id)
            if isinstance(found, Result):
                targets.append(found)
            else:
                operation.actions.append(found)
        _restore_all(operation, repository, targets)
    if not operation.actions:
        which = "" if only is None else f" that matches {only!r}"
        raise ConfigError(f"run {run_id} changed no model of this pipeline{which}")
    return operation


def roll_back_to(
    pipeline: Pipeline, result_id: str, *, only: str | None = None, dry_run: bool = False
) -> Operation:
    """`result_id` is the start of a published result's id."""
    operation = Operation(pipeline, "rollback", dry_run)
    table = operation.history.table
    rows = table.filter(pc.starts_with(table["result_id"], result_id))
    if len(rows) != 1:
        count = f"{len(rows)} results have" if len(rows) else "no result has"
        raise ConfigError(
            f"{count} an id that starts with {result_id!r}; see `graphwright audit show MODEL`"
        )
    target = Result.from_row(rows.to_pylist()[0])
    subject = f"result {result_id} of {label(target.repository, target.model)}"
    repository = next((r for r in pipeline.repositories if r.name == target.repository), None)
    if target.status != "published":
        raise ConfigError(f"{subject} has the status {target.status}, and no output to restore")
    if repository is None:
        raise ConfigError(f"{subject} is of no repository in this pipeline file")
    if only is not None and not Globs([only]).match_model(target.model):
        raise ConfigError(f"{subject} does not match {only!r}")
    _restore_all(operation, repository, [target])
    return operation


def _before_run(operation: Operation, repository: str, model: str, run_id: str) -> Result | Action:
    """The result to restore, or why there is none."""
    results = list(operation.history.committed(repository, model))
    places = [place for place, result in enumerate(results) if result.run_id == run_id]
    newest, made = results[0], results[places[0]]
    before = next(iter(results[places[-1] + 1 :]), None)
    action = partial(Action, repository, model)
    if before is None or before.status != "published":
        return action("skipped", "it had no output before; `graphwright withdraw` removes this one")
    if newest.output_files == before.output_files:
        return action("unchanged", "its output is already the one from before that run")
    if newest.output_files != made.output_files:
        detail = f"run {newest.run_id[:8]} has changed it since; use --to {before.result_id}"
        return action("skipped", detail)
    return before


def _restore_all(operation: Operation, repository: Repository, targets: list[Result]) -> None:
    if not targets:
        return
    outputs, by_id = Outputs(operation, repository), {each.result_id: each for each in targets}

    def restore(journal: tuple[str, list[Change]]) -> Action:
        target = by_id[journal[0]]
        return outputs.attempt(
            target.model, lambda: _restore(operation, outputs, target, journal[1])
        )

    journals = operation.history.changes(targets)
    while some := list(islice(journals, _MODELS_AT_ONCE)):
        operation.actions += in_parallel(restore, some)


def _restore(
    operation: Operation, outputs: Outputs, target: Result, changes: list[Change]
) -> Action:
    """The new row repeats the old one and its changes, so queries and replay treat both alike."""
    model, listings = target.model, outputs.listings
    result = replace(
        target,
        **operation.own_columns(),
        restored_result_id=target.result_id,
        change_count=len(changes),
        seconds=None,
        commit=None,
    )
    if len(changes) != target.change_count and not operation.dry_run:
        operation.log.store.put(keys.lost_key(result.result_id), b"")
    current = operation.history.current(outputs.name, model)
    now = published_files(current, outputs.store.uri()) if current else []
    job, wanted = outputs.jobs.get(model), outputs.files_of(target)
    with scratch_folder() as scratch:
        paths = _gather(operation, outputs, target, scratch)
        output = outputs.container_of(target, [file.key for file in paths if is_shared(file.name)])
        dropped = {file.key for file in now} - {file.key for file in wanted}
        ours = {file.key for file in (*now, *wanted)}.intersection(
            own_files(output, listings.paths)
        )
        result_id = outputs.commit(
            result,
            changes,
            {file.name: path for file, path in paths.items()},
            scratch,
            output=output,
            existing=tuple(listings.destination[key] for key in ours),
            unclaimed=tuple(
                key
                for key in dropped
                if key in listings.paths and not outputs.is_used_by_others(key, model)
            ),
            newer=job.newer if job else (),
        )
    when = f"{target.finished_at:%Y-%m-%d %H:%M} UTC"
    detail = f"the output of result {target.result_id[:8]}, from {when}"
    return Action(outputs.name, model, "restored", detail, result_id)


def _gather(
    operation: Operation, outputs: Outputs, target: Result, scratch: Path
) -> dict[PublishedFile, Path]:
    """Each file comes from the log, or from the destination if it is still there."""
    kept, paths = KeptFiles(operation.log.store, target.repository, target.model), {}
    job = outputs.jobs.get(target.model)
    for number, file in enumerate(outputs.files_of(target)):
        is_hosts = job is not None and file.key in job.output.shared
        is_theirs = outputs.is_used_by_others(file.key, target.model) and not is_hosts
        if is_theirs and file.key in outputs.listings.paths:
            continue
        into = scratch / str(number)
        if path := kept.fetch(file.sha256, into) or fetch_as_published(outputs.store, file, into):
            paths[file] = path
        elif not is_shared(file.name):
            keep = operation.pipeline.keep
            raise ModelError(
                f"the output of result {target.result_id[:8]} was not kept; set "
                f"`keep: {keep + 1 if keep else 2}` in the pipeline file, so that later runs keep "
                "what they replace"
            )
    return paths

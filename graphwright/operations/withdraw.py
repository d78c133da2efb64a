"""Removes outputs: only the files that the audit log says were published, as they were."""

from functools import partial

from graphwright.audit.rows import Result, tensorflow_version
from graphwright.config.globs import Globs
from graphwright.config.pipeline import Pipeline
from graphwright.errors import GraphwrightError
from graphwright.formats.files import is_shared
from graphwright.operations.operation import Action, Operation, Outputs
from graphwright.pipeline.planning.placement import PublishedFile
from graphwright.pipeline.publishing.publish import fetch_as_published
from graphwright.storage.scratch import scratch_folder


def withdraw_outputs(
    pipeline: Pipeline,
    *,
    orphans: bool = False,
    only: str | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Operation:
    """Withdraw the models that match `only`, and with `orphans` just those that have no source."""
    chosen = Globs(["**" if only is None else only])
    operation = Operation(pipeline, "withdraw", dry_run)
    work = []
    for repository in pipeline.repositories:
        outputs, history = Outputs(operation, repository), operation.history
        results = (history.current(outputs.name, model) for model in history.models(outputs.name))
        live, gone = list(filter(None, results)), set(outputs.listings.without_source())
        taken = [each for each in live if each.model in gone or not orphans]
        taken = [each for each in taken if chosen.match_model(each.model)]
        discovery = outputs.listings.discovery
        if taken and len(taken) == len(live) and not (force or outputs.jobs or discovery.left_out):
            raise GraphwrightError(
                f"{outputs.name}: its source {repository.source} lists no model, as when a volume "
                f"is not mounted; to withdraw all its outputs ({len(live)}), add --force"
            )
        work += [(outputs, result) for result in taken]
    if only is not None and not work:
        operation.warnings.append(f"the glob {only!r} matches nothing to withdraw")
    if work and not pipeline.keep:
        operation.warnings.append("the pipeline file has no `keep`, so this cannot be rolled back")
    # One at a time, since a file that models share goes with the last of them.
    for outputs, result in work:
        act = partial(_withdraw, operation, outputs, result)
        operation.actions.append(outputs.attempt(result.model, act))
    return operation


def _withdraw(operation: Operation, outputs: Outputs, current: Result) -> Action:
    model, listed = current.model, outputs.listings.destination
    ours, altered = list[PublishedFile](), list[PublishedFile]()
    for file in outputs.files_of(current):
        if file.key in listed and not outputs.is_used_by_others(file.key, model):
            with scratch_folder() as scratch:
                is_ours = fetch_as_published(outputs.store, file, scratch) is not None
            (ours if is_ours else altered).append(file)
    result = Result(
        **operation.own_columns(),
        repository=outputs.name,
        model=model,
        status="withdrawn",
        source_uri=current.source_uri,
        output_uri=current.output_uri,
        tensorflow_version=tensorflow_version(),
    )
    with scratch_folder() as scratch:
        result_id = outputs.commit(
            result,
            [],
            {},
            scratch,
            output=outputs.container_of(current, [f.key for f in ours if is_shared(f.name)]),
            existing=tuple(listed[file.key] for file in ours if not is_shared(file.name)),
        )
    outputs.forget(model)
    detail = f"{len(ours)} file{'' if len(ours) == 1 else 's'} at {current.output_uri}"
    if altered:
        detail += f"; left what has changed since: {', '.join(file.key for file in altered)}"
    return Action(outputs.name, model, "withdrawn", detail, result_id)

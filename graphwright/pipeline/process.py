"""Takes one model from its source to a row of results, whatever goes wrong on the way.

Each stage has a module: `plan` makes the job, and this calls `fetch`, `transform` and `publish`.
"""

import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from graphwright.audit.log import AuditLog
from graphwright.audit.rows import Result, storable
from graphwright.errors import GraphwrightError, ModelError, StorageError, TransientError
from graphwright.formats.listing import folder_of, name_of
from graphwright.pipeline.fetch import fetch, fetch_carried
from graphwright.pipeline.planning.job import Job, Run
from graphwright.pipeline.preview import Preview, compare_with_live
from graphwright.pipeline.publishing.publish import Publication, previous_results
from graphwright.pipeline.publishing.record import (
    Failure,
    about_model,
    failure_of,
    job_columns,
    measured_columns,
    record_failure,
    record_unpublished,
)
from graphwright.pipeline.transforming.exports import placed
from graphwright.pipeline.transforming.routes import transform_container
from graphwright.pipeline.transforming.transform import Transformed
from graphwright.storage.locations import open_store
from graphwright.storage.scratch import scratch_folder
from graphwright.storage.store import ConflictError, OverlapError

RETRY_PAUSES_SECONDS = (0.5, 2, 5)

_log = logging.getLogger(__name__)


def process(job: Job, run: Run) -> Result | None:
    """Rewrite, verify and publish. None means that another run has dealt with the model."""
    started = time.monotonic()
    pauses = list(RETRY_PAUSES_SECONDS)
    planned, is_outdated, may_have_harmed = job, False, False
    while True:
        try:
            if is_outdated:
                job, is_up_to_date = job.planned_again()
                if _is_overtaken(planned, job, is_up_to_date) and not may_have_harmed:
                    return None
            return _attempt(job, run, started)
        except TransientError as error:
            is_outdated = is_outdated or isinstance(error, ConflictError)
            may_have_harmed = may_have_harmed or isinstance(error, OverlapError)
            if not pauses or (is_outdated and job.repository is None):
                return record_failure(job, run, str(error), Failure.PASSING, started)
            time.sleep(pauses.pop(0))
        except GraphwrightError as error:
            return record_failure(job, run, str(error), failure_of(job, error), started)
        except Exception as error:
            _log.debug("%s failed", job.model, exc_info=True)
            cause = f"internal error: {type(error).__name__}: {error}"
            return record_failure(job, run, cause, Failure.SURROUNDINGS, started)


def _is_overtaken(planned: Job, now: Job, is_up_to_date: bool) -> bool:
    """Whether a later run has published this source. Its recipe may be newer than ours."""
    if now.generation == planned.generation:
        return False
    return is_up_to_date or now.found.identity == planned.found.identity


def _attempt(job: Job, run: Run, started: float) -> Result | None:
    if refusal := job.refusal or job.found.problem:
        raise ModelError(refusal)
    names = [job.source_uri, job.destination, *job.found.container.files]
    if job.audit and (name := next((each for each in names if storable(each) != each), None)):
        raise ModelError(f"the name {name} is not UTF-8, which the audit log needs; rename it")
    try:
        with scratch_folder() as scratch:
            return _conclude(job, run, scratch, started)
    except OSError as error:
        where = error.filename or tempfile.gettempdir()
        raise StorageError(
            f"{where}: {error.strerror or error} (scratch space is in TMPDIR)"
        ) from error
    except MemoryError:
        raise GraphwrightError("ran out of memory") from None


def _transform(job: Job, scratch: Path) -> Transformed:
    store, fetched = open_store(job.source), scratch / "source"
    files = fetch(store, job.found, fetched)
    into = scratch / "output" / "version" / "model"
    into.mkdir(parents=True)
    # Outside a repository, two models can have the same name.
    last = [each for each in previous_results(job) if each.source_uri == job.source_uri]
    last_outputs = [name for each in last for name in each.source_outputs or ()]
    name = name_of(job.output.main)
    try:
        made = transform_container(
            job.found.container, files, job.recipe.recipe, name, into, last_outputs
        )
    except ModelError as error:
        # A local file is read where it lies, so it may have been replaced under the reader.
        job.require_unchanged_source()
        raise ModelError(str(error).replace(str(fetched), store.uri())) from error
    made.files = fetch_carried(store, job.found, job.output, scratch / "carried") | made.files
    return made


def _conclude(job: Job, run: Run, scratch: Path, started: float) -> Result | None:
    made = _transform(job, scratch)
    result = _settle(job, run, made, scratch, started)
    if result and result.status == "published":
        on_model = (each for each in made.changes if each.action == "warning" and not each.node)
        result.warnings = tuple(each.reason for each in on_model)
    return result


def _settle(job: Job, run: Run, made: Transformed, scratch: Path, started: float) -> Result | None:
    files = {name: each.path for name, each in made.files.items()}
    publication = Publication(job, files, scratch)
    rejection = made.rejection or _downgrade(job, run, made, publication)
    row = job_columns(job, run) | measured_columns(made)
    row["seconds"] = time.monotonic() - started
    folder = open_store(job.destination).uri(folder_of(job.output.main))
    row["exports"] = placed(made.exports, None if rejection else folder)
    if rejection:
        job.require_unchanged_source()
        row |= {"status": "rejected", "error": about_model(job, rejection)}
    else:
        row |= {
            "status": "published",
            "output_uri": publication.uri,
            "output_sha256": made.output_sha256,
            "output_files": [f"{each.sha256}  {name}" for name, each in made.files.items()],
        }
    if run.dry_run and not rejection:
        preview = Preview(**row, would_change=publication.would_change())
        if preview.would_change:
            name, recipe = name_of(job.output.main), job.recipe.recipe
            live = publication.live_uri
            preview.live = compare_with_live(live, files, name, recipe, scratch / "live")
        return preview
    result = Result(**row)
    result = replace(result, changes_sha256=AuditLog.seal(result, made.changes))
    if not rejection:
        return publication.publish(result, made.changes, force=run.force)
    if job.audit is not None and not run.dry_run:
        AuditLog(job.audit).write_changes(result, made.changes)
    return record_unpublished(job, run, result, Failure.LASTING)


def _downgrade(job: Job, run: Run, made: Transformed, publication: Publication) -> str | None:
    is_guarded = job.recipe.recipe.verify.mode == "auto" and not run.force
    if is_guarded and made.verification == "unverified" and publication.replaces_verified():
        return (
            f"an unverified output replaces a verified one only with --force: "
            f"{made.verification_detail}"
        )
    return None

"""Finds out whether a rejection also shows the live output to be wrong.

A rejection alone is no proof: a new source, recipe, rewrite or converter may be what is at fault.
So the live files must be the very bytes that failed, or else fail the check themselves.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from graphwright.audit.rows import Result
from graphwright.config.recipe import Recipe, parse_recipe
from graphwright.errors import GraphwrightError
from graphwright.pipeline.building.build import Built
from graphwright.pipeline.planning.job import Job
from graphwright.pipeline.recheck import recheck
from graphwright.runtime.progress import stage


def disproof_columns(job: Job, made: Built, previous: list[Result]) -> dict[str, Any]:
    """For the row of a rejected model. `previous` is what its newest commits hold."""
    for live in previous:
        if live.status == "published" and live.source_sha256 == made.source_sha256:
            with stage("check the live output"):
                if wrong := list(_wrong_artefacts(job, made, live)):
                    return {"disproved_result_id": live.original_id, "disproved": wrong}
    return {}


def _wrong_artefacts(job: Job, made: Built, live: Result) -> Iterator[str]:
    recipe, before = job.recipe.recipe, _recipe_of(live, job.recipe.recipe)
    is_same_output = made.output_sha256 == live.output_sha256
    # Under another recipe, the live output is meant to give other answers.
    if not (is_same_output or (before and _asks_for_the_same_model(before, recipe))):
        return
    is_output_wrong = made.verification == "different" and (
        is_same_output or _fails(job.source_uri, live.output_uri, recipe)
    )
    if is_output_wrong:
        yield "output"
    stopped = {each["name"] for each in made.exports if each["error"]}
    exports = {each["name"]: each["uri"] for each in live.exports}
    for target in recipe.export:
        name = target.export_name
        if before and target in before.export and (is_output_wrong or name in stopped):
            signatures = (target.signature,) if target.signature else recipe.signatures
            verify = recipe.verify.model_copy(
                update={"budget": target.budget or recipe.verify.budget}
            )
            own = {"signatures": signatures, "verify": verify, "export": (target,)}
            if _fails(job.source_uri, exports.get(name), recipe.model_copy(update=own)):
                yield name


def _recipe_of(live: Result, today: Recipe) -> Recipe | None:
    """With today's `verify`, and today's defaults for what its release had no key for."""
    with suppress(GraphwrightError):
        data = json.loads(live.recipe or "{}") | {"verify": today.verify}
        return parse_recipe(data)
    return None


def _asks_for_the_same_model(before: Recipe, now: Recipe) -> bool:
    """A file that a rewrite reads may have changed under the same name."""
    asked = [each.as_data() | {"export": None} for each in (before, now)]
    return asked[0] == asked[1] and not any(list(each.files()) for each in now.rewrites)


def _fails(source: str, uri: str | None, recipe: Recipe) -> bool:
    with suppress(GraphwrightError):
        return uri is not None and recheck(source, uri, recipe).verdict.kind == "different"
    return False

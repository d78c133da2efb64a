"""Verifies an output that already exists against its source, whatever tool made it."""

from dataclasses import replace
from pathlib import Path

from graphwright.config.recipe import Recipe
from graphwright.errors import ModelError, listed
from graphwright.formats.bundle import require_whole
from graphwright.formats.read import read_model
from graphwright.graph.describe import value_json
from graphwright.graph.interface import Claim, Intent
from graphwright.graph.model import Model
from graphwright.passes.convert import graphs_kept
from graphwright.passes.recipe_tensors import resolve_interfaces
from graphwright.passes.sequence import apply_rewrites
from graphwright.pipeline.opening import fetch_graph
from graphwright.pipeline.transforming.transform import local_samples
from graphwright.storage.scratch import scratch_folder
from graphwright.verify.check import verify
from graphwright.verify.inferred import frozen_placeholders, missing_placeholders
from graphwright.verify.options import VerifyOptions
from graphwright.verify.verdict import Verdict


def recheck(source: str, output: str, recipe: Recipe | None, *, force: bool = False) -> Verdict:
    """The recipe is applied in memory, only to learn what it means to change."""
    with scratch_folder() as ours, scratch_folder() as theirs:
        before, after = _read(source, ours), _read(output, theirs)
        return recheck_models(before, after, recipe, (recipe or Recipe()).verify, force=force)


def recheck_models(
    before: Model,
    after: Model,
    recipe: Recipe | None,
    options: VerifyOptions,
    *,
    force: bool = False,
    advise: bool = True,
) -> Verdict:
    """`advise` adds what was guessed for want of a recipe, and when to give one."""
    if options.mode == "off":
        options = options.model_copy(update={"mode": "auto"})
    claims = _for_each_graph(before, after, _claims(before, after, recipe))
    for claim, graph in zip(claims, after.graphs, strict=True) if recipe is None else ():
        claim.intent.frozen = frozen_placeholders(before.graphs[claim.source_index], graph)
    with local_samples(options.samples) as samples:
        verdict = verify(before, after, claims, options, samples=samples, force=force)
    if recipe is None:
        notes = _guesses(before, after, claims, verdict) if advise else []
        verdict = replace(verdict, detail=" ".join([verdict.detail, *notes]))
    return verdict


def _read(location: str, scratch: Path) -> Model:
    files = fetch_graph(location, scratch)
    model = read_model(files)
    require_whole(model, files.name)
    return model


def _claims(source: Model, output: Model, recipe: Recipe | None) -> list[Claim]:
    if recipe and (recipe.rewrites or recipe.signatures):
        rewrites, outputs, inputs = recipe.rewrites, recipe.outputs, recipe.inputs
        return apply_rewrites(
            source, rewrites, outputs, inputs, recipe.format, recipe.signatures
        ).claims
    indexes, recipe = graphs_kept(source, output.container), recipe or Recipe()
    interfaces = resolve_interfaces(source, indexes, recipe.outputs or (), recipe.inputs)
    return [Claim(*each, Intent()) for each in zip(indexes, interfaces, strict=True)]


def _for_each_graph(source: Model, output: Model, claims: list[Claim]) -> list[Claim]:
    """A loader picks a MetaGraph by its tags, wherever it lies in the file."""
    if len(claims) == len(output.graphs) == 1:
        return claims
    by_tags = {frozenset(source.graphs[claim.source_index].tags): claim for claim in claims}
    if len(output.graphs) == 1 and output.container != source.container:
        return [by_tags[frozenset(source.graphs[graphs_kept(source, output.container)[0]].tags)]]
    for graph in output.graphs:
        if frozenset(graph.tags) not in by_tags:
            raise ModelError(f"the output has a MetaGraph tagged {graph.tags}, and the source none")
    return [by_tags[frozenset(graph.tags)] for graph in output.graphs]


def _guesses(source: Model, output: Model, claims: list[Claim], verdict: Verdict) -> list[str]:
    notes = []
    for claim, graph in zip(claims, output.graphs, strict=True):
        if frozen := claim.intent.frozen:
            values = (f"{name}={value_json(each) or '[...]'}" for name, each in frozen.items())
            notes.append(f"With no recipe, these were taken as frozen: {', '.join(values)}.")
        if verdict.kind != "different":
            continue
        if missing := missing_placeholders(source.graphs[claim.source_index], graph):
            notes.append(f"The output has no {listed(missing)}: if frozen, give --recipe.")
        elif (
            claim.interface.implied and not set(claim.interface.outputs) <= graph.main.nodes.keys()
        ):
            notes.append("If it was pruned, give --recipe with its `outputs`.")
    return list(dict.fromkeys(notes))

"""Verifies an output that already exists against its source, whatever tool made it."""

from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from graphwright.audit.rows import Measurement
from graphwright.config.recipe import Recipe
from graphwright.errors import ConfigError, ModelError, UnverifiedError, listed
from graphwright.export.registry import TARGETS
from graphwright.formats.bundle import require_whole
from graphwright.formats.files import is_shared
from graphwright.formats.read import read_model
from graphwright.graph.describe import value_json
from graphwright.graph.interface import Claim, Intent
from graphwright.graph.model import Graph, Model, Side
from graphwright.graph.tensor import Tensor
from graphwright.graph.traits import Trait
from graphwright.passes.convert import graphs_kept
from graphwright.passes.recipe_tensors import resolve_interfaces
from graphwright.pipeline.building.build import rewrite
from graphwright.pipeline.building.scores import (
    OUTPUT,
    SOURCE,
    below_least_accuracy,
    measurements,
)
from graphwright.pipeline.building.verdicts import local_samples
from graphwright.pipeline.fetch import fetch_model
from graphwright.pipeline.opening import opened
from graphwright.runners.litert import LiteRtRunner
from graphwright.runners.measure import Cost
from graphwright.runners.onnx import OnnxRunner
from graphwright.runners.openvino import OpenVinoRunner
from graphwright.runners.runner import FileRunner
from graphwright.storage.locations import absolute, open_store, split
from graphwright.storage.scratch import scratch_folder
from graphwright.verify.check import Verifier
from graphwright.verify.files import FileCheck
from graphwright.verify.options import VerifyOptions
from graphwright.verify.verdict import Verdict

_RUNNERS = {each.suffix: each for each in (LiteRtRunner, OnnxRunner, OpenVinoRunner)}
# Model Optimizer's name for a frozen placeholder.
_FROZEN_SUFFIX = "/const_placeholder"


class Rechecked(NamedTuple):
    verdict: Verdict
    measurements: list[Measurement]


def recheck(source: str, output: str, recipe: Recipe | None, *, force: bool = False) -> Rechecked:
    """`output` may also be a file for another runtime.

    The recipe is applied in memory, only to learn what it means to change.
    """
    options = (recipe or Recipe()).verify
    with scratch_folder() as scratch, local_samples(options.samples) as samples:
        before, source_size = _read(source, scratch / SOURCE)
        verifier = Verifier(before, _comparing(options), samples)
        if kind := _RUNNERS.get(PurePosixPath(output).suffix.lower()):
            file = kind(_fetch_export(output, kind, scratch / OUTPUT))
            verdict, cost = _file_verdict(verifier, file, recipe or Recipe())
            size, costs = file.size, {OUTPUT: cost}
        else:
            after, size = _read(output, scratch / OUTPUT)
            verdict = _model_verdict(verifier, after, recipe, force=force, advise=True)
            costs = verifier.costs(verdict)
    if not verdict.rejection:
        verdict = replace(verdict, rejection=below_least_accuracy(verdict, options))
    sizes = {SOURCE: source_size, OUTPUT: size}.items()
    rows = [
        row for name, each in sizes for row in measurements(name, verdict, each, costs.get(name))
    ]
    return Rechecked(verdict, rows)


def compare_models(before: Model, after: Model, options: VerifyOptions) -> Verdict:
    """With no recipe between them."""
    with local_samples(options.samples) as samples:
        return _model_verdict(Verifier(before, _comparing(options), samples), after, None)


def _comparing(options: VerifyOptions) -> VerifyOptions:
    return options.model_copy(update={"mode": "required"}) if options.mode == "off" else options


def _model_verdict(
    verifier: Verifier,
    after: Model,
    recipe: Recipe | None,
    *,
    force: bool = False,
    advise: bool = False,
) -> Verdict:
    """`advise` adds what was guessed for want of a recipe, and when to give one."""
    before = verifier.source
    claims = _for_each_graph(before, after, _claims(before, after, recipe))
    for claim, graph in zip(claims, after.graphs, strict=True) if recipe is None else ():
        claim.intent.frozen = _frozen_placeholders(before.graphs[claim.source_index], graph)
    verdict = verifier.verify(after, claims, force=force)
    notes = _guesses(before, after, claims, verdict) if advise and recipe is None else []
    return replace(verdict, detail=" ".join([verdict.detail, *notes]))


def _file_verdict(
    verifier: Verifier, file: FileRunner, recipe: Recipe
) -> tuple[Verdict, Cost | None]:
    meant = rewrite(verifier.source, recipe.without_lossy_rewrites())
    (index,) = graphs_kept(replace(meant.model, files={}), "graphdef")
    try:
        check = FileCheck(
            verifier, Side(meant.model, meant.model.graphs[index]), meant.claims[index]
        )
        verdict, runner, baseline = check.of_another_tool(file)
    except UnverifiedError as error:
        return verifier.gated(Verdict("unverified", str(error))), None
    return verifier.gated(verdict), baseline.cost(runner)


def _fetch_export(location: str, kind: type[FileRunner], scratch: Path) -> Path:
    target = next(each for each in TARGETS.values() if each.runner is kind)
    target().require_installed()
    folder, name = split(absolute(location))
    store, paths = open_store(folder), []
    for each in (name, *(str(PurePosixPath(name).with_suffix(s)) for s in target.extensions[1:])):
        if (entry := store.stat(each)) is None:
            raise ConfigError(f"{store.uri(each)} does not exist")
        paths.append(store.fetch(entry, scratch))
    return paths[0]


def _read(location: str, scratch: Path) -> tuple[Model, int]:
    """The model, and the size of its files as they are stored."""
    stored = fetch_model(location, scratch)
    files = opened(stored, scratch)
    model = read_model(files)
    require_whole(model, files.name)
    own = (path for key, path in stored.side.items() if not is_shared(key))
    return model, sum(path.stat().st_size for path in (stored.main, *own))


def _claims(source: Model, output: Model, recipe: Recipe | None) -> list[Claim]:
    if recipe and (recipe.rewrites or recipe.signatures):
        return rewrite(source, recipe).claims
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
        if missing := _missing_placeholders(source.graphs[claim.source_index], graph):
            notes.append(f"The output has no {listed(missing)}: if frozen, give --recipe.")
        elif (
            claim.interface.implied and not set(claim.interface.outputs) <= graph.main.nodes.keys()
        ):
            notes.append("If it was pruned, give --recipe with its `outputs`.")
    return list(dict.fromkeys(notes))


def _frozen_placeholders(source: Graph, output: Graph) -> dict[str, Tensor]:
    """The value of each placeholder that has become a Const of the same dtype."""
    frozen = {}
    for node in source.main.nodes.values():
        if node.op in Trait.PLACEHOLDER:
            twin = output.main.nodes.get(node.name) or output.main.nodes.get(
                node.name + _FROZEN_SUFFIX
            )
            if twin and twin.op == "Const" and twin.get_type("dtype") is node.get_type("dtype"):
                frozen[node.name] = twin.get_tensor()
    return frozen


def _missing_placeholders(source: Graph, output: Graph) -> list[str]:
    """Those that have left no trace, so that their frozen values, if any, cannot be known."""
    return [
        name
        for name, node in source.main.nodes.items()
        if node.op in Trait.PLACEHOLDER
        and name not in output.main
        and name + _FROZEN_SUFFIX not in output.main
    ]

"""A recipe's exports: where their files go, and what the audit log says of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from pathlib import Path

from graphwright.audit.rows import Candidate, Export, Measurement
from graphwright.config.recipe import Recipe
from graphwright.export.setting import SETTINGS, Setting
from graphwright.formats.write import Written
from graphwright.graph.interface import Claim
from graphwright.graph.model import Model
from graphwright.passes.sequence import Rewritten, step
from graphwright.pipeline.building.live import Live
from graphwright.pipeline.building.scores import below_least_accuracy, measurements
from graphwright.pipeline.building.search import Tried
from graphwright.pipeline.planning.outputs import export_names
from graphwright.rewrites.compress import Compress
from graphwright.runtime.progress import stage
from graphwright.verify.check import Verifier


def make_room(rewritten: Rewritten, recipe: Recipe, graph_file: str) -> None:
    """A SavedModel's folder may hold an earlier export, which describes the source."""
    context = rewritten.contexts[0]
    for name in (name for each in recipe.export for name in export_names(each, graph_file)):
        if name in rewritten.model.files:
            with step(context, "export"):
                context.editor.set_file(name, None, "The recipe's own export takes its name.")


def exported_from(
    recipe: Recipe, output: tuple[Model, list[Claim]], exact: tuple[Model, list[Claim]] | None
) -> tuple[Model, list[Claim]]:
    """An export narrows the exact weights itself, where `compress` is all that was lossy."""
    lossy = {type(each) for each in recipe.rewrites if each.is_lossy}
    return exact if exact and lossy == {Compress} else output


@dataclass
class Exports:
    """A row for each export, the files of those that are verified, and Triton's configs."""

    rows: list[Export] = field(default_factory=list)
    files: dict[str, Written] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    configs: dict[str, Written] = field(default_factory=dict)
    rejection: str | None = None


def make_exports(
    verifier: Verifier,
    model: Model,
    claims: list[Claim],
    recipe: Recipe,
    rewritten: Rewritten,
    main: Path,
    live: Live,
) -> Exports:
    """They lie beside `main`, the output's graph file."""
    # Imported here, because most recipes have no export and it takes time.
    from graphwright.pipeline.building.exporter import export
    from graphwright.pipeline.building.triton import as_served, switch_backend

    is_lossy = any(claim.intent.is_lossy for claim in rewritten.claims)
    steps = (each for each in recipe.rewrites if isinstance(each, Compress) and is_lossy)
    compressed, exports, failures = next((each.weights for each in steps), None), Exports(), []
    for target in recipe.export:
        names = export_names(target, main.name)
        name, path = target.export_name, main.with_name(names[0])
        is_served, last = recipe.serves(target), _last_search(live.candidates, name)
        served, ports = as_served(target, rewritten.model) if is_served else (target, {})
        with stage(f"export {name}"):
            made = export(verifier, model, claims, served, path, compressed, last, ports)
        exports.candidates += (_candidate(name, *each) for each in enumerate(made.tried))
        verdict = made.verdict
        if verdict and not (made.error or live.is_forced) and verdict.evidence == "labelled":
            error = below_least_accuracy(verdict, recipe.verify)
            made = replace(made, status="rejected", error=error) if error else made
        paths = [] if made.error else [main.with_name(name) for name in names]
        files = {path.name: Written.of(path) for path in paths}
        size = sum(file.size for file in files.values())
        exports.files |= files
        exports.rows.append(
            Export(
                name=name,
                target=target.kind,
                status="published" if made.status == "verified" else made.status,
                error=made.error,
                verification=verdict.kind if verdict else None,
                verification_detail=verdict.detail if verdict else None,
                max_abs_error=verdict.max_abs_error if verdict else None,
                uri=None,
                sha256=files[names[0]].sha256 if files else None,
                bytes=size if files else None,
                converter_version=target.converter_version(),
                files=list(files),
            )
        )
        if verdict and (files or verdict.figures):
            size = size or sum(main.with_name(name).stat().st_size for name in names)
            exports.measurements += measurements(name, verdict, size, made.cost)
        warnings = [] if made.error else made.warnings
        if made.error and target.required:
            failures.append(f"export {name}: {made.error}")
        elif made.error:
            warnings = [f"The {name} export is left out: {made.error.rstrip('.')}."]
        with step(context := rewritten.contexts[0], "export"):
            for reason in warnings:
                context.editor.warn(context.graph.main, None, reason)
    exports.rejection = "; ".join(failures) or None
    for target in filter(recipe.serves, () if failures else recipe.export):
        path = main.with_name(export_names(target, main.name)[0])
        exports.configs = switch_backend(rewritten, verifier, target, path, main.parent)
    return exports


def _last_search(rows: Sequence[Candidate], export: str) -> list[Tried]:
    settings: dict[tuple[str, ...], Setting] = {each[:3]: each for each in SETTINGS}
    return [
        Tried(
            plain._replace(float_layers=tuple(row.float_layers)),
            row.bytes,
            row.latency_ms,
            reason=row.reason,
            chosen=row.chosen,
        )
        for row in rows
        if row.export == export and (plain := settings.get((row.weights, row.activations, row.io)))
    ]


def _candidate(export: str, position: int, tried: Tried) -> Candidate:
    figures = {name: each.value for name, each in tried.figures.items() if isfinite(each.value)}
    return Candidate(
        export=export,
        position=position,
        weights=tried.setting.weights,
        activations=tried.setting.activations,
        io=tried.setting.io,
        float_layers=list(tried.setting.float_layers),
        chosen=tried.chosen,
        reason=tried.reason or "",
        bytes=tried.bytes,
        latency_ms=tried.latency_ms,
        accuracy=figures.get("accuracy"),
        accuracy_drop=figures.get("accuracy_drop"),
        agreement=figures.get("agreement"),
        max_error=figures.get("max_error"),
        cosine=figures.get("cosine"),
        sample_count=tried.sample_count or None,
    )


def withheld(rows: list[Export]) -> list[Export]:
    """The rows to record for a rejected model, none of whose exports is published."""
    recorded = [each.copy() for each in rows]
    for row in (each for each in recorded if each["files"]):
        row["status"] = "rejected"
        row["error"] = "it passed its own check, but its model is rejected"
    return recorded

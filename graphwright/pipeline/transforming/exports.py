"""A recipe's exports: where their files go, and what the audit log says of each."""

from pathlib import Path

from graphwright.audit.rows import Export
from graphwright.config.recipe import Recipe
from graphwright.formats.write import Written
from graphwright.graph.blob import Blob
from graphwright.graph.model import Model
from graphwright.passes.sequence import Rewritten, step
from graphwright.pipeline.planning.outputs import export_names


def make_room(rewritten: Rewritten, recipe: Recipe, graph_file: str) -> None:
    """A SavedModel's folder may hold an earlier export, which describes the source."""
    context = rewritten.contexts[0]
    for name in (name for each in recipe.export for name in export_names(each, graph_file)):
        if name in rewritten.model.files:
            with step(context, "export"):
                context.editor.set_file(name, None, "The recipe's own export takes its name.")


def make_exports(
    source: Model,
    output: Model,
    rewritten: Rewritten,
    recipe: Recipe,
    main: Path,
    samples: Path | None,
) -> tuple[list[Export], dict[str, Written]]:
    """A row for each target, and the files of those that are verified. They lie beside `main`."""
    # Imported here, because most recipes have no export and it takes time.
    from graphwright.data.samples import load_samples
    from graphwright.export.deliver import Exporter
    from graphwright.rewrites.compress import Compress

    narrow = next((each.weights for each in recipe.rewrites if isinstance(each, Compress)), None)
    arrays = load_samples(samples) if samples else {}
    exporter = Exporter(source, output, rewritten.claims, recipe.verify, arrays, narrow)
    rows, files = list[Export](), dict[str, Written]()
    for target in recipe.export:
        names = export_names(target, main.name)
        made = exporter.export(target, main.with_name(names[0]))
        blobs = {} if made.error else {name: Blob.of_file(main.with_name(name)) for name in names}
        files |= {
            name: Written(main.with_name(name), b.sha256(), b.size) for name, b in blobs.items()
        }
        verdict = made.verdict
        rows.append(
            Export(
                name=target.name,
                target=target.name,
                status="published" if made.status == "verified" else made.status,
                error=made.error,
                verification=verdict.kind if verdict else None,
                verification_detail=verdict.detail if verdict else None,
                max_abs_error=verdict.max_abs_error if verdict else None,
                uri=None,
                sha256=blobs[names[0]].sha256() if blobs else None,
                bytes=sum(blob.size for blob in blobs.values()) if blobs else None,
                converter_version=target.converter_version(),
                files=list(blobs),
            )
        )
        if made.error and not target.required:
            with step(context := rewritten.contexts[0], "export"):
                reason = f"The {target.name} export is left out: {made.error.rstrip('.')}."
                context.editor.warn(context.graph.main, None, reason)
    return rows, files


def export_rejection(rows: list[Export], recipe: Recipe) -> str | None:
    pairs = zip(rows, recipe.export, strict=True)
    failures = [
        f"export {t.name}: {row['error']}" for row, t in pairs if row["error"] and t.required
    ]
    return "; ".join(failures) or None


def placed(rows: list[Export], folder_uri: str | None) -> list[Export]:
    """The rows to record. With no folder, the model is rejected and no export is published."""
    recorded = []
    for row in (each.copy() for each in rows):
        if row["files"] and folder_uri is None:
            row["status"], row["error"] = (
                "rejected",
                "it passed its own check, but its model is rejected",
            )
        elif row["files"]:
            row["uri"] = f"{(folder_uri or '').rstrip('/')}/{row['files'][0]}"
        recorded.append(row)
    return recorded

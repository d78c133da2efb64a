"""An archive's way through the pipeline: each model in it takes the usual steps."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from graphwright.config.recipe import Recipe
from graphwright.errors import ModelError
from graphwright.formats.archive import Unpacked, pack, unpack
from graphwright.formats.container import Container
from graphwright.formats.files import ModelFiles, hash_files
from graphwright.formats.graph_file import GraphFile
from graphwright.formats.listing import name_of
from graphwright.formats.origin import kept_member_row, member_row
from graphwright.formats.read import read_model
from graphwright.formats.registry import find_models
from graphwright.formats.write import Written
from graphwright.graph.blob import Blob
from graphwright.pipeline.planning.outputs import export_names, output_of
from graphwright.pipeline.transforming.scores import OUTPUT, SOURCE, resized
from graphwright.pipeline.transforming.transform import Live, Transformed, transform

_WORST_FIRST = ("different", "unverified", "approximate", "equivalent", "identical")


def transform_archive(
    files: ModelFiles, recipe: Recipe, output_name: str, into: Path, live: Live
) -> Transformed:
    """One result stands for all its models, and one that fails or is rejected stops it."""
    scratch = into.with_name(f"{into.name}.archive")
    source = unpack(files.main, scratch / "source")
    models, kept = _models_in(source)
    if recipe.export and len(models) > 1:
        raise ModelError(f"export: the archive holds {len(models)} models, and an export is of one")
    size, sha256 = files.main.stat().st_size, hash_files(files)
    whole = Transformed(source_sha256=sha256, nodes_before=0, bytes_before=size, changes=[])
    whole.changes += (kept_member_row(path, cause) for path, cause in kept.items())
    live = replace(live, source_outputs=(), fetch=live.fetch if len(models) == 1 else None)
    members, parts = dict(source.files), {}
    for number, model in enumerate(models):
        made = parts[model.model] = _rewrite(model, source, recipe, scratch / str(number), live)
        whole.changes += [member_row(model.model), *made.changes] if made.changes else []
        whole.exports, whole.candidates = made.exports, made.candidates
        # An export goes beside the archive, under its name.
        for target, row in zip(recipe.export, made.exports, strict=False):
            names = dict(zip(row["files"], export_names(target, output_name), strict=False))
            whole.files |= {new: made.files.pop(old) for old, new in names.items()}
            row["files"] = list(names.values())
        if made.rejection:
            whole.rejection = f"{model.model}: {made.rejection}"
            break
        model.replace_files(members, {name: each.path for name, each in made.files.items()})
    _sum_up(whole, parts)
    if whole.rejection is None:
        path = files.main
        if any(change.patch for change in whole.changes) or members.keys() != source.files.keys():
            pack(source, members, path := into / output_name)
        whole.output_sha256, whole.bytes_after = Blob.of_file(path).sha256(), path.stat().st_size
        whole.files[output_name] = Written(path, whole.output_sha256, whole.bytes_after)
    sizes = {SOURCE: size, OUTPUT: whole.bytes_after or 0}
    whole.measurements = resized(whole.measurements, sizes)
    return whole


def _models_in(source: Unpacked) -> tuple[list[Container], dict[str, str]]:
    """The models, lowest rank first, and why each other member that looks like one stays."""
    tree = find_models(source.files)
    for path, lack in tree.unfinished.items():
        tree.passed_over[path] = f"it {lack}"
    kept = {path: why.partition(";")[0] for path, why in tree.passed_over.items()}
    kept |= dict(_unreadable(tree.models, source))
    models = [each for each in tree.models if each.main not in kept]
    if not models:
        found = "".join(f"; {path}: {why}" for path, why in list(kept.items())[:3])
        raise ModelError(f"the archive holds no SavedModel, checkpoint or graph file{found}")
    return sorted(models, key=lambda each: each.host.rank(each) if each.host else 0), kept


def _unreadable(models: list[Container], source: Unpacked) -> Iterator[tuple[str, str]]:
    """No glob can exclude a member such as label_map.pbtxt, which is only named like a graph."""
    for model in models:
        try:
            if isinstance(model, GraphFile):
                read_model(ModelFiles(source.files[model.main], "it"))
        except ModelError as error:
            yield model.main, str(error)


def _rewrite(
    model: Container, source: Unpacked, recipe: Recipe, scratch: Path, live: Live
) -> Transformed:
    try:
        if model.problem:
            raise ModelError(model.problem)
        if output_of(model, recipe.format).main != model.main:
            raise ModelError("format: a model in an archive keeps its name, and so its format")
        files = model.local_files(source.files)
        return transform(files, recipe, name_of(model.main), scratch / "version" / "model", live)
    except ModelError as error:
        raise ModelError(f"{model.model}: {error}".replace(f"{source.folder}/", "")) from None


def _sum_up(whole: Transformed, parts: dict[str, Transformed]) -> None:
    made = list(parts.values())
    whole.nodes_before = sum(each.nodes_before for each in made)
    whole.nodes_after = sum(each.nodes_after or 0 for each in made)
    whole.verification = next(k for k in _WORST_FIRST if any(e.verification == k for e in made))
    worst = {name: each for name, each in parts.items() if each.verification == whole.verification}
    whole.measurements = next(iter(worst.values())).measurements
    details = [f"{name}: {each.verification_detail}" for name, each in worst.items()]
    whole.verification_detail = " ".join(details[:3])
    errors = [each.max_abs_error for each in made if each.max_abs_error is not None]
    whole.max_abs_error = max(errors, default=None)

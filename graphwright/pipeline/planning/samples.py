"""Finds each model's samples among its repository's files, and keeps them out of every output."""

import re
from collections.abc import Iterator, Mapping

from graphwright.config.globs import Globs
from graphwright.config.pipeline import Repository
from graphwright.formats.container import Container
from graphwright.formats.listing import folders_around, name_of
from graphwright.pipeline.planning.sources import ListedModel
from graphwright.storage.store import Entry

NAME = "{name}"
_CHECKPOINT_ENDING = re.compile(r"(\.ckpt)?(-\d+)?(\.ckpt)?$")


def sample_paths(pattern: str, model: Container) -> Iterator[str]:
    """Where a model's samples may be, nearest first."""
    names = _names(model)
    for folder in folders_around(model.main):
        path = [model.stem.removeprefix(folder)] if model.stem.startswith(folder) else []
        for name in dict.fromkeys(filter(None, [*path, *names]) if NAME in pattern else [""]):
            yield folder + pattern.replace(NAME, name)


def _names(model: Container) -> list[str]:
    """`kws/3`, and Triton's `kws/3/model.graphdef`, also go by `kws`."""
    stem = model.stem.removesuffix(".tar")
    names = [name_of(stem)]
    if model.host:
        return [*names, name_of(model.host.folder[:-1])]
    if model.main.endswith(".meta"):
        names.append(_CHECKPOINT_ENDING.sub("", names[0], count=1))
    return names + [each for each in stem.split("/")[-2:-1] if names[0].isdigit()]


def with_samples(
    repository: Repository,
    found: list[ListedModel],
    every_model: list[Container],
    listed: Mapping[str, Entry],
) -> list[ListedModel]:
    """Each model with the nearest file that `samples` names, and with no model's among its own."""
    if (pattern := repository.samples) is None:
        return found
    known = {path for each in every_model for path in sample_paths(pattern, each) if path in listed}
    # Samples may arrive before their model. Only a `carry` that spells out the name takes those.
    wildcard = re.compile(r"(^|/)" + re.escape(pattern).replace(re.escape(NAME), ".+") + "$")
    carry, spelt_out = Globs(repository.carry), set(map(name_of, repository.carry))

    def settled(model: ListedModel) -> ListedModel:
        files = model.container
        own = list(sample_paths(pattern, files))
        like = (key for key in files.carried if wildcard.search(key) and carry.match(key))
        early = [key for key in like if name_of(key) not in spelt_out]
        model = model.without([*own, *early, *known.intersection(files.files)])
        return model.using(next((listed[path] for path in own if path in listed), None))

    return list(map(settled, found))

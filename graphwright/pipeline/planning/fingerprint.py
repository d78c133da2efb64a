"""The digests that say whether an output is up to date.

Commit records hold them, so a change to what they cover publishes every model again.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from graphwright.config.recipe import Recipe
from graphwright.errors import ConfigError
from graphwright.formats.container import Container
from graphwright.pipeline.planning.sources import ListedModel
from graphwright.storage.locations import local_path, open_store, split
from graphwright.storage.store import Entry


@dataclass(frozen=True)
class ResolvedRecipe:
    """A recipe with its overrides merged, as the audit log records it.

    `sha256` also covers the steps' versions and the content of the files that it names. It
    leaves defaults out, so that a release that adds an option does not redo every model.
    `written` is the recipe without them, and `identities` stand for those files.
    """

    recipe: Recipe
    json: str
    sha256: str
    written: dict[str, Any]
    identities: list[str]

    @classmethod
    def of(cls, recipe: Recipe, identities: dict[str, str] | None = None) -> Self:
        """`identities` remembers each named file, for recipes that share them."""
        for target in recipe.export:
            target.require_installed()
        identities = {} if identities is None else identities
        files = [str(path) for rewrite in recipe.rewrites for path in rewrite.files()]
        files += filter(None, [recipe.verify.samples])
        identities |= {file: _identity(file) for file in files if file not in identities}
        versions = [each.version for each in recipe.rewrites]
        versions += (each.version for each in recipe.export)
        if recipe.verify.mode != "off" and (recipe.rewrites or recipe.format or recipe.export):
            versions.append(f"verify {recipe.verify.version}")
        written, contents = recipe.as_data(defaults=False), [identities[file] for file in files]
        text = json.dumps(recipe.as_data(), ensure_ascii=False)
        return cls(recipe, text, digest(written, versions, contents), written, contents)

    def with_samples(self, location: str) -> Self:
        """For samples that were found in the source. The model's listing covers those."""
        verify = self.recipe.verify.model_copy(update={"samples": location})
        recipe, data = self.recipe.model_copy(update={"verify": verify}), json.loads(self.json)
        data["verify"]["samples"] = location
        return replace(self, recipe=recipe, json=json.dumps(data, ensure_ascii=False))


def _identity(location: str) -> str:
    if (path := local_path(location)) is None:
        folder, name = split(location)
        if entry := name and open_store(folder).stat(name):
            return entry.token
        raise ConfigError(f"the recipe names {location}, and there is no such file")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ConfigError(f"the recipe names {location}: {error.strerror}") from None


def fingerprint(
    source: str, found: ListedModel, recipe: ResolvedRecipe, destination: str, output: Container
) -> str:
    version = found.container.version
    opening = [version] if version > 1 else []  # Stored digests of the first version lack it.
    return digest(source, found.identity, recipe.sha256, destination, output.main, *opening)[:32]


def state(fingerprint: str, own: Iterable[Entry], shared: Iterable[Entry]) -> str:
    """What a commit vouches for. Shared files have a part of their own, after `-`."""
    parts = [digest(fingerprint, _identities(own))[:32]]
    if identities := _identities(shared):
        parts.append(digest(identities)[:16])
    return "-".join(parts)


def _identities(entries: Iterable[Entry]) -> list[tuple[str, str]]:
    return sorted((entry.key, entry.token) for entry in entries)


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

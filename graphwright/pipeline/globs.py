"""gitignore's globs, matched against models' paths."""

from collections.abc import Callable, Iterable

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from graphwright.errors import ConfigError
from graphwright.formats.layout import Layout


class Globs:
    """The last glob that matches decides, and one that starts with `!` takes a match back."""

    def __init__(self, globs: Iterable[str]):
        self._rules: list[tuple[str, Callable[[str], object], bool]] = []
        for glob in globs:
            try:
                pattern = GitIgnoreSpecPattern(glob.removeprefix("./"))
            except ValueError:
                pattern = None
            if pattern is None or pattern.regex is None:
                raise ConfigError(f"{glob!r} is not a valid glob")
            self._rules.append((glob, pattern.regex.search, bool(pattern.include)))

    def match(self, path: str) -> bool:
        for _, search, verdict in reversed(self._rules):
            if search(path):
                return verdict
        return False

    def unused(self, paths: list[str]) -> list[str]:
        return [glob for glob, search, _ in self._rules if not any(map(search, paths))]


def glob_path(layout: Layout) -> str:
    """A SavedModel is a folder, which `kws/3`, `kws/3/` and `kws/3/**` all match."""
    return f"{layout.model}/" if layout.is_folder else layout.model

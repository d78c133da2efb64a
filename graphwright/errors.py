"""Errors that a user can act on. Each message is one line that names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches


class GraphwrightError(Exception):
    """Trying again will not help until something is changed."""


class ConfigError(GraphwrightError):
    """The call or the configuration is wrong."""


class ModelError(GraphwrightError):
    """One model cannot be read, or cannot be rewritten as asked."""


class UnverifiedError(GraphwrightError):
    """The check cannot be made. The message says why, and what to supply."""


class StorageError(GraphwrightError):
    """A location cannot be read or written."""


class TransientError(GraphwrightError):
    """The same request may succeed later."""


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """The end of a message that offers the nearest valid names, or nothing."""
    nearest = get_close_matches(name, list(valid), n=3, cutoff=0.5)
    return f"; did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""


def listed(names: Iterable[str], limit: int = 3) -> str:
    """Such as `'a', 'b', 'c' and 2 more`."""
    names = list(names)
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def install_command(extra: str) -> str:
    """Names the extra's packages, so that it works however graphwright was installed."""
    from importlib.metadata import requires

    required = (each.partition(";") for each in requires("graphwright") or ())
    wanted = (f'"{name.strip()}"' for name, _, marker in required if f'"{extra}"' in marker)
    return f"pip install {' '.join(wanted)}"

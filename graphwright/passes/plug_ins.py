"""Finds other packages' rewrites and patterns, and tells their faults from graphwright's."""

import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pydantic import BaseModel

from graphwright.errors import ConfigError, GraphwrightError
from graphwright.passes.rewrite import Rewrite
from graphwright.runtime.child import VERBOSE_VARIABLE


def plug_in_names(group: str, built_in: Iterable[str]) -> list[str]:
    """The built-in names, and then those of the installed packages."""
    return list(dict.fromkeys([*built_in, *sorted(entry_points(group=group).names)]))


def find_class(group: str, name: str, built_in: Mapping[str, str], *bases: type) -> Any:
    """The class that has this name in a recipe, or None. Only that one is imported.

    `built_in` gives each of graphwright's own as `module:Class`.
    """
    kind = group.removeprefix("graphwright.").removesuffix("s")
    installed = _first_seen(tuple(sys.path)) if name in built_in else entry_points()
    entries = list({each.value: each for each in installed.select(group=group, name=name)}.values())
    if name in built_in:
        entries.append(EntryPoint(name, built_in[name], group))
    if len(entries) > 1:
        rivals = " and ".join(each.value for each in entries)
        raise ConfigError(f"{rivals} are both the {kind} {name!r}; rename or uninstall the plug-in")
    for entry in entries:
        try:
            found = entry.load()
        except Exception as error:
            cause = f"{kind} {name!r} cannot be loaded from {entry.value}: {error}"
            raise ConfigError(cause) from error
        if (
            isinstance(found, type)
            and issubclass(found, bases)
            and getattr(found, "name", "") == name
        ):
            return found
        raise ConfigError(f"{entry.value} is not a {kind} whose name is {name!r}")
    return None


@cache
def _first_seen(path: tuple[str, ...]) -> Any:
    """Reading every package's entry points is slow, and most recipes name only built-in ones."""
    return entry_points()


@contextmanager
def blaming(rewrite: Rewrite) -> Iterator[None]:
    """The error is no ModelError, since the same model may succeed once the plug-in is mended."""
    try:
        yield
    except GraphwrightError:
        raise
    except Exception as error:
        is_verbose = bool(os.environ.get(VERBOSE_VARIABLE))
        if is_verbose:
            traceback.print_exc()
        if (place := _place(rewrite, error)) is None:
            raise
        cause = " ".join("".join(traceback.format_exception_only(error)).split())
        hint = "" if is_verbose else "; --verbose shows the traceback"
        raise GraphwrightError(f"{rewrite.name}: {place}: {cause}{hint}") from error


def _place(rewrite: Rewrite, error: Exception) -> str | None:
    """The last line that ran in the package of the rewrite, or of one of its patterns."""
    options = (
        each for value in vars(rewrite).values() if isinstance(value, list) for each in value
    )
    kinds = [type(each) for each in (rewrite, *options) if isinstance(each, BaseModel)]
    foreign = {_package(kind.__module__): kind for kind in kinds}
    foreign.pop("graphwright", None)
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if _package(frame.f_globals.get("__name__", "")) in foreign:
            return f"{frame.f_code.co_filename}, line {line}"
    # Its own code has returned, and what it returned could not be used.
    return " or ".join(f"{k.__name__} in {inspect.getfile(k)}" for k in foreign.values()) or None


def _package(module: str) -> str:
    return module.partition(".")[0]

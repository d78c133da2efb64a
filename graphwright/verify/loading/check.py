"""Holds a written SavedModel to what each real loader does with its source."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from graphwright.errors import UnverifiedError
from graphwright.graph.dtypes import Array
from graphwright.graph.interface import Intent
from graphwright.graph.model import Side
from graphwright.runners.loaders import Outcome, call_as_object, call_in_session
from graphwright.runners.runner import RunError
from graphwright.storage.scratch import scratch_folder
from graphwright.verify.compare import Tolerances
from graphwright.verify.entries import EntryPoint
from graphwright.verify.limits import Limits
from graphwright.verify.loading.folder import Folder
from graphwright.verify.loading.load import Load
from graphwright.verify.loading.requests import Request, Requests
from graphwright.verify.loading.vetting import has_safe_signatures, loading_hazard
from graphwright.verify.running import Call, Runs
from graphwright.verify.verdict import DifferenceError

_SESSION, _OBJECT = "the session loader", "tf.saved_model.load"
# The graphs have been compared finely already. Here Grappler reorders each side's arithmetic.
_LOOSER = 10


def check_loading(
    source: Side, output: Side, intent: Intent, entries: list[EntryPoint], runs: Runs
) -> str | None:
    """A sentence for the verdict. Raises DifferenceError or UnverifiedError."""
    examples = [
        (entry, example)
        for entry in entries
        if entry.signature in output.graph.signatures
        for example in runs.examples(Call(source, output, intent, entry, entries))
    ]
    requests = Requests(source, output, intent, examples).all
    with scratch_folder() as scratch:
        loaders = _Check(source, output, requests, Limits(runs.options), scratch).run()
    return f"It loads with {' and with '.join(loaders)}." if loaders else None


class _Check:
    def __init__(
        self, source: Side, output: Side, requests: Sequence[Request], limits: Limits, scratch: Path
    ) -> None:
        self._sides, self._requests = (source, output), requests
        self._limits, self._scratch = limits, scratch
        self._folders: dict[int, Folder | str] = {}
        self._is_converted = source.model.container != "saved_model"
        # The recipe names a tensor inside a function, which no loader of the source can feed.
        self._is_opened = source.graph not in source.model.graphs
        self._may_call = [has_safe_signatures(side.graph) for side in self._sides]
        self._loads = {
            _SESSION: self._both(call_in_session, lambda request: request.in_session),
            _OBJECT: self._both(call_as_object, lambda request: request.as_object),
        }
        # The source's answers, in a third of the time. Its other loads only explain a fault.
        self._reference, _ = self._both(
            partial(call_in_session, grappler=False), lambda request: request.in_session
        )

    def _both(
        self, loader: Callable[..., list[Outcome]], calls: Callable[[Request], Sequence[Any]]
    ) -> list[Load]:
        """The source's load and the output's."""
        return [
            Load(
                partial(self._folder, at),
                loader,
                {each: calls(each)[at] for each in self._requests if self._may_call[at]},
                self._limits,
            )
            for at in (0, 1)
        ]

    def _folder(self, at: int) -> Folder | str:
        """Or why no loader may be given that side."""
        if at not in self._folders:
            side = self._sides[at]
            hazard = "is no SavedModel" if self._is_converted and not at else None
            hazard = hazard or loading_hazard(side.graph)
            self._folders[at] = hazard or Folder(side, self._scratch / str(at))
        return self._folders[at]

    def run(self) -> list[str]:
        """Returns the loaders that took the output."""
        if isinstance(hazard := self._folder(1), str):
            if isinstance(self._folder(0), str):
                raise UnverifiedError(f"The output was not loaded, as its loader {hazard}.")
            raise DifferenceError(f"The output's loader {hazard}, and the source's would not.")
        needed = [self._loads[name][1] for name in (_OBJECT, _SESSION)]  # The slowest first.
        Load.ahead([*needed, self._reference] if self._reference.is_asked else needed, self._limits)
        for name, (ours, theirs) in self._loads.items():
            # A GraphDef has no loader but a session.
            is_owed = self._is_converted and name == _SESSION
            if theirs.failure is None:
                self._compare(name, ours, theirs, is_owed)
            elif is_owed or ours.failure is None:
                raise DifferenceError(f"The output does not load with {name}: {theirs.failure}.")
        return [name for name, (_, theirs) in self._loads.items() if theirs.failure is None]

    def _compare(self, loader: str, ours: Load, theirs: Load, is_owed: bool) -> None:
        problems: dict[str, list[str | None]] = {}
        for request in self._requests:
            if (outcome := theirs.outcome(request)) is None:
                continue
            if isinstance(outcome, RunError):
                is_new = (
                    is_owed or ours.values(request) is not None or self._is_cut(request, loader)
                )
                problem = f"fails: {outcome}" if is_new else None
            else:
                expected = self._expected(request)
                problem = _gap(request, expected, outcome)
                if problem and (own := ours.answer(request)) is not None:
                    may_vary = loader == _OBJECT and request.is_random_as_object
                    is_noise = may_vary and _gap(request, expected, own)
                    problem = None if is_noise else _gap(request, own, outcome)
            problems.setdefault(request.subject, []).append(problem)
        for subject, found in problems.items():
            # On one input alone, rounding may have broken a tie the other way.
            failures = [each for each in found if each and each.startswith("fails")]
            if failures or all(found):
                raise DifferenceError(
                    f"Loaded with {loader}, the output's {subject} {(failures or found)[0]}."
                )

    def _is_cut(self, request: Request, loader: str) -> bool:
        """The source cannot be asked in this way, but it loads, and answers in a session."""
        calls = request.as_object if loader == _OBJECT else request.in_session
        is_unasked = calls[0] is None or self._is_opened
        return is_unasked and self._loads[loader][0].failure is None and self._from_session(request)

    def _from_session(self, request: Request) -> bool:
        while request.repeats:
            request = request.repeats[0]
        return self._is_opened or self._loads[_SESSION][0].values(request) is not None

    def _expected(self, request: Request) -> Sequence[Array | None] | None:
        """The source's answer from the first loader that gives one."""
        return next(filter(None, self._answers(request)), None)

    def _answers(self, request: Request) -> Iterator[Sequence[Array | None] | None]:
        example = request.example
        if request.repeats:
            signature, positions = request.repeats
            whole = self._expected(signature)
            yield whole and [whole[at] for at in positions]
            return
        assembled = None
        if example and request.in_session[1]:
            assembled = [example.results.get(label or "") for label in request.labels]
        if example and example.is_lossy:
            yield assembled
            return
        yield self._reference.values(request)
        yield from (ours.values(request) for ours, _ in self._loads.values())
        is_unasked = isinstance(self._folder(0), str) or not self._may_call[0]
        yield assembled if is_unasked or self._is_opened else None


def _gap(
    request: Request, expected: Sequence[Array | None] | None, actual: list[Array]
) -> str | None:
    if expected is None:
        return None
    if len(expected) != len(actual):
        return f"returns {len(actual)} tensors, and the source's {len(expected)}"
    tolerances = request.example.tolerances if request.example else Tolerances()
    for label, ours, theirs in zip(request.labels, expected, actual, strict=False):
        if (
            label
            and ours is not None
            and (problem := tolerances.gap(ours, theirs, _LOOSER).problem)
        ):
            return f"differs: result {label!r} {problem}"
    return None

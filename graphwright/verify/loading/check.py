"""Holds a written SavedModel to what each real loader does with its source."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from graphwright.graph.dtypes import Array
from graphwright.graph.interface import Intent
from graphwright.graph.model import Side
from graphwright.runners.loaders import Outcome, call_as_object, call_in_session
from graphwright.runners.measure import Limits
from graphwright.runners.runner import RunError
from graphwright.storage.scratch import scratch_folder
from graphwright.verify.compare import Tolerances
from graphwright.verify.entries import Call, EntryPoint
from graphwright.verify.loading.load import Folder, Load
from graphwright.verify.loading.requests import Request, Requests
from graphwright.verify.loading.vetting import has_safe_signatures, loading_hazards
from graphwright.verify.runs import Runs
from graphwright.verify.verdict import DifferenceError

_SESSION, _OBJECT = "the session loader", "tf.saved_model.load"
# The graphs have been compared finely already. Here Grappler reorders each side's arithmetic.
_LOOSER = 10


def check_loading(
    source: Side, output: Side, intent: Intent, entries: list[EntryPoint], runs: Runs
) -> str | None:
    """A sentence for the verdict. Raises DifferenceError."""
    examples = [
        (entry, example)
        for entry in entries
        if entry.signature in output.graph.signatures
        for example in runs.examples(Call(source, output, intent, entry, entries))
    ]
    requests = Requests(source, output, intent, examples).all
    with scratch_folder() as scratch:
        return _Check(source, output, requests, runs.baselines.limits, scratch).run()


class _Check:
    def __init__(
        self, source: Side, output: Side, requests: Sequence[Request], limits: Limits, scratch: Path
    ) -> None:
        self._sides, self._requests = (source, output), requests
        self._limits, self._scratch = limits, scratch
        self._folders: dict[int, Folder] = {}
        self._is_converted = source.model.container != "saved_model"
        # The recipe names a tensor inside a function, which no loader of the source can feed.
        self._is_opened = source.graph not in source.model.graphs
        self._hazards = [loading_hazards(side.graph) for side in self._sides]
        if self._is_converted:
            self._hazards[0] = "is no SavedModel", "is no SavedModel"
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
                partial(self._folder, at, loader is call_as_object),
                loader,
                {each: calls(each)[at] for each in self._requests if self._may_call[at]},
                self._limits,
            )
            for at in (0, 1)
        ]

    def _folder(self, at: int, as_object: bool = False) -> Folder | str:
        """Or why that loader may not be given that side."""
        if hazard := self._hazards[at][as_object]:
            return hazard
        if at not in self._folders:
            self._folders[at] = Folder(self._sides[at], self._scratch / str(at))
        return self._folders[at]

    def run(self) -> str:
        """Says which loaders took the output, and which could not safely be tried."""
        notes = []
        for name, before, after in zip((_SESSION, _OBJECT), *self._hazards, strict=True):
            if after and not before:
                raise DifferenceError(f"The output's loader {after}, and the source's would not.")
            if after:
                notes.append(f"It was not given to {name}, which {after}.")
        tried = {
            name: each
            for name, each in self._loads.items()
            if not self._hazards[1][name == _OBJECT]
        }
        needed = [load for _, load in reversed(tried.values())]  # The slowest first.
        Load.ahead([*needed, self._reference] if self._reference.is_asked else needed, self._limits)
        for name, (old, new) in tried.items():
            # A GraphDef has no loader but a session.
            is_owed = self._is_converted and name == _SESSION
            if new.failure is None:
                self._compare(name, old, new, is_owed)
            elif is_owed or old.failure is None:
                raise DifferenceError(f"The output does not load with {name}: {new.failure}.")
        if loaders := [name for name, (_, load) in tried.items() if load.failure is None]:
            notes.insert(0, f"It loads with {' and with '.join(loaders)}.")
        return " ".join(notes)

    def _compare(self, loader: str, old: Load, new: Load, is_owed: bool) -> None:
        problems: dict[str, list[str | None]] = {}
        for request in self._requests:
            if (outcome := new.outcome(request)) is None:
                continue
            if isinstance(outcome, RunError):
                is_new = is_owed or old.values(request) is not None or self._is_cut(request, loader)
                cause = (
                    outcome.discreet() if request.example and request.example.is_sample else outcome
                )
                problem = f"fails: {cause}" if is_new else None
            else:
                expected = self._expected(request)
                problem = _gap(request, expected, outcome)
                if problem and (own := old.answer(request)) is not None:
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
        yield from (old.values(request) for old, _ in self._loads.values())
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
    is_sample = bool(request.example and request.example.is_sample)
    for label, old, new in zip(request.labels, expected, actual, strict=False):
        if (
            label
            and old is not None
            and (problem := tolerances.gap(old, new, _LOOSER).said(is_sample))
        ):
            return f"differs: result {label!r} {problem}"
    return None

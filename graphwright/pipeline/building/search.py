"""Chooses the smallest or the fastest of an export's settings that is inside its budget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from graphwright.errors import ModelError
from graphwright.export.setting import Goal, Setting
from graphwright.verify.metrics import Figures

# How many times faster a candidate must be than the one that it would displace.
_CLEARLY_FASTER = 1.07
_TIMINGS = 3
_SAME_SIZE, _SAME_COST = 0.02, 0.4
# Keeping layers in float costs size and time, so it pays only from well ahead.
_WORTH_MENDING = 1.1
_MOST_MENDED = 2
_MOST_SPLITS = 8
_GROUPS_KEPT = (1, 2, 4, 7)
_MOST_LATE_VERDICTS = 3


class Candidates(Protocol):
    """Makes and measures the files. Only `verdict` sees the samples that the others do not."""

    def layers(self) -> list[str]: ...

    def size(self, setting: Setting) -> int:
        """Raises ModelError if the file cannot be made."""

    def latency(self, setting: Setting) -> float | None: ...

    def screen(self, setting: Setting, is_strict: bool) -> tuple[Figures, int, str | None]:
        """The figures, the number of samples, and why they rule the file out, if they do."""

    def noise(self, setting: Setting) -> float:
        """How far the outputs move, on a few samples."""

    def verdict(self, setting: Setting) -> str | None:
        """Why the file may not be published, if so."""


@dataclass
class Tried:
    """`reason` says why it lost or won. One that `missed` was made, and is outside the budget."""

    setting: Setting
    bytes: int | None = None
    latency_ms: float | None = None
    figures: Figures = field(default_factory=dict)
    sample_count: int = 0
    reason: str | None = None
    missed: bool = False
    chosen: bool = False


def search(
    candidates: Candidates, goal: Goal, settings: Sequence[Setting], last: Sequence[Tried] = ()
) -> list[Tried]:
    """Every candidate, in the order tried. `last` is the live export's search.

    Unless they ask for integer inputs, float is the last resort, so one is always chosen.
    """
    return _Search(candidates, goal).run(settings, last)


class _Search:
    def __init__(self, candidates: Candidates, goal: Goal) -> None:
        self._candidates, self._goal = candidates, goal
        self._tried: dict[Setting, Tried] = {}
        self._late_verdicts = 0

    def run(self, settings: Sequence[Setting], last: Sequence[Tried]) -> list[Tried]:
        live = next((each for each in last if each.chosen and each.setting.plain in settings), None)
        holder = live and self._still_good(live.setting)
        is_repeat = holder is not None
        if live and holder and self._is_as_before(holder, live):
            self._leave_out([each for each in last if each.setting in settings], live)
        rivals = [self._made(each) for each in settings if each not in self._tried]
        rivals = [each for each in rivals if each.reason is None]
        if self._goal == "fastest":
            self._time([holder, *rivals] if holder and rivals else rivals, _TIMINGS)
            holder = holder or self._tried.get(Setting())
        for each in () if is_repeat else rivals:
            self._screen(each)
        ahead = (each for each in sorted(rivals, key=self._cost) if self._beats(each, holder))
        best = next(filter(self._passes, ahead), holder)
        if best is None and all(each.io == "float32" for each in settings):
            best = self._made(Setting())
            self._screen(best)
        if best and not is_repeat:
            best = self._mended(best)
        if best:
            self._explain(best)
        return list(self._tried.values())

    def _still_good(self, live: Setting) -> Tried | None:
        if live.float_layers:
            layers = self._candidates.layers()
            live = live._replace(float_layers=tuple(n for n in layers if n in live.float_layers))
        tried = self._made(live)
        return tried if self._passes(tried) else None

    def _is_as_before(self, now: Tried, before: Tried) -> bool:
        """Whether the model has the same layers, and for `fastest` the same kind of CPU."""
        is_same_size = math.isclose(now.bytes or 0, before.bytes or 0, rel_tol=_SAME_SIZE)
        return is_same_size and math.isclose(
            self._cost(now), self._cost(before), rel_tol=_SAME_COST
        )

    def _leave_out(self, last: Sequence[Tried], live: Tried) -> None:
        """Retraining changes a file's accuracy, but not its size or its speed."""
        measure = "smaller" if self._goal == "smallest" else "faster"
        reason = f"It was no {measure} in an earlier search, so it was not made again."
        for each in last:
            if each.reason == reason or self._cost(live) <= self._cost(each) < math.inf:
                self._tried.setdefault(each.setting, Tried(each.setting, reason=reason))

    def _made(self, setting: Setting) -> Tried:
        if setting not in self._tried:
            tried = self._tried[setting] = Tried(setting)
            try:
                tried.bytes = self._candidates.size(setting)
            except ModelError as error:
                tried.reason = f"It cannot be made: {str(error).rstrip('.')}."
        return self._tried[setting]

    def _time(self, rivals: Sequence[Tried], rounds: int) -> None:
        """In turns, so that a busy spell falls on all alike."""
        for each in [*rivals] * rounds:
            if (found := self._candidates.latency(each.setting)) is not None:
                each.latency_ms = min(found, each.latency_ms or math.inf)

    def _screen(self, tried: Tried, is_strict: bool = False) -> None:
        if not (tried.figures or tried.reason):
            found = self._candidates.screen(tried.setting, is_strict)
            tried.figures, tried.sample_count, tried.reason = found
            tried.missed = bool(tried.reason and tried.figures)
            self._time([tried], rounds=tried.latency_ms is None)

    def _passes(self, tried: Tried) -> bool:
        self._screen(tried)
        if tried.reason is None:
            tried.reason = self._candidates.verdict(tried.setting)
            tried.missed = tried.reason is not None
        return tried.reason is None

    def _cost(self, tried: Tried) -> float:
        return (tried.bytes if self._goal == "smallest" else tried.latency_ms) or math.inf

    def _beats(self, tried: Tried, holder: Tried | None, margin: float = 1) -> bool:
        margin = max(margin, _CLEARLY_FASTER) if self._goal == "fastest" else margin
        return holder is None or self._cost(tried) * margin < self._cost(holder)

    def _mended(self, best: Tried) -> Tried:
        """One that missed the budget may be inside it with its costliest layers in float."""
        missed = [
            each
            for each in self._tried.values()
            if each.missed and each.setting.can_keep_layers and not each.setting.float_layers
        ]
        missed.sort(key=lambda each: each.setting.severity)
        worthwhile = (each for each in missed if self._beats(each, best, _WORTH_MENDING))
        for _, each in zip(range(_MOST_MENDED), worthwhile, strict=False):
            best = self._with_float_layers(each.setting, best)
        return best

    def _with_float_layers(self, plain: Setting, best: Tried) -> Tried:
        for layers in self._layers_to_keep(plain):
            tried = self._made(plain._replace(float_layers=layers))
            self._screen(tried, is_strict=True)
            if self._goal == "fastest":
                self._time([best, tried], _TIMINGS - 1)
            if not self._beats(tried, best):
                if self._goal == "smallest":  # More layers in float would only add to it.
                    break
            elif tried.reason is None and self._late_verdicts < _MOST_LATE_VERDICTS:
                self._late_verdicts += 1
                if self._passes(tried):
                    return tried
            elif tried.reason is None:
                tried.reason = "The search had taken as many verdicts as it may."
        return best

    def _layers_to_keep(self, plain: Setting) -> Iterator[tuple[str, ...]]:
        """More and more of them, the costliest first.

        A group's cost is the noise with only that group quantised. The costliest group is halved
        again and again, which finds a bad layer among n in about 2 log n runs.
        """
        layers = tuple(self._candidates.layers())

        def noise(group: tuple[str, ...]) -> float:
            others = tuple(each for each in layers if each not in group)
            return self._candidates.noise(plain._replace(float_layers=others))

        costs = {layers: math.inf}
        for _ in range(min(_MOST_SPLITS, len(layers) - 1)):
            group = max((each for each in costs if len(each) > 1), key=costs.__getitem__)
            del costs[group]
            middle = len(group) // 2
            costs |= {half: noise(half) for half in (group[:middle], group[middle:])}
        ranked = sorted(costs, key=lambda group: -costs[group] / len(group))
        for count in dict.fromkeys(min(each, len(ranked) - 1) for each in _GROUPS_KEPT):
            if kept := {name for group in ranked[:count] for name in group}:
                yield tuple(name for name in layers if name in kept)

    def _explain(self, best: Tried) -> None:
        best.chosen, best.reason = True, f"It is the {self._goal} that is inside the budget."
        for each in (each for each in self._tried.values() if each.reason is None):
            if self._goal == "smallest":
                each.reason = f"It is no smaller than {best.setting}."
            elif self._cost(each) < self._cost(best):
                each.reason = f"It is not clearly faster than {best.setting}."
                best.reason = "Nothing that is inside the budget is clearly faster."
            else:
                each.reason = f"It is slower than {best.setting}."

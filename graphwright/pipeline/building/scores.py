"""Each artefact's figures as rows of the log, and the rule that a worse model is not published."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from graphwright.audit.rows import Measurement
from graphwright.errors import ConfigError
from graphwright.verify.metrics import Figure, require_enough, worst
from graphwright.verify.options import VerifyOptions
from graphwright.verify.verdict import Verdict

if TYPE_CHECKING:
    from graphwright.runners.measure import Cost

SOURCE, OUTPUT = "source", "output"


def measurements(
    artefact: str, verdict: Verdict, size: int, cost: "Cost | None" = None
) -> Iterator[Measurement]:
    """A figure is that of the worst output. The source's are those that the verdict measured."""
    count, evidence = verdict.sample_count or None, verdict.evidence
    yield Measurement(artefact, "bytes", size, sample_count=count, evidence=evidence)
    figures = worst(verdict.figures.values())
    own = figures.pop("source_accuracy", None)
    if artefact == SOURCE:
        figures = {"accuracy": own} if own else {}
    for metric, (value, _, low, high) in figures.items():
        if math.isfinite(value):
            yield Measurement(artefact, metric, value, low, high, count, evidence)
    for metric in ("latency_ms", "memory_mib"):
        if cost and (value := getattr(cost, metric)) is not None:
            yield Measurement(artefact, metric, value, evidence=evidence, cpu=cost.cpu)


def resized(rows: list[Measurement], sizes: Mapping[str, int]) -> list[Measurement]:
    """With the sizes of the files that users see, for models that were unpacked to be measured."""
    return [
        replace(row, value=sizes.get(row.artefact, row.value)) if row.metric == "bytes" else row
        for row in rows
    ]


def below_least_accuracy(verdict: Verdict, options: VerifyOptions) -> str | None:
    """Raises ConfigError if there is a least accuracy, and no figure to hold to it."""
    if (least := options.min_accuracy) is None:
        return None
    if (found := worst(verdict.figures.values()).get("accuracy")) is None:
        raise ConfigError(
            "`verify.min_accuracy` needs samples with `labels`, for an output that has class "
            "scores or one sigmoid, and a model that can be run on them."
        )
    require_enough("min_accuracy", least, found.total or 0)
    if found.value < least:
        return f"its accuracy is {_described(found)}, and `verify.min_accuracy` is {least:g}"
    return None


def regression(verdict: Verdict, live: Mapping[str, Figure], options: VerifyOptions) -> str | None:
    """`live` has each output's accuracy in the live model, on the same samples."""
    for label, before in live.items():
        now = verdict.figures.get(label, {}).get("accuracy")
        if now and round(before.value - now.value, 12) > options.max_regression:
            subject = "its accuracy" if len(live) == 1 else f"the accuracy of {label!r}"
            return (
                f"{subject} is {_described(now)}, against {_described(before)} for the live output "
                f"on the same {now.total} samples, and `verify.max_regression` is "
                f"{options.max_regression:g}. To publish it anyway, run with --force"
            )
    return None


def _described(accuracy: Figure) -> str:
    return f"{accuracy.value:.4g} ({accuracy.value:.1%})"

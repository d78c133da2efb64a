"""The figures, against values that are worked out here or published."""

import numpy as np
import pytest

from graphwright.errors import ConfigError
from graphwright.verify.metrics import (
    Tally,
    missed_limit,
    paired_difference,
    require_measurable,
    samples_needed,
    share,
)
from graphwright.verify.options import Budget


def figures(expected, actual, labels=None, batch=2, **options):
    tally = Tally("y", **options)
    for at in range(0, len(expected), batch):
        parts = [np.asarray(each[at : at + batch]) for each in (expected, actual)]
        given = None if labels is None else np.asarray(labels[at : at + batch])
        tally.add(*parts, given, len(parts[0]))
    return {metric: figure.value for metric, figure in tally.figures().items()}


def test_figures_do_not_depend_on_the_batches():
    expected = [[3.0, 4.0], [1.0, 0.0], [0.0, 0.0], [0.0, 2.0], [6.0, 0.0]]
    actual = [[4.0, 3.0], [1.0, 0.0], [0.0, 0.0], [0.0, 2.5], [6.0, 0.0]]
    for batch in (1, 2, 5):
        assert figures(expected, actual, [1, 0, 0, 0, 0], batch) == pytest.approx(
            {"max_error": 1 / 6, "cosine": 24 / 25, "agreement": 0.8}
            | {"accuracy": 0.6, "source_accuracy": 0.8, "accuracy_drop": 0.2}
        )


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_one_sigmoid_is_cut_at_a_half(shape):
    expected, actual = (
        np.reshape(each, shape) for each in ([0.9, 0.6, 0.2, 0.4], [0.9, 0.4, 0.2, 0.4])
    )
    found = figures(expected, actual, [1, 1, 0, 1])
    assert (found["source_accuracy"], found["accuracy"], found["agreement"]) == (0.75, 0.5, 0.75)
    assert "cosine" not in found
    with pytest.raises(ConfigError, match="has no accuracy"):
        figures(expected * 10, actual * 10, [1, 1, 0, 1])


def test_class_numbers_are_their_own_choice():
    found = figures([0, 1, 2, 2], [0, 1, 2, 0], [0, 1, 1, 2])
    assert (found["source_accuracy"], found["accuracy"], found["agreement"]) == (0.75, 0.5, 0.75)


def test_a_row_that_turns_round_or_vanishes_has_the_least_cosine():
    assert figures([[1.0, 0], [0, 1]], [[-1.0, 0], [0, 1]], batch=1)["cosine"] == -1
    assert figures([[1.0, 0], [0, 1]], [[0.0, 0], [0, 1]], batch=1)["cosine"] == 0


def test_a_nan_is_outside_every_budget():
    tally = Tally("y")
    tally.add(np.array([[1.0, 0.0]]), np.array([[np.nan, 0.0]]), None, 1)
    assert missed_limit(Budget(agreement=0.01), tally.figures())


@pytest.mark.parametrize(
    ("expected", "labels", "cause"),
    [
        (np.ones((2, 3)), [0, 3], "more classes than the 3"),
        (np.ones((2, 4, 3)), [0, 1], "do not fit"),
    ],
)
def test_labels_that_do_not_fit_the_output(expected, labels, cause):
    with pytest.raises(ConfigError, match=cause):
        figures(expected, expected, labels)


def test_wilsons_interval():
    """The first example of Newcombe, Statistics in Medicine 17 (1998), 857."""
    assert share(81, 263)[2:] == pytest.approx((0.2553, 0.3662), abs=5e-5)
    assert share(0, 20)[2:] == pytest.approx((0, 0.1611), abs=5e-5)


def test_the_paired_interval_covers_the_truth_and_is_narrower_than_two_shares():
    draws = np.random.default_rng(0).multinomial(500, [0.03, 0.02, 0.95], 2000)
    found = [paired_difference(lost, gained, 500) for lost, gained, _ in draws]
    assert 0.94 < np.mean([each.low <= 0.01 <= each.high for each in found]) < 0.97
    assert found[0].high - found[0].low < share(450, 500).high - share(450, 500).low


def test_a_limit_needs_a_figure_and_enough_samples():
    assert samples_needed("accuracy_drop", 0.01) == samples_needed("agreement", 0.99) == 300
    budget = Budget(accuracy_drop=0.01)
    require_measurable(budget, {"y": {"accuracy_drop": paired_difference(0, 0, 300)}}, True)
    with pytest.raises(ConfigError, match="at least 300 samples to resolve, and there are 299"):
        require_measurable(budget, {"y": {"accuracy_drop": paired_difference(0, 0, 299)}}, True)
    with pytest.raises(ConfigError, match="`accuracy_drop` needs an output that"):
        require_measurable(budget, {"y": {"agreement": share(300, 300)}}, True)
    assert missed_limit(budget, {"accuracy_drop": paired_difference(3, 0, 300)}) is None
    assert missed_limit(budget, {"accuracy_drop": paired_difference(4, 0, 300)})

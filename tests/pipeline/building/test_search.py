"""The order and the bounds of the search, on candidates whose figures are given."""

import pytest

from graphwright.errors import ModelError
from graphwright.export.setting import DYNAMIC, FLOAT, INTEGER_ONLY, SETTINGS, Setting
from graphwright.pipeline.building.search import Tried, search
from graphwright.verify.metrics import Figure

HALF, WEIGHTS, INT8 = Setting("float16"), Setting("int8"), Setting("int8", "int8")
OPEN = SETTINGS[:-1]
LAYERS = [f"layer_{at}" for at in range(60)]
SIZES = {FLOAT: 4000, HALF: 2000, WEIGHTS: 1100, DYNAMIC: 1050, INT8: 1000, INTEGER_ONLY: 990}


class Given:
    """A setting is outside the budget while it quantises any of its `fragile` layers."""

    def __init__(self, fragile=None, latencies=None, broken=(), unlucky=()):
        self.fragile, self.latencies = fragile or {}, latencies or {}
        self.broken, self.unlucky = broken, unlucky
        self.runs, self.verdicts = [], []

    def layers(self):
        return LAYERS

    def size(self, setting):
        if setting in self.broken:
            raise ModelError("the quantiser died")
        return SIZES[setting.plain] + 50 * len(setting.float_layers)

    def latency(self, setting):
        return self.latencies.get(setting.plain, 1.0) + 0.001 * len(setting.float_layers)

    def noise(self, setting):
        self.runs.append(setting)
        return self._damage(setting) + 1e-4 * (len(LAYERS) - len(setting.float_layers))

    def screen(self, setting, is_strict):
        self.runs.append(setting)
        damage = self._damage(setting)
        return {"accuracy_drop": Figure(damage)}, 100, "It misses." if damage else None

    def verdict(self, setting):
        self.verdicts.append(setting)
        return "It misses on the rest." if setting.plain in self.unlucky else None

    def _damage(self, setting):
        return len(set(self.fragile.get(setting.plain, ())) - set(setting.float_layers))


def chosen(candidates, goal="smallest", settings=OPEN, live=None):
    tried = search(candidates, goal, settings, [Tried(live, chosen=True)] if live else [])
    assert all(each.reason for each in tried)
    return next((each.setting for each in tried if each.chosen), None)


def test_the_smallest_inside_the_budget_wins_on_one_verdict():
    assert chosen(given := Given()) == INT8
    assert given.verdicts == [INT8]
    assert chosen(Given({INT8: LAYERS}, broken=[DYNAMIC])) == WEIGHTS
    assert chosen(Given(unlucky=[INT8])) == DYNAMIC


@pytest.mark.parametrize("bad", [["layer_0"], ["layer_37"], ["layer_59"], ["layer_40", "layer_43"]])
def test_the_layers_that_cost_most_are_found_and_kept(bad):
    given = Given(dict.fromkeys([WEIGHTS, DYNAMIC, INT8], bad))
    assert chosen(given).float_layers == tuple(bad)
    assert len(given.runs) <= len(OPEN) + 2 * (16 + 2)


@pytest.mark.parametrize("settings", [OPEN, [INT8]])
def test_a_hopeless_search_is_bounded_and_ends_with_float(settings):
    given = Given(dict.fromkeys(OPEN[1:], LAYERS))
    assert chosen(given, settings=settings) == FLOAT
    assert len(given.runs) <= len(OPEN) + 2 * (16 + 4)
    assert chosen(given := Given(unlucky=OPEN[1:]), settings=settings) == FLOAT
    assert len([each for each in given.verdicts if each.is_lossy]) <= 4 + 3


def test_float_does_not_stand_in_for_integer_inputs():
    assert chosen(Given({INTEGER_ONLY: LAYERS}), settings=[INTEGER_ONLY]) is None


def test_a_repeated_search_starts_from_the_live_choice():
    assert chosen(given := Given(), live=INT8) == INT8
    assert given.runs == [INT8]
    live = INT8._replace(float_layers=("layer_7",))
    given = Given(dict.fromkeys([WEIGHTS, DYNAMIC, INT8], ("layer_7",)))
    assert chosen(given, live=live._replace(float_layers=("gone", "layer_7"))) == live
    assert given.runs == [live, INT8]


@pytest.mark.parametrize("goal", ["smallest", "fastest"])
def test_what_was_behind_is_not_made_again_until_the_model_changes(goal):
    latencies, last = {INT8: 0.5, DYNAMIC: 0.6}, []
    for made in (5, 2, 2):
        last = search(Given({INT8: LAYERS}, latencies), goal, OPEN, last)
        assert len([each for each in last if each.bytes and not each.setting.float_layers]) == made
        assert [each.setting for each in last if each.chosen] == [DYNAMIC]
    last[0].bytes *= 2
    assert all(each.bytes for each in search(Given({INT8: LAYERS}, latencies), goal, OPEN, last))


def test_the_live_choice_gives_way_when_it_is_no_longer_the_best_or_allowed():
    assert chosen(Given(), live=HALF) == INT8
    assert chosen(Given({INT8: LAYERS}), live=INT8) == DYNAMIC
    assert chosen(Given(), settings=[WEIGHTS], live=INT8) == WEIGHTS


@pytest.mark.parametrize(
    ("latencies", "live", "expected"),
    [
        ({INT8: 0.97}, None, FLOAT),
        ({INT8: 0.5, DYNAMIC: 0.6}, None, INT8),
        ({INT8: 0.5, DYNAMIC: 0.52}, DYNAMIC, DYNAMIC),
        ({INT8: 0.5, DYNAMIC: 0.6}, DYNAMIC, INT8),
        ({DYNAMIC: 1.5}, DYNAMIC, FLOAT),
    ],
)
def test_fastest_moves_only_to_what_is_clearly_faster(latencies, live, expected):
    assert chosen(Given(latencies=latencies), "fastest", live=live) == expected


def test_fastest_keeps_layers_in_float_too():
    given = Given({INT8: ["layer_3"]}, {INT8: 0.5})
    assert chosen(given, "fastest") == INT8._replace(float_layers=("layer_3",))

from importlib import import_module

from graphwright.graph.schema import op_names
from graphwright.graph.traits import _TABLE, Trait


def test_each_op_of_the_table_is_tensorflows_and_has_one_row():
    ops = [op for row in _TABLE for op in row.split()]
    assert sorted(set(ops) - set(op_names())) == []
    assert len(ops) == len(set(ops))


def test_the_table_uses_each_declared_trait_and_no_other():
    assert {trait for row in _TABLE.values() for trait in row.split()} == set(Trait.__annotations__)


def test_no_module_has_changed_a_trait():
    import_module("graphwright.export.conformance.suite")
    import_module("graphwright.pipeline.building.exporter")
    for trait in Trait.__annotations__:
        rows = (ops for ops, traits in _TABLE.items() if trait in traits.split())
        assert getattr(Trait, trait) == set(" ".join(rows).split()), trait

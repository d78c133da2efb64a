from graphwright.graph.schema import op_names
from graphwright.graph.traits import _TABLE, Trait


def test_each_op_of_the_table_is_tensorflows_and_has_one_row():
    ops = [op for row in _TABLE for op in row.split()]
    assert sorted(set(ops) - set(op_names())) == []
    assert len(ops) == len(set(ops))


def test_the_table_uses_each_declared_trait_and_no_other():
    assert {trait for row in _TABLE.values() for trait in row.split()} == set(Trait.__annotations__)

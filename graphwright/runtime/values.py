"""The values that go into a model and come out of it, as plain data."""

from graphwright.graph.dtypes import Array

Feeds = dict[str, Array]
# By label and step. A value that is dead has no entry.
Results = dict[tuple[str, int], Array]

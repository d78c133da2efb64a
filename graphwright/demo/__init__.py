"""A small repository of models for `graphwright demo`."""

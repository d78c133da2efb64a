"""Decides whether an output computes what its source does. Only the sandbox imports TensorFlow."""

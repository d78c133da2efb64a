"""Turns one side of a comparison into a program that TensorFlow can safely run."""

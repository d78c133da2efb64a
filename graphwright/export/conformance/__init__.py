"""Finds out what each target does to each op, by trying it alone against TensorFlow."""

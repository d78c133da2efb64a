"""Rewrites TensorFlow models, verifies the results and audits every change."""

__version__ = "0.1.0"

"""Rewrites TensorFlow models, verifies the results and audits every change.

The names in `__all__` and in `graphwright.extend` are the public API. Everything else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphwright.api import (
        ConfigError,
        GraphwrightError,
        Model,
        ModelError,
        Outcome,
        apply_recipe,
        load_model,
        query_audit,
        read_scorecard,
        run_pipeline,
        serve_pipeline,
    )

__version__ = "0.2.0"
__all__ = [
    "ConfigError",
    "GraphwrightError",
    "Model",
    "ModelError",
    "Outcome",
    "apply_recipe",
    "load_model",
    "query_audit",
    "read_scorecard",
    "run_pipeline",
    "serve_pipeline",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, because every command and every worker imports this package.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("graphwright.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

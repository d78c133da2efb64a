"""The log's format: the columns of its tables, its version, and the files that do not fit it."""

from typing import Literal

from graphwright.errors import StorageError

# Raised only by a change that an older reader would misread. A new column does not raise it.
FORMAT_VERSION = 1

Kind = Literal["text", "texts", "time", "count", "shape", "measure", "flag", "bytes", "rows"]

RESULTS: dict[str, Kind] = {
    "result_id": "text",
    "run_id": "text",
    "finished_at": "time",
    "trigger": "text",
    "repository": "text",
    "model": "text",
    "status": "text",
    "error": "text",
    "source_uri": "text",
    "source_sha256": "text",
    "output_uri": "text",
    "output_sha256": "text",
    "change_count": "count",
    "changes_sha256": "text",
    "recipe": "text",
    "recipe_hash": "text",
    "tool_version": "text",
    "verification": "text",
    "verification_detail": "text",
    "max_abs_error": "measure",
    "nodes_before": "count",
    "nodes_after": "count",
    "bytes_before": "count",
    "bytes_after": "count",
    "seconds": "measure",
    "output_files": "texts",
    "commit": "text",
    "actor": "text",
    "recipe_name": "text",
    "tensorflow_version": "text",
    "restored_result_id": "text",
    "source_outputs": "texts",
    "exports": "rows",
    "measurements": "rows",
    "candidates": "rows",
    "disproved_result_id": "text",
    "disproved": "texts",
}

EXPORTS: dict[str, Kind] = {
    "target": "text",
    "status": "text",
    "error": "text",
    "verification": "text",
    "verification_detail": "text",
    "max_abs_error": "measure",
    "uri": "text",
    "sha256": "text",
    "bytes": "count",
    "converter_version": "text",
    "files": "texts",
    "name": "text",
}

MEASUREMENTS: dict[str, Kind] = {
    "artefact": "text",
    "metric": "text",
    "value": "measure",
    "low": "measure",
    "high": "measure",
    "sample_count": "count",
    "evidence": "text",
    "cpu": "text",
}

CANDIDATES: dict[str, Kind] = {
    "export": "text",
    "position": "count",
    "weights": "text",
    "activations": "text",
    "io": "text",
    "float_layers": "texts",
    "chosen": "flag",
    "reason": "text",
    "bytes": "count",
    "latency_ms": "measure",
    "accuracy": "measure",
    "accuracy_drop": "measure",
    "agreement": "measure",
    "max_error": "measure",
    "cosine": "measure",
    "sample_count": "count",
}

# A result holds these rows, so that one commit covers them. Queries see each as a table.
NESTED = {"exports": EXPORTS, "measurements": MEASUREMENTS, "candidates": CANDIDATES}

# The seal covers these columns in this order. Editing them would break every seal ever written.
SEALED: dict[str, Kind] = {
    "result_id": "text",
    "run_id": "text",
    "finished_at": "time",
    "repository": "text",
    "model": "text",
    "seq": "count",
    "rewrite": "text",
    "rewrite_version": "text",
    "action": "text",
    "function": "text",
    "node": "text",
    "op_before": "text",
    "op_after": "text",
    "fields": "texts",
    "inputs_before": "texts",
    "inputs_after": "texts",
    "dtype_before": "text",
    "dtype_after": "text",
    "shape_before": "shape",
    "shape_after": "shape",
    "value_before": "text",
    "value_after": "text",
    "tensor_sha256_before": "text",
    "tensor_sha256_after": "text",
    "min_before": "measure",
    "min_after": "measure",
    "max_before": "measure",
    "max_after": "measure",
    "mean_before": "measure",
    "mean_after": "measure",
    "reason": "text",
    "origins": "texts",
    "patch": "bytes",
}

CHANGES: dict[str, Kind] = {**SEALED}

# Each row of `changes` repeats these from its result.
SHARED = ("result_id", "run_id", "finished_at", "repository", "model")

TABLES = {"results": RESULTS, "changes": CHANGES}


def require_known_version(version: int, uri: str) -> None:
    """Refuse a file that a later release wrote in a format this one would misread."""
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{uri} has audit format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}; upgrade graphwright"
        )


class DamagedError(StorageError):
    """`audit repair` can set the file aside."""


def damaged(uri: str, problem: str) -> DamagedError:
    return DamagedError(f"{uri} {problem.rstrip('.')}; run `graphwright audit repair`")

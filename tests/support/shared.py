"""Real models, which are not in the repository. The tests that need them skip without them."""

import json
import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("GRAPHWRIGHT_TEST_MODELS") or Path(__file__).parents[3] / "shared")
CORPUS = SHARED / "corpus"
CASES = SHARED / "cases"

needs_shared = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="GRAPHWRIGHT_TEST_MODELS has no corpus"
)


def corpus(wanted=lambda entry: True):
    """The manifest's entries, as parameters named by file."""
    entries = (
        json.loads((CORPUS / "manifest.json").read_text())["entries"] if CORPUS.is_dir() else []
    )
    return [pytest.param(entry, id=entry["file"]) for entry in entries if wanted(entry)]

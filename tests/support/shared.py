"""Real models in a folder named `shared` beside the checkout. Tests skip where it is absent."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
CORPUS = SHARED / "corpus"
CASES = SHARED / "cases"

needs_shared = pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus beside the checkout")


def corpus(wanted=lambda entry: True):
    """The manifest's entries, as parameters named by file."""
    entries = (
        json.loads((CORPUS / "manifest.json").read_text())["entries"] if CORPUS.is_dir() else []
    )
    return [pytest.param(entry, id=entry["file"]) for entry in entries if wanted(entry)]

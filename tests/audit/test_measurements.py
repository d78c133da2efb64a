import json
import math
from pathlib import Path

import numpy as np
import pytest

from graphwright.audit.compact import compact
from graphwright.audit.rows import Candidate, Measurement
from support.audit import answer, audit_json, edit_rows, files, record

FIGURES = [
    Measurement("source", "bytes", 1200, evidence="static"),
    Measurement("npu", "accuracy", np.float32(0.75), 0.5, 0.875, np.int64(40), "labelled"),
    Measurement("npu", "max_error", math.inf, sample_count=4, evidence="generated"),
    Measurement("npu", "latency_ms", 0.25, cpu="Cortex-A76"),
]


SETTING = {"export": "npu", "weights": "int8", "activations": "int8", "io": "float32"}
TRIED = [
    Candidate(**SETTING, position=0, chosen=np.False_, reason="It misses the budget.", bytes=90),
    Candidate(**SETTING, position=1, chosen=True, reason="Smallest.", float_layers=["conv"]),
]


def recorded(log, status):
    uris = {"source_uri": f"{log.location}/gone.pb", "output_uri": f"{log.location}/out.pb"}
    return record(log, "kws.pb", status=status, measurements=FIGURES, candidates=TRIED, **uris)


@pytest.mark.parametrize("status", ["published", "rejected"])
def test_every_figure_comes_back(log, status):
    recorded(log, status)
    for _ in ("as written", "compacted"):
        assert answer(log, "SELECT * EXCLUDE (result_id, finished_at) FROM measurements") == [
            ("run-0", "speech", "kws.pb", *row)
            for row in [
                ("source", "bytes", 1200, None, None, None, "static", None),
                ("npu", "accuracy", 0.75, 0.5, 0.875, 40, "labelled", None),
                ("npu", "max_error", math.inf, None, None, 4, "generated", None),
                ("npu", "latency_ms", 0.25, None, None, None, None, "Cortex-A76"),
            ]
        ]
        assert answer(log, "SELECT position, chosen, float_layers, bytes FROM candidates") == [
            (0, False, [], 90),
            (1, True, ["conv"], None),
        ]
        assert audit_json(log, "check")[0]["outcome"] != "fault"
        compact(log)


def test_a_commit_record_is_strict_json_and_brings_the_figures_back(log):
    result = recorded(log, "published")
    json.loads(Path(log.location, result.commit).read_text(), parse_constant=pytest.fail)
    files(log, "results")[0].unlink()
    assert [(each.measurements, each.candidates) for each in log.recover()] == [(FIGURES, TRIED)]


@pytest.mark.parametrize("status", ["published", "rejected"])
@pytest.mark.parametrize(
    ("table", "edit"),
    [
        ("measurements", lambda rows: []),
        ("measurements", lambda rows: [rows[0] | {"value": 1.0}, *rows[1:]]),
        ("candidates", lambda rows: [rows[0] | {"chosen": True}, *rows[1:]]),
    ],
)
def test_an_altered_or_lost_figure_is_a_fault(log, status, table, edit):
    recorded(log, status)
    [path] = files(log, "results")
    edit_rows(path, lambda rows: [row | {table: edit(row[table])} for row in rows])
    [finding] = audit_json(log, "check", status=1)
    assert "altered" in finding["detail"]

"""The scorecard and `status`, on logs whose figures the tests choose."""

import re

from graphwright.audit.compact import compact
from graphwright.audit.rows import Measurement
from support.audit import export, measured, record
from support.containers import graph_file


def publish(site, model, generation, accuracy, size, **columns):
    figures = [
        *measured("source", 1000, accuracy=0.95),
        *measured("output", 900, accuracy=0.95),
        *measured("npu", size, accuracy=accuracy, latency_ms=size / 100, memory_mib=2.5),
    ]
    exports = [export("npu", "approximate"), export("onnx", "different", status="rejected")]
    defaults = {"verification": "equivalent", "measurements": figures, "exports": exports}
    columns = {"repository": "fleet", "day": generation} | defaults | columns
    return record(site.log, model, generation=generation, **columns)


def test_a_row_for_each_live_artefact_with_the_one_before(local_site, ask):
    site = local_site
    publish(site, "kws.pb", 1, 0.5, 100)
    before = publish(site, "kws.pb", 2, 0.94, 400)
    live = publish(site, "kws.pb", 3, 0.925, 300)
    publish(site, "kws.pb", 4, 0.1, 200, status="rejected")
    publish(site, "gone.pb", 1, 0.9, 100)
    record(site.log, "gone.pb", generation=2, repository="fleet", status="withdrawn")
    publish(site, "other.pb", 1, 0.9, 100, repository="another pipeline's")
    for _ in ("as written", "compacted"):
        source, output, npu = ask(site, "scorecard")
        assert (source["artefact"], source["verification"], source["bytes"]) == (
            "source",
            None,
            1000,
        )
        assert (output["verification"], output["latency_ms"]) == ("equivalent", None)
        shared = {"verification": "approximate", "evidence": "labelled", "sample_count": 500}
        shared |= {"memory_mib": 2.5, "cpu": "Cortex-A76"}
        assert npu.items() >= (shared | {"repository": "fleet", "model": "kws.pb"}).items()
        assert npu["previous"].items() >= shared.items()
        names = ("result_id", "bytes", "latency_ms", "accuracy")
        assert [npu[name] for name in names] == [live.result_id, 300, 3, 0.925]
        assert [npu["previous"][name] for name in names] == [before.result_id, 400, 4, 0.94]
        compact(site.log)
    cells = [re.split(r"  +", line) for line in ask(site, "scorecard", text=True).splitlines()]
    assert cells[4] == [
        *("fleet/kws.pb", "npu", "approximate", "500 labelled"),
        *("300 (-25%)", "3 (-25%)", "2.5", "92.5% (-1.5)"),
    ]
    assert ask(site, "scorecard", "--only", "x*") == []


def test_a_timing_from_another_processor_is_not_compared(local_site, ask):
    for generation, cpu in enumerate(("Cortex-A76", "Neoverse-N1"), 1):
        figures = [Measurement("output", "latency_ms", 10 * generation, cpu=cpu)]
        publish(local_site, "kws.pb", generation, 0, 0, measurements=figures)
    text = ask(local_site, "scorecard", text=True)
    assert re.search(r"output +equivalent +20\n", text)
    assert text.endswith("measured on Neoverse-N1.\n")


def test_status_shows_the_weakest_published_verdict(local_site, ask):
    local_site.upload({"kws.pb": b"."})
    publish(local_site, "kws.pb", 1, 0.9, 100)
    assert [row["verification"] for row in ask(local_site, "status")] == ["approximate"]


def test_a_rollback_brings_back_the_restored_outputs_figures(local_site, ask):
    site, sizes = local_site, []
    site.keep = 1
    for scale in ("scale", "a_longer_name_for_the_scale"):
        site.upload({"m.pb": graph_file(scale=scale)})
        site.run()
        sizes.append(len(site.outputs()["m.pb"]))
    ask(site, "rollback", "--run", "last")
    _, output = ask(site, "scorecard")
    assert [output["bytes"], output["previous"]["bytes"]] == sizes
    stored = "SELECT value FROM measurements SEMI JOIN current USING (result_id)"
    assert site.sql(f"{stored} WHERE artefact = 'output'") == [(sizes[0],)]
    assert "fault" not in site.audit_outcomes()

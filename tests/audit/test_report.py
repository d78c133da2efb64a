"""The report, as headless Chromium shows it."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from graphwright.audit.parquet import encode, results_table, to_table
from graphwright.audit.rows import change_columns
from support.audit import AWKWARD, audit, audit_json, change, record, sealed

expect.set_options(timeout=30_000)

FROZEN = change(
    "is_training",
    op_before="Placeholder",
    op_after="Const",
    dtype_after="bool",
    value_after="false",
    fields=["op"],
)


def removed(name, op, *inputs):
    return change(name, rewrite="prune", action="removed", op_before=op, inputs_before=[*inputs])


PRUNED = [
    change(
        "prob",
        rewrite="prune",
        op_before="Softmax",
        op_after="Softmax",
        fields=["input"],
        inputs_before=["merge:0"],
        inputs_after=["logits"],
    ),
    removed("merge", "Merge", "switch", "switch:1"),
    removed("switch", "Switch", "logits", "^is_training"),
]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def report(browser, tmp_path):
    """Writes and opens a report. It may log no error and ask for nothing but itself."""
    path, troubles = tmp_path / "report.html", []
    page = browser.new_page(offline=True)
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda asked: asked.url == path.as_uri() or troubles.append(asked.url))

    def show(log, *options):
        audit(log, "report", "-o", path, *options)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert troubles == []


@pytest.fixture
def fleet(log):
    sizes = {"nodes_before": 1000, "nodes_after": 600, "bytes_before": 4096, "bytes_after": 3072}
    warning = change("drop", rewrite="verify", action="warning", reason="It is live.")
    record(log, "kws/1", [FROZEN, *PRUNED], verification="equivalent", **sizes)
    record(log, "kws/2", [FROZEN, *PRUNED], verification="equivalent", output_sha256="a")
    record(log, "kws/2", [FROZEN, warning], day=1, verification="identical", **sizes)
    record(log, "custom.pb", day=1, verification="unverified", verification_detail="no kernel")
    record(log, "vad.pb", [FROZEN], day=1, status="rejected", error="prob differs", **sizes)
    record(log, "zero.pb", day=1, status="failed", error="zero.pb: the file is empty")
    return log


def lines(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def drawn(page, side):
    boxes = page.locator(f"#{side} g").all()
    return {box.locator("title").text_content(): box.get_attribute("class") for box in boxes}


def test_it_leads_with_what_needs_attention_and_then_totals(report, fleet):
    page = report(fleet)
    assert lines(page, "h2")[:4] == [
        "Needs attention",
        "Verdicts",
        "Published models",
        "Changes by rewrite",
    ]
    assert lines(page, ".concern") == [
        "1 failed speech/zero.pb the file is empty",
        "1 rejected speech/vad.pb prob differs",
        "1 stopped matching speech/kws/2 prune made 3 changes last time and none now",
        "1 with warnings speech/kws/2 drop: It is live.",
        "1 unverified speech/custom.pb no kernel",
    ]
    assert lines(page, ".tally") == [
        "identical 1 equivalent 1 approximate 0 unverified 1 rejected 1 failed 1"
    ]
    assert lines(page, ".comparison") == [
        "Nodes -40.0% before 2,000 after 1,200",
        "Bytes -25.0% before 8.0 KiB after 6.0 KiB",
    ]
    assert lines(page, "#rewrites .measure") == ["prune 3 freeze 2 verify 1"]


def test_a_concern_opens_its_model(report, fleet):
    page = report(fleet)
    page.locator("#attention").get_by_text("speech/vad.pb").click()
    expect(page.locator("#facts")).to_contain_text("speech/vad.pb rejected prob differs")
    assert lines(page, "#changes tr") == ["freeze modified is_training Placeholder Const false"]


def test_it_covers_a_run_or_a_period(report, fleet):
    assert lines(report(fleet), "h1") == ["2 runs"]
    page = report(fleet, "--run", "run-0")
    assert lines(page, "h1") == ["Run run-0"]
    assert lines(page, "#models bdi") == ["speech/kws/1", "speech/kws/2"]
    assert "Nothing" in page.inner_text("#attention")
    assert "There are no results" in report(fleet, "--since", "2027-01-01").inner_text("main")


def test_a_search_finds_changes_and_draws_the_nodes_around_one(report, fleet):
    page = report(fleet)
    page.fill("#change-search", "PRUNE merge")
    assert lines(page, "#changes tr") == [
        "prune modified prob Softmax(merge:0) Softmax(logits)",
        "prune removed merge Merge",
    ]
    page.locator("#changes tr").last.click()
    assert drawn(page, "before") == {
        "merge\nMerge": "removed chosen",
        "prob\nSoftmax": "modified",
        "switch\nSwitch": "removed",
        "logits": "unchanged",
        "is_training": "unchanged",
    }
    assert drawn(page, "after") == {"prob\nSoftmax": "modified", "logits": "unchanged"}
    assert page.locator("#before .control").count() == 1
    tops = [
        page.locator("#before g", has_text=op).bounding_box()["y"]
        for op in ("Switch", "Merge", "Softmax")
    ]
    assert tops[0] < tops[1] < tops[2]
    page.keyboard.press("ArrowUp")
    assert drawn(page, "after")["prob\nSoftmax"] == "modified chosen"


def test_a_fused_node_is_drawn_beside_the_nodes_that_it_stands_for(report, log):
    new = {"op_after": "Fused", "inputs_after": ["x"], "origins": ["relu", "conv"]}
    fused = change("fused", rewrite="prune", action="added", **new)
    record(log, "m", [fused, removed("relu", "Relu", "conv"), removed("conv", "Conv2D", "x")])
    page = report(log)
    assert list(drawn(page, "before")) == ["relu\nRelu", "conv\nConv2D", "x"]
    assert drawn(page, "after") == {"fused\nFused": "added chosen", "x": "unchanged"}
    page.locator("#changes tr").last.click()
    assert drawn(page, "after") == {"fused\nFused": "added", "x": "unchanged"}


def test_a_loop_can_be_drawn(report, log):
    loop = [
        removed("a", "Merge", "c", "x"),
        removed("b", "Add", "a", "b"),
        removed("c", "Next", "b"),
    ]
    record(log, "m", loop)
    assert set(drawn(report(log), "before")) == {"a\nMerge", "b\nAdd", "c\nNext", "x"}


def test_names_and_values_stay_text(report, log):
    for text in AWKWARD:
        columns = dict.fromkeys(["rewrite", "reason", "op_after", "value_after", "function"], text)
        everywhere = dict.fromkeys(["error", "run_id", "verification_detail", "source_uri"], text)
        record(log, text, [change(text, **columns)], status="rejected", **everywhere)
    page = report(log)
    for number, text in enumerate(sorted(AWKWARD)):
        page.locator("#models a").nth(number).click()
        expect(page.locator(f"#models a[href='#{number}']")).to_have_attribute(
            "aria-current", "true"
        )
        assert page.text_content("#facts h3 span") == f"speech/{text}"
        assert page.text_content("#facts p") == page.text_content("#caption p") == text
        assert page.text_content("#after title").startswith(text)
    assert page.locator("img").count() == 0


def test_a_thousand_models_stay_usable(report, log, monkeypatch):
    monkeypatch.setattr("graphwright.audit.report.contents.MOST_CHANGES", 2500)
    long = [*(removed(f"n{i}", "Add", f"n{i + 1}") for i in range(3000)), FROZEN]
    results = [sealed(log, f"m{number:03d}", [FROZEN, FROZEN]) for number in range(999)]
    columns = [change_columns(result, [FROZEN, FROZEN]) for result in results]
    changes = to_table("changes", lambda name: [cell for each in columns for cell in each(name)])
    for table, rows in {"results": results_table(results), "changes": changes}.items():
        log.store.put(f"{table}/date=2026-03-01/many.parquet", encode(table, rows))
    record(log, "m999", long)

    page = report(log)
    assert page.inner_text("#model-count") == "1,000"
    page.fill("#model-search", "m999")
    page.locator("#models a:visible").click()
    expect(page.locator("#change-count")).to_contain_text("502 of 3,001 changes; 2,499 are not in")
    assert page.locator("#changes tr").count() == 200
    assert len(drawn(page, "before")) == 5
    page.click("#more")
    assert page.locator("#changes tr").count() == 400
    page.fill("#change-search", "is_training")
    assert page.locator("#changes tr").count() == 1


def test_it_is_written_from_any_store(any_log, tmp_path):
    record(any_log, "kws/1", [FROZEN])
    path = tmp_path / "new folder" / "report.html"
    assert audit_json(any_log, "report", "-o", path) == {"path": str(path), "models": 1}
    assert "is_training" in path.read_text()


def test_a_page_that_cannot_be_written_is_named(log, tmp_path):
    (tmp_path / "file").touch()
    error = audit(log, "report", "-o", tmp_path / "file/report.html", status=1).stderr
    assert "file/report.html: cannot write" in error

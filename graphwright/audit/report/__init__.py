"""One self-contained HTML page about a run or a period."""

from graphwright.audit.report.page import write_report

__all__ = ["write_report"]

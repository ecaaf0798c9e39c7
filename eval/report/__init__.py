"""The results for people: tables in the terminal, and self-contained HTML pages."""

from eval.report.html import write_comparison, write_report
from eval.report.terminal import print_comparison, print_summary

__all__ = ["print_comparison", "print_summary", "write_comparison", "write_report"]

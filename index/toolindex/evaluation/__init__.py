"""Measure search on requests whose right tools are known."""

from toolindex.evaluation.cases import Case, EvaluationError, Row, label, read_rows
from toolindex.evaluation.scoring import Measure, Outcome, Report, Threshold, run_case

__all__ = [
    "Case",
    "EvaluationError",
    "Measure",
    "Outcome",
    "Report",
    "Row",
    "Threshold",
    "label",
    "read_rows",
    "run_case",
]

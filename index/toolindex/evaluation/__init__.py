"""Measure search on requests whose right tools are known."""

from toolindex.evaluation.labels import label
from toolindex.evaluation.reading import read_rows
from toolindex.evaluation.scoring import Measure, Outcome, Report, Threshold, run_case
from toolindex.evaluation.types import Case, EvaluationError, Row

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

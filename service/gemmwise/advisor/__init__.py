"""Joins the model and the store: answers that have learned from committed timings."""

from gemmwise.advisor.facade import Advisor, Question

__all__ = ["Advisor", "Question"]

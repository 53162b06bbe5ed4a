"""Joins the model and the store: answers that have learned from committed timings."""

from gemmwise.engine.engine import Engine
from gemmwise.engine.queries import Question

__all__ = ["Engine", "Question"]

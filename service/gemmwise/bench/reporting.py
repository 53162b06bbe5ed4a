from gemmwise.bench.ranking import _table as table
from gemmwise.bench.ranking import problem_class

__all__ = ["problem_class", "table"]

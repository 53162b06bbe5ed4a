"""What was sent and what was answered, kept by the one process that is never killed."""

from collections import Counter
from dataclasses import dataclass, field

from tests.benchmarks.faults.audit import TimingRow

ACCEPTED, REFUSED = 200, 409


@dataclass
class Parcel:
    """A worker's result, or a batch that was committed directly."""

    timings: list[TimingRow]
    answers: Counter[int] = field(default_factory=Counter)
    """Each status that a server gave, whether or not it reached the sender."""

    @property
    def is_accepted(self) -> bool:
        return ACCEPTED in self.answers

    @property
    def is_refused(self) -> bool:
        return REFUSED in self.answers


@dataclass
class Ledger:
    parcels: dict[str, Parcel] = field(default_factory=dict)
    """By lease or Idempotency-Key."""
    spooled: set[str] = field(default_factory=set)
    """The leases whose results were on disk when their workers were killed."""
    jobs: dict[int, int] = field(default_factory=dict)
    """The size of each that was acknowledged, by id."""
    cancels: dict[int, str] = field(default_factory=dict)
    """The state with which each cancel was answered."""
    surprises: list[str] = field(default_factory=list)
    """Answers and exits that no fault excuses."""

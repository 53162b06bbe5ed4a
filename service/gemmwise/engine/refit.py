"""One refit, from the stored timings to the stored outcome."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from gemmwise import model
from gemmwise.engine.catalog import Subject
from gemmwise.engine.revisions import Revisions
from gemmwise.store import Store, StoredCalibration
from gemmwise.types.reports import RefitReport


class Order(NamedTuple):
    subject: Subject
    last_rollback: int
    """As it was when the refit was ordered. A later rollback outranks the refit."""
    last_refit: int
    """Likewise. A later refit, by another process, may make this one needless."""
    automatic: bool


def refit(store: Store, order: Order, owner: str) -> RefitReport:
    """`owner` names the turn, so that whoever kills this process can end it."""
    target = order.subject.target
    with store.refit_turns.taking(target, owner):
        done = store.calibrations.current_refit(target, after=order.last_refit)
        if done and store.calibrations.last_rollback(target) == order.last_rollback:
            return done
        return _refit(store, order)


def _refit(store: Store, order: Order) -> RefitReport:
    subject = order.subject
    current = Revisions(store).served(subject)
    # Before reading, so that a commit which this fit misses leaves its mark.
    store.pending.clear(subject.target)
    batches, horizon = store.samples.for_fit(subject.target)
    outcome = model.refit(*subject, current, batches)
    served = outcome.calibration
    report = RefitReport(
        *subject.target,
        promoted=outcome.promoted,
        revision=served.revision,
        reason=outcome.reason,
        scores={name: float(x) for name, x in outcome.scores.items() if math.isfinite(x)},
        timings=sum(len(batch.timings) for batch in batches),
        ended_at=datetime.now(UTC),
        automatic=order.automatic,
    )
    card = outcome.scorecard.to_bytes() if outcome.scorecard else None
    fit = StoredCalibration(served.revision, served.to_bytes(), horizon, card)
    shipped = model.shipped_calibration(*subject).revision
    return store.calibrations.record(report, fit, order.last_rollback, shipped)

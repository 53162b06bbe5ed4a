"""One refit, from the stored timings to the stored outcome."""

import math
from datetime import UTC, datetime

from gemmwise import model
from gemmwise.advisor.revisions import Revisions, Subject
from gemmwise.records import RefitReport
from gemmwise.store import Store, StoredCalibration


def refit(store: Store, subject: Subject) -> RefitReport:
    current = Revisions(store).served(subject)
    batches, last_timing_id = store.timings.of_target(subject.target)
    outcome = model.refit(*subject, current, batches)
    promoted = outcome.promoted and outcome.calibration.revision != current.revision
    served = outcome.calibration if promoted else current
    report = RefitReport(
        *subject.target,
        promoted=promoted,
        revision=served.revision,
        reason=outcome.reason if promoted == outcome.promoted else "the fit came out unchanged",
        scores={name: float(x) for name, x in outcome.scores.items() if math.isfinite(x)},
        timings=sum(len(batch.timings) for batch in batches),
        ended_at=datetime.now(UTC),
    )
    stored = StoredCalibration(served.revision, served.to_bytes(), last_timing_id)
    return store.calibrations.record(report, stored if promoted else None)

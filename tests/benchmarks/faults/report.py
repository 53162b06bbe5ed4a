"""What a fault run did, and whether the promises held."""

from collections import Counter

from rich.console import Group
from rich.table import Table

from tests.benchmarks.faults.checks import breaches
from tests.benchmarks.faults.ledger import ACCEPTED
from tests.benchmarks.faults.proxy import DOUBLED, LOST_REPLY, LOST_REQUEST, PARCEL_ROUTES
from tests.benchmarks.faults.run import Evidence
from tests.benchmarks.support.databases import KINDS
from tests.benchmarks.support.reporting import new_table

_MISHAPS = (LOST_REQUEST, LOST_REPLY, DOUBLED)
_SHOWN_BREACHES = 5
_CRASH_NOTES = {
    "sqlite": "SQLite has no process to crash. Its only server is killed, the log's index is "
    "deleted and the log gets a torn end.",
    "postgresql": "PostgreSQL has fsync on, and crashes by an immediate stop.",
}


def complaints(evidence: Evidence) -> list[str]:
    """None if every fault happened and every promise held."""
    planned = Counter(fault.name for fault in evidence.plan.faults)
    missed = planned - evidence.struck
    found = [f"{count} of these did not come off: {name}" for name, count in missed.items()]
    for mishap in _MISHAPS:
        found += [
            f"this never happened to .../{route}: {mishap}"
            for route in PARCEL_ROUTES
            if not evidence.mishaps[mishap, route]
        ]
    for promise, broken in breaches(evidence.ledger, evidence.stored).items():
        found += [f"not true that {promise}: {breach}" for breach in broken[:_SHOWN_BREACHES]]
    return found


def render(evidence: Evidence) -> Group:
    plan = evidence.plan
    heading = (
        f"{KINDS[plan.database]}, {plan.workers} workers, seed {plan.seed}, "
        f"{evidence.seconds:.0f} s. All timings are synthetic.\n{_CRASH_NOTES[plan.database]}"
    )
    checks = new_table("Check", "breaches")
    for promise, broken in breaches(evidence.ledger, evidence.stored).items():
        checks.add_row(promise, f"{len(broken):,}")
    return Group(heading, _faults(evidence), _outcome(evidence), checks)


def _faults(evidence: Evidence) -> Table:
    table = new_table("Fault", "times")
    for name in sorted({fault.name for fault in evidence.plan.faults}, reverse=True):
        table.add_row(name, f"{evidence.struck[name]:,}")
    for mishap in _MISHAPS:
        times = sum(count for (kind, _), count in evidence.mishaps.items() if kind == mishap)
        table.add_row(mishap, f"{times:,}")
    return table


def _outcome(evidence: Evidence) -> Table:
    stored, parcels = evidence.stored, evidence.ledger.parcels.values()
    ends = Counter(job.outcome for job in stored.jobs.values())
    accepted = [parcel for parcel in parcels if parcel.is_accepted]
    askers = Counter(task_id for task_id, _ in {(e.task_id, e.job_id) for e in stored.entries})
    table = new_table("Outcome", "count")
    for label, count in (
        ("jobs", len(stored.jobs)),
        *((f"  {outcome}", ends[outcome]) for outcome in ("done", "cancelled", "failed")),
        ("batches", len(stored.tasks)),
        ("  shared by several jobs", sum(count > 1 for count in askers.values())),
        ("leases that expired", sum(task.lost_leases for task in stored.tasks.values())),
        ("results and commits acknowledged", len(accepted)),
        ("  direct commits", sum(key is not None for key in stored.batch_keys.values())),
        ("  acknowledged more than once", sum(each.answers[ACCEPTED] > 1 for each in accepted)),
        ("results refused", sum(parcel.is_refused for parcel in parcels)),
        ("in flight at a server's kill, found committed", evidence.in_flight_at_kills[True]),
        ("in flight at a server's kill, found uncommitted", evidence.in_flight_at_kills[False]),
        ("timings acknowledged", sum(len(parcel.timings) for parcel in accepted)),
        ("timings stored", sum(map(len, stored.batch_timings.values()))),
    ):
        table.add_row(label, f"{count:,}")
    return table

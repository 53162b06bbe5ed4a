"""Holds the database to the ledger. Each check yields the breaches that it finds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from gemmwise.store.leases import MAX_LOST_LEASES
from tests.benchmarks.faults.audit import Contents, TimingRow
from tests.benchmarks.faults.ledger import Ledger
from tests.benchmarks.faults.synthetic import FAILURE


def breaches(ledger: Ledger, stored: Contents) -> dict[str, list[str]]:
    return {promise: list(check(ledger, stored)) for promise, check in _CHECKS.items()}


def _copies(stored: Contents) -> Counter[TimingRow]:
    return Counter(timing for timings in stored.batch_timings.values() for timing in timings)


def _acknowledged_once(ledger: Ledger, stored: Contents) -> Iterator[str]:
    copies = _copies(stored)
    for name, parcel in ledger.parcels.items():
        if parcel.is_accepted and (wrong := {copies[each] for each in parcel.timings} - {1}):
            yield f"timings of {name} are stored {max(wrong)} times"


def _whole_and_single(ledger: Ledger, stored: Contents) -> Iterator[str]:
    sent = {frozenset(parcel.timings) for parcel in ledger.parcels.values()}
    for batch_id, timings in stored.batch_timings.items():
        if frozenset(timings) not in sent:
            yield f"stored batch {batch_id} is not the whole of anything that was sent"
    for timing, count in _copies(stored).items():
        if count > 1:
            yield f"{timing} is stored {count} times"


def _one_result(ledger: Ledger, stored: Contents) -> Iterator[str]:
    # Each lease is of one task, and a task keeps only the lease whose result it took.
    names = {batch_id: key for batch_id, key in stored.batch_keys.items() if key}
    names |= {t.batch_id: t.lease for t in stored.tasks.values() if t.batch_id and t.lease}
    for batch_id, timings in stored.batch_timings.items():
        parcel = ledger.parcels.get(names.get(batch_id, ""))
        if parcel is None or set(parcel.timings) != set(timings):
            yield f"stored batch {batch_id} is not the result that a task or a key accepted"
    accepted = {name for name, parcel in ledger.parcels.items() if parcel.is_accepted}
    for name in accepted - set(names.values()):
        yield f"{name} was acknowledged, but is not the result of its task"


def _refused_absent(ledger: Ledger, stored: Contents) -> Iterator[str]:
    copies = _copies(stored)
    for name, parcel in ledger.parcels.items():
        if parcel.is_refused and any(copies[timing] for timing in parcel.timings):
            yield f"{name} was refused, but has stored timings"


def _all_answered(ledger: Ledger, _: Contents) -> Iterator[str]:
    for name in ledger.spooled | ledger.parcels.keys():
        parcel = ledger.parcels.get(name)
        if not (parcel and (parcel.is_accepted or parcel.is_refused)):
            yield f"{name} was neither accepted nor refused"


def _jobs_ended(ledger: Ledger, stored: Contents) -> Iterator[str]:
    for job_id, total in ledger.jobs.items():
        if job_id not in stored.jobs or stored.jobs[job_id].total != total:
            yield f"job {job_id} was acknowledged with {total} entries, but is not stored so"
    for job_id, job in stored.jobs.items():
        # A retried submission may make a job that nobody heard of, but nobody cancels that.
        cancelled = ledger.cancels.get(job_id) == "cancelled"
        if job.outcome is None or (job.outcome == "cancelled") != cancelled:
            yield f"job {job_id} is {job.outcome or 'unfinished'}"
    for task_id, task in stored.tasks.items():
        if task.state in ("queued", "leased"):
            yield f"task {task_id} is still {task.state}"


def _counts_add_up(_: Ledger, stored: Contents) -> Iterator[str]:
    outcomes = {
        (batch_id, timing.problem, timing.config): "failed" if timing.failure else "timed"
        for batch_id, timings in stored.batch_timings.items()
        for timing in timings
    }
    tallies: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for job_id, task_id, problem, config in stored.entries:
        task = stored.tasks[task_id]
        otherwise = "skipped" if task.state == "failed" else "left"
        tallies[job_id][outcomes.get((task.batch_id or 0, problem, config), otherwise)] += 1
    for job_id, job in stored.jobs.items():
        found = tallies[job_id]
        counted = Counter(timed=job.timed, failed=job.failed, skipped=job.skipped)
        # Work that a cancelled job shared goes on, uncounted.
        agrees = counted <= found if job.outcome == "cancelled" else counted == found
        is_mislabelled = job.outcome == ("done" if job.skipped else "failed")
        if not agrees or is_mislabelled or found.total() != job.total:
            yield f"job {job_id} is {job}, but its entries are {dict(found)}"


def _nothing_blamed(_: Ledger, stored: Contents) -> Iterator[str]:
    for timing in _copies(stored):
        if timing.failure and not timing.failure.startswith(FAILURE):
            yield f"no worker reported {timing}"
    for task_id, task in stored.tasks.items():
        if task.crashes or (task.state == "failed" and task.lost_leases < MAX_LOST_LEASES):
            yield f"task {task_id} was held to blame: {task}"


_CHECKS: dict[str, Callable[[Ledger, Contents], Iterator[str]]] = {
    "every acknowledged timing is stored exactly once": _acknowledged_once,
    "nothing is stored twice or in part": _whole_and_single,
    "each batch has at most one accepted result": _one_result,
    "refused results are absent": _refused_absent,
    "every result that was spooled or sent got a verdict": _all_answered,
    "every job has ended, and only as asked": _jobs_ended,
    "every job's counts match its stored timings": _counts_add_up,
    "no config was blamed for a lost lease": _nothing_blamed,
    "no unexpected answer, traceback or exit": lambda ledger, _: iter(ledger.surprises),
}

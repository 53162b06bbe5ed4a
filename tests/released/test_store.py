"""A release's store opens whole, and all that is in it still works."""

import hashlib
import json
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

import gemmwise
import gemmwise_migrations
from gemmwise import AccessError, Conditions, Timing, TimingBatch
from gemmwise.cli import app
from gemmwise.client.leases import LeaseClient, result_body
from gemmwise_kernels.worker.spool import Spool
from gemmwise_kernels.worker.uploader import Uploader
from gemmwise_kernels.worker.waiting import Halt, Pace

pytestmark = pytest.mark.both_databases

# What time or an upgrade may change: today's rule decides which revision is served.
PASSING = {"served", "refitting", "seen_at"}


def assert_holds(now, then, place):
    """Answers may gain fields."""
    if isinstance(then, dict):
        for name in then.keys() - PASSING:
            assert name in now, f"{place} has lost {name}"
            assert_holds(now[name], then[name], f"{place}.{name}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert now == then, place


def stored_part(answer, then):
    """Without the shipped revision, and what has happened since."""
    if "calibrations" in answer:
        stored = {each["revision"] for each in then["calibrations"] if not each["shipped"]}
        return {
            "calibrations": [each for each in answer["calibrations"] if each["revision"] in stored],
            **{name: answer[name][::-1][: len(then[name])] for name in ("refits", "rollbacks")},
        }
    if "jobs" in answer:  # The fixture moves the start of the unfinished ones.
        moved = {"created_at": None}
        return {"jobs": [job if "ended_at" in job else job | moved for job in answer["jobs"]]}
    return answer


def test_no_released_migration_has_been_edited(release):
    folder = Path(gemmwise_migrations.__file__).parent / "versions"
    for name, digest in release.migrations.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest, name


def test_it_says_all_that_the_release_said(release, released_url):
    headers = {"Authorization": f"Bearer {release.tokens['admin']}"}
    with httpx.Client(base_url=released_url, headers=headers, timeout=300) as http:
        for path, then in release.answers.items():
            now = http.get(path).raise_for_status().json()
            assert_holds(stored_part(now, then), stored_part(then, then), path)


def test_a_backup_is_restored_without_being_changed(release, database, request, tmp_path):
    backup = release.unpack_store(tmp_path / "monday.db")
    saved = backup.read_bytes()
    CliRunner().invoke(app, ["db", "copy", str(backup), database], catch_exceptions=False)
    assert backup.read_bytes() == saved
    test_it_says_all_that_the_release_said(release, request.getfixturevalue("url"))


def test_its_tokens_keep_their_scopes(release, released_database, released_url):
    listed = CliRunner().invoke(app, ["token", "list", "--json", "--database", released_database])
    assert_holds(json.loads(listed.stdout), release.token_list, "tokens")

    def status(token, path):
        headers = {"Authorization": f"Bearer {release.tokens[token]}"} if token else {}
        return httpx.get(released_url + path, headers=headers, timeout=300).status_code

    statuses = {token: status(token, "/v1/jobs") for token in [None, *release.tokens]}
    assert statuses == {None: 401, "admin": 200, "ci": 200, "rack": 403, "intern": 401}
    writer = gemmwise.Client(released_url, token=release.tokens["ci"])
    with writer, pytest.raises(AccessError):
        writer.retract(worker="node7-gpu0")


def test_its_revisions_can_be_pinned(release, admin):
    for then in release.rankings:
        asked = {"backend": then["backend"], "revision": then["revision"]}
        configs = [each["config"] for each in then["configs"]]
        now = admin.rank(then["problem"], then["gpu"], candidates=configs, **asked)
        assert now.revision == then["revision"]
        times = [each.runtime_s for each in sorted(now.configs, key=lambda each: each.index)]
        assert times == pytest.approx([each["runtime_s"] for each in then["configs"]], rel=0.01)


def test_its_timings_count_as_they_did(release, admin):
    timings = admin.timings("h200", limit=10_000).timings
    current = [each for each in timings if each.config and each.kernel_version == "1"]
    standings = set()
    for each in current:
        ranking = admin.rank(each.problem, "h200", candidates=[each.config])
        if each.failure:
            standings.add("failed")
            assert (ranking.configs, len(ranking.rejected)) == ((), 1)
        elif each.retracted or each.disturbance:
            standings.add("retracted" if each.retracted else "disturbed")
            assert all(entry.basis != "measured" for entry in ranking.configs)
        elif ranking.configs:  # A wrong result also bars the config's near relatives.
            standings.add("good")
            [entry] = ranking.configs
            assert entry.basis == "measured"
            assert entry.runtime_s == pytest.approx(each.runtime_s, rel=0.1)
    assert standings == {"good", "failed", "retracted", "disturbed"}


def test_its_custom_gpu_and_backend_answer_and_take_timings(release, admin):
    last = max(each.id for each in admin.timings(backend="my_kernel", limit=10_000).timings)
    ranking = admin.rank((512, 768, 1024), "Lab H200", backend="my_kernel")
    assert ranking.gpu == "LAB_H200"
    assert {each.config.kernel for each in ranking.configs} == {"tiled"}
    best = ranking.configs[0]
    timing = Timing(ranking.problem, best.config, best.runtime_s)
    assert admin.commit(TimingBatch(Conditions("LAB_H200", "my_kernel"), (timing,))) == 1
    [added] = admin.timings("LAB_H200", backend="my_kernel").timings
    assert added.id > last


def test_a_commit_that_is_retried_across_the_upgrade_is_stored_once(release, admin, released_url):
    before = admin.timings("h200", limit=10_000).timings
    sent = [each for each in before if each.problem == before[0].problem]
    batch = TimingBatch(
        Conditions("H200_SXM", kernel_version="1", environment=sent[0].environment),
        tuple(Timing(each.problem, each.config, each.runtime_s, each.failure) for each in sent),
    )
    with gemmwise.Client(released_url, token=release.tokens["ci"]) as sender:
        assert sender.commit(batch, idempotency_key="night-1") == len(sent)
    assert admin.timings("h200", limit=10_000).timings == before


def test_its_spooled_result_is_delivered_and_its_job_leased(release, admin, released_url, tmp_path):
    [file] = (release.folder / "spool").glob("*/*.json")
    left = tmp_path / file.relative_to(release.folder)
    left.parent.mkdir(parents=True)
    left.write_bytes(file.read_bytes())
    sent = json.loads(file.read_text())["body"]["timings"]

    with closing(LeaseClient(released_url, release.tokens["rack"])) as worker:
        # The URL only names the spool's folder.
        halt, spool = Halt(), Spool(tmp_path / "spool", release.spool_url)
        Uploader(worker, spool, Pace(), halt).close(patience_s=300)
        assert (halt.error, list(tmp_path.glob("spool/**/*.json"))) == (None, [])
        assert admin.job(release.spooled_job).state == "done"
        stored = admin.timings(job=release.spooled_job).timings
        assert [each.runtime_s for each in stored] == [each["runtime_s"] for each in sent]

        conditions = Conditions("H200_SXM", kernel_version="1")
        lease = worker.claim("node8-gpu0", conditions)
        timings = tuple(
            Timing(
                e.problem, e.config, admin.estimate(e.problem, "h200", e.config).metrics.runtime_s
            )
            for e in lease.entries
        )
        worker.finish(lease.lease, result_body(TimingBatch(conditions, timings)))
    job = admin.job(release.queued_job)
    assert (job.state, job.timed) == ("done", 4)


def test_its_files_add_nothing_to_it(release, admin):
    for name in ("timings.jsonl.gz", "timings.csv"):
        report = admin.import_file(release.folder / name)
        assert (report.accepted, report.vendor, report.failures, report.skipped) == (0, 0, 0, ())
        assert report.duplicates > 20
